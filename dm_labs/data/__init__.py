"""Reading files, vocabularies, batches, built-in sets and downloads."""
