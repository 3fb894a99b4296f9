"""Put a function of ours around another library's, for the length of a `with` block."""

from __future__ import annotations

import functools
import inspect
from contextlib import contextmanager
from typing import Any, Callable, Iterator


@contextmanager
def patched(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """`owner.name(...)` now calls `around(original, ...)`. The owner is a module or a class."""
    stored = inspect.getattr_static(owner, name)
    original = getattr(owner, name)
    is_on = True

    def call(*args: Any, **kwargs: Any) -> Any:
        """`from library import name` inside the block keeps this function after it."""
        return around(original, *args, **kwargs) if is_on else original(*args, **kwargs)

    # A built-in function is not bound when a class holds it, as pathlib's do. A partial is not bound either.
    is_method = isinstance(owner, type) and not isinstance(stored, staticmethod)
    replacement = functools.update_wrapper(call if is_method else functools.partial(call), original, updated=())
    setattr(owner, name, staticmethod(replacement) if isinstance(owner, type) and not is_method else replacement)
    try:
        yield
    finally:
        is_on = False
        setattr(owner, name, stored)
