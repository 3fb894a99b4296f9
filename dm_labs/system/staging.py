"""Replace several files of a folder together, or none of them."""

from __future__ import annotations

import itertools
import shutil
from contextlib import contextmanager
from pathlib import Path
from typing import Callable, Iterable, Iterator

from dm_labs.system.atomic import replace_patiently
from dm_labs.system.console import say, some
from dm_labs.system.errors import LabError
from dm_labs.system.folders import quietly

STAGING = ".dm_labs_staging"


@contextmanager
def replacing_together(folder: Path, stale: Iterable[str], is_disposable: Callable[[Path], bool]) -> Iterator[Path]:
    """Give an empty folder to write in. Once all is written, its files move into `folder`, which must be `claimed`.

    The `stale` names leave `folder`, even if no new file has their name. An old file that is not disposable is kept.
    """
    staging = folder / STAGING
    shutil.rmtree(staging, ignore_errors=True)  # a killed process may have left it
    try:
        staging.mkdir()
        yield staging
        new = sorted(staging.iterdir())
        old = [folder / name for name in sorted({*stale, *(path.name for path in new)}) if (folder / name).exists()]
        kept = [path.name for path in old if path.is_dir() or not is_disposable(path)]
        aside = place_for_earlier(folder)
        try:
            aside.mkdir()
            # All the old files leave before a new one comes, so even a power cut cannot mix the two.
            move_all([(path, aside / path.name) for path in old] + [(path, folder / path.name) for path in new])
            for path in old:
                if path.name not in kept:
                    quietly((aside / path.name).unlink)
        finally:
            quietly(aside.rmdir)  # if it is empty
    except OSError as error:
        raise LabError(f"cannot write in {folder}, so it stays as it was: {error.strerror or error}") from error
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    if kept:
        say(f"moved to {aside}, as they may hold your own changes: {some(kept, 8)}")


def place_for_earlier(folder: Path) -> Path:
    return next(path for n in itertools.count(1) if not (path := folder / f"earlier-{n}").exists())


def move_aside(folder: Path, names: Iterable[str]) -> Path:
    """Move these files into a new subfolder, and return that."""
    aside = place_for_earlier(folder)
    aside.mkdir()
    move_all([(folder / name, aside / name) for name in names])
    return aside


def move_all(moves: list[tuple[Path, Path]]) -> None:
    """After an error or Ctrl-C, each file goes back."""
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            replace_patiently(source, target)
    except BaseException:
        for source, target in reversed(begun):
            if not source.exists():
                replace_patiently(target, source)
        raise
