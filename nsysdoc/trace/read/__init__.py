"""From the files of profilers to a timeline."""
