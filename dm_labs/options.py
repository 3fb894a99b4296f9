"""The option classes, under the path by which programs know them. A loaded model's methods take them."""

from dm_labs.settings.options import Options, ReadOptions, RunOptions, ScoreOptions

__all__ = ["Options", "ReadOptions", "RunOptions", "ScoreOptions"]
