"""Six projects to copy, from raw text to a tuned chat model. Start with `python -m dm_projects.p1_text`."""
