"""Pure knowledge of nsys: its command lines, logs and processes."""
