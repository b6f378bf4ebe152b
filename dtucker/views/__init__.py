"""What a person sees of a fit: its progress, tables, plots and pages."""
