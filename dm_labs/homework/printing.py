"""Print to a console of any encoding."""

from __future__ import annotations

import sys


def say(line: str = "") -> None:
    """A Chinese file name on a Western Windows console comes out as escapes, not as a UnicodeEncodeError."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding))
