"""Finished traces: readers, then a timeline, then the launch queue, overlap and completeness."""
