"""`compare`: an ablation, with several seeds for each variant, and what its differences are worth."""
