"""Pure reasoning over trials: which comes next, and what they show."""
