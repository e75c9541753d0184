"""Starting, signalling and ending jobs, and saving their reports: one policy for each way to run the loop."""
