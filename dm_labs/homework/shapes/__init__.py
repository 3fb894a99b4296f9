"""The shape that each line made, and why two shapes did not fit. For `trace` and `diagnose`."""
