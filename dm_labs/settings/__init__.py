"""The options, and the configs of a run that they resolve to."""
