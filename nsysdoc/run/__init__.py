"""Starting, signalling and ending jobs, and saving their reports."""
