"""Observe any PyTorch program: its modules, tensors, losses and steps. Nothing here knows what counts as a bug."""
