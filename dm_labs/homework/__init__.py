"""The homework checker and the exercises. Importing this does not import torch: only the child process does."""

from dm_labs.homework.command import check_command
from dm_labs.homework.exercises import exercises_command

__all__ = ["check_command", "exercises_command"]
