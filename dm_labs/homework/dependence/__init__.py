"""What a prediction reads. It is measured here, for `check` and `diagnose` alike."""
