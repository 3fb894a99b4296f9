"""`check`: find the pieces in a student's code, call each once, and judge what it computes."""
