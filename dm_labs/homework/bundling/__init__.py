"""The `bundle` command: one file with a student's code and all that it uses of the course. Nothing is run."""
