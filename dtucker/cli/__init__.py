"""The command line: it parses flags, runs a job and prints the result."""
