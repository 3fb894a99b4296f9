"""From files to examples: the readers, the built-in sets and the downloads."""
