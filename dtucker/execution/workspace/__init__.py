"""The workspace in which the convex methods and block-cg keep arrays that are as large as the data."""
