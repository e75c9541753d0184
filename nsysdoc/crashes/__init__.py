"""The first failure of a job, from exits, printed tracebacks and held threads."""
