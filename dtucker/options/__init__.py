"""The options of a fit and of a job, with their defaults and checks."""
