"""Bring what an earlier release saved up to date, so that the other files need to know only today's form."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from dm_labs.data.corpora import Example
from dm_labs.data.swapping import copied_share
from dm_labs.settings.options import Options
from dm_labs.system.console import say
from dm_labs.system.errors import LabError

READERS = 4  # counts the corrections to how files are read


def upgrade(content: dict[str, Any]) -> None:
    """Change a model.pt or a resume.pt in memory, as it is loaded."""
    if "options" in content:
        upgrade_run(content)
    settings, vocabulary = content["settings"], content["vocabulary"]
    if content["format"] == 1:
        settings["imported"] = not settings.get("scale_embedding", True)
        if content["lab"] == "translate":
            vocabulary["source"]["lower"] = True
    if not settings.get("imported"):
        vocabulary.setdefault("columns", None)
        if content["lab"] == "tag":
            vocabulary.setdefault("feature_kind", "spelling")
    for tokens in (part for part in vocabulary.values() if isinstance(part, dict) and "kind" in part):
        if "tokenizer" in tokens:  # an imported one
            tokens.setdefault("end_ids", [] if tokens["end_id"] is None else [tokens["end_id"]])
        else:
            tokens.setdefault("version", 1)


def upgrade_run(state: dict[str, Any]) -> None:
    options = state["options"]
    if state.setdefault("readers", 1) < 4:  # it began with no question asked about its file, and goes on so
        options["as_is"] = True
        options.setdefault("pairs", "yes" if state["vocabulary"].get("pairs") else "no")
    if state["format"] == 1:
        state["vocabulary"]["columns"] = options.get("columns")
        state["held_out"] = 10**9 if state["lab"] == "generate" else 500 if options.get("start_from") else 2000
        state["asked"] = ["precision"] if options.get("precision") == "float32" else []  # that runs anywhere
    if state["format"] < 3:
        state["progress"].pop("best_pairs", None)  # they counted numbers, not names; the report counts afresh


def upgrade_with_data(
    state: dict[str, Any], path: Path, options: Options, train: list[Example], fingerprint: str
) -> Options:
    """The rest of a run's upgrade, which has to wait until its data is read. Return the options to go on with."""
    if state["readers"] < READERS and fingerprint != state["data"]:
        if not are_untouched(state, path, options):
            raise LabError(
                f"the data is not what the run in {options.out} began on, or this release reads it differently. "
                "For new data, use --start-from"
            )
        say("the run began in an earlier release, which misread these files. It goes on with their right reading")
        say("  the held-out part may differ too, so earlier and later validations cannot be compared")
        state["data"] = fingerprint
    if state["lab"] == "chat" and options.swap_words is None:  # the share was chosen from the data
        return replace(options, swap_words=0.5 if copied_share(train) > 1 / 3 else 0.0)
    return options


def are_untouched(state: dict[str, Any], path: Path, options: Options) -> bool:
    """Whether the data are the same files, and none has been written since the run was saved in `path`."""
    if any(getattr(options, name) != state["options"].get(name) for name in ("data", "valid")):
        return False
    files = [Path(name) for name in [*(options.data or ()), *(options.valid or ())]]
    files += [inner for file in files if file.is_dir() for inner in file.rglob("*")]
    return bool(files) and all(file.exists() and file.stat().st_mtime_ns < path.stat().st_mtime_ns for file in files)
