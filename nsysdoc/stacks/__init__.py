"""Pure reasoning about stacks: what each thread does, whether the job moves, and who holds up whom."""
