"""Parse a user's Python without running it."""

import ast
import warnings


def parse_quietly(source: str, filename: str = "<unknown>") -> ast.Module:
    """What Python would warn of, such as an unknown escape in a Windows path, is not our business."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source, filename)
