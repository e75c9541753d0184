"""What families of faults are declared with, and what applies them to samples and trials."""
