"""What the runs of a comparison share. Finished runs are used again only while all of it stays the same."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any

from dm_labs.settings.options import Options, flag
from dm_labs.system.atomic import replacing
from dm_labs.system.console import say
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.training import checkpoint
from dm_labs.training.upgrading import DEFAULTS, upgrade_comparison

PLAN_FILE, RESULT_FILE = "compare.json", "result.json"
MAY_CHANGE = {"as_is", "pairs"}  # if they change the examples, the data's fingerprint shows it


class ComparisonPlan:
    """Variants and seeds can be added to it."""

    def __init__(self, out: Path, shared: dict[str, Any], variants: list[Options]) -> None:
        self.out = out
        self.shared = shared
        self.defaults = DEFAULTS
        self.sources = {name: path for options in variants for name, path in sources_of(options).items()}
        self.checksums = {name: checksum_of(path) for name, path in self.sources.items()}

    def check(self, overwrite: bool, runs: dict[Path, Options]) -> None:
        """Refuse to mix new runs with the earlier ones in `out` that are not comparable. Nothing is written."""
        written = {(folder / checkpoint.MODEL_FILE).resolve() for folder in runs}
        if inside := [name for name, path in self.sources.items() if path.resolve() in written]:
            raise LabError(f"one of the runs would overwrite {inside[0]}, which they start from. Give another --out")
        before = {} if overwrite else read_json(self.out / PLAN_FILE)
        if not before:
            return
        upgrade_comparison(before)
        self.defaults = before.pop("defaults")
        checksums = before.pop("checksums")
        has_other_defaults = before.pop("has_other_defaults")
        names = {*self.shared, *before} - MAY_CHANGE
        changed = sorted(name for name in names if self.shared.get(name) != before.get(name))
        changed += [
            f"the contents of {name}" for name, now in self.checksums.items() if checksums.get(name, now) != now
        ]
        if changed:
            raise LabError(
                f"{self.out} holds a comparison that differs in: {', '.join(changed)}. "
                "Give another --out, or --overwrite"
            )
        self.checksums = {**checksums, **self.checksums}
        if has_other_defaults:
            for folder, options in runs.items():
                check_trained_as_asked(folder, options)
            say("the labs' defaults have changed since this comparison began. To train all again, give --overwrite")

    def check_unchanged(self, options: Options) -> None:
        """Each run reads its files again, perhaps hours after the first."""
        for name, path in sources_of(options).items():
            if checksum_of(path) != self.checksums[name]:
                raise LabError(f"{name} has changed since the comparison began. Put it back, or give --overwrite")

    def save(self, overwrite: bool) -> None:
        for name in (RESULT_FILE, checkpoint.STATE_FILE) if overwrite else ():
            for path in self.out.glob(f"*/seed-*/{name}"):
                path.unlink()
        write_json({**self.shared, "defaults": self.defaults, "checksums": self.checksums}, self.out / PLAN_FILE)


def check_trained_as_asked(folder: Path, options: Options) -> None:
    """A run that is kept must have its variant's design. Earlier releases read `none` as the default."""
    path = folder / checkpoint.MODEL_FILE
    settings = checkpoint.read(path)["settings"] if path.exists() else {}
    for name, value in options.given(design=True).items():
        if settings.get(name, value) != value:
            raise LabError(f"{folder} was trained with {flag(name)} {settings[name]}, not {value}. Delete that folder")


def sources_of(options: Options) -> dict[str, Path]:
    """The files that a run's first weights come from, under the names that were given."""
    sources = {options.start_from: checkpoint.model_file(options.start_from)} if options.start_from else {}
    return {**sources, options.vectors: user_path(options.vectors)} if options.vectors else sources


def checksum_of(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            for block in iter(lambda: file.read(2**20), b""):
                digest.update(block)
    except OSError as error:
        raise LabError(f"cannot read {path}: {error.strerror}") from error
    return digest.hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise LabError(f"{path} is damaged: delete it, or give --overwrite") from None


def write_json(value: dict[str, Any], path: Path) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1).encode())
