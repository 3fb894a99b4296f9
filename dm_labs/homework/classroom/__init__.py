"""For teachers: `exercises` and `grade`."""
