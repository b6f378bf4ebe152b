"""What people see: progress, the dashboard, plots and the HTML report."""
