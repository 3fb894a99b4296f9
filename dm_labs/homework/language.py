"""English or Chinese, for the homework commands.

Each message is written whole, in English, inside `tr(...)`. A file in chinese/ has it again, above its translation.
"""

from __future__ import annotations

import ctypes
import functools
import os
import plistlib
import sys
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import ContextManager, TextIO

from dm_labs.system.console import showable
from dm_labs.system.context import set_variable
from dm_labs.system.errors import LabError

LANGUAGES = ("en", "zh")
LANGUAGE = ContextVar("language", default="en")
CHINESE = Path(__file__).with_name("chinese")


def tr(message: str, /, **values: object) -> str:
    """The message in the current language, with the values in its {places}."""
    return (catalogue().get(message, message) if LANGUAGE.get() == "zh" else message).format(**values)


@functools.lru_cache(maxsize=None)
def catalogue() -> dict[str, str]:
    lines = [line for file in CHINESE.glob("*.txt") for line in file.read_text(encoding="utf-8").splitlines()]
    lines = [line for line in lines if line and not line.startswith("## ")]
    return dict(zip(lines[::2], lines[1::2]))


def speaking(language: str | None) -> ContextManager[None]:
    """None stands for the system's language, if the output can show it."""
    if language is None:
        language = system_language() if shows_chinese(sys.stdout) else "en"
    if language not in LANGUAGES:
        raise LabError(tr("--lang must be en or zh, not {language!r}", language=language))
    return set_variable(LANGUAGE, language)


def shows_chinese(stream: TextIO) -> bool:
    return showable("检查", stream) == "检查"


def system_language() -> str:
    """The variable LANGUAGE comes first. Windows' own setting comes before LANG, which editors set there."""
    variables = [os.environ.get(name) for name in ("LC_ALL", "LC_MESSAGES", "LANG")]
    names = [os.environ.get("LANGUAGE"), windows_language(), *variables, mac_language()]
    return "zh" if next(filter(None, names), "").lower().startswith("zh") else "en"


def windows_language() -> str | None:
    if sys.platform == "win32":
        return "zh" if ctypes.windll.kernel32.GetUserDefaultUILanguage() & 0x3FF == 0x04 else "en"
    return None


def mac_language() -> str | None:
    """A program that was not started from a terminal has no LANG there."""
    with suppress(Exception):  # no such file, as on any other system, or not one that we can read
        settings = Path.home() / "Library" / "Preferences" / ".GlobalPreferences.plist"
        return str(plistlib.loads(settings.read_bytes())["AppleLanguages"][0])
    return None
