"""All process and machine I/O."""
