"""One policy for each way to run a job: when to look next, and what to do about it."""
