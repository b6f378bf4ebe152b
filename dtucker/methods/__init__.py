"""The methods of fitting. They run on the driver, and reach the data through kernels."""
