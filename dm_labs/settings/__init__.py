"""The options, and the settings of a run that they resolve to."""
