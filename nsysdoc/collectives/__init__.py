"""Which ranks the others wait for, in a live job, a dead one or a trace."""
