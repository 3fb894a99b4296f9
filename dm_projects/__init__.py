"""Projects to copy, one for each usual homework. Start with `python -m dm_projects.p0_reverse`."""
