"""Small updates on the driver, which see the data only through kernels."""
