"""A student's script, notebook, folder or zip: reading it, and running it in one child process, in a scratch copy."""
