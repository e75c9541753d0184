"""Pure reasoning: is a run stalled, which trial comes next, and what the record shows."""
