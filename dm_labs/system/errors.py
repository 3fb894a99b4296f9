"""The one exception for a user's mistake."""

from __future__ import annotations

import importlib
from typing import Any


class LabError(Exception):
    """Something that the user can put right. The command line prints it and exits with status 2."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows these lines in place of a traceback through the labs' files."""
        return [f"{type(self).__name__}: {self}", *self.notebook_hints(str(self))]

    @staticmethod
    def notebook_hints(message: str) -> list[str]:
        """More lines for a notebook. `dm_labs` replaces this with a function that knows the options."""
        return []


class Diverged(LabError):
    """The loss stopped being finite."""


def dependency(module: str) -> Any:
    """A library that comes with the labs. A student who installed only the lessons' three packages may lack it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise LabError(f"{module} is not installed. In the course folder, run: python -m pip install .") from None


def missing_extra(package: str, extra: str) -> str:
    """The message for an optional package that is not installed."""
    return f'{package} is not installed. In the course folder, run: python -m pip install ".[{extra}]"'


def extra(module: str, extra: str = "pretrained") -> Any:
    """An optional library, and the extra that installs it."""
    try:
        library = importlib.import_module(module)
    except ImportError:
        raise LabError(missing_extra(module.split(".")[0], extra)) from None
    if module == "tokenizers" and not library.__version__.startswith("0."):
        raise LabError(f'tokenizers {library.__version__} is too new. Run: python -m pip install "tokenizers<1"')
    return library
