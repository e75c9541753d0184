"""Pure reasoning about a job's threads: which ones lead, what each waits for, and who holds up whom."""
