"""The homework checker and the exercises. Importing this does not import torch: only the child process does."""
