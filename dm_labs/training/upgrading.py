"""Bring what an earlier release saved up to date, so that the other files need to know only today's form.

Where an old model or run must behave as it did, it gets a field that names the behaviour. An upgraded file may be
saved again under its old format number, so each step must be harmless the second time.
"""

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
DEFAULTS = 5  # counts the changes to the labs' defaults


def upgrade(content: dict[str, Any]) -> None:
    """Change a model.pt or a resume.pt in memory, as it is loaded."""
    if "options" in content:
        upgrade_run(content)
    settings, vocabulary = content["settings"], content["vocabulary"]
    if content["format"] == 1:
        settings["imported"] = not settings.get("scale_embedding", True)
        if content["lab"] == "translate":
            vocabulary["source"]["lower"] = True
    if settings.get("imported"):
        upgrade_imported(content)
    else:
        vocabulary.setdefault("columns", None)  # only a model that no lab has trained lacks this key
        if content["lab"] == "tag":
            vocabulary.setdefault("feature_kind", "spelling")
            vocabulary.setdefault("first_rare", 0)
            vocabulary.setdefault("cuts_by_features", "whole_words" not in vocabulary)
    for tokens in vocabulary.values():
        if isinstance(tokens, dict) and "kind" in tokens:
            upgrade_tokens(tokens)


def upgrade_tokens(tokens: dict[str, Any]) -> None:
    if "tokenizer" in tokens:  # an imported one
        tokens.setdefault("end_ids", [] if tokens["end_id"] is None else [tokens["end_id"]])
    else:
        tokens.setdefault("version", 1)


def upgrade_imported(content: dict[str, Any]) -> None:
    settings, vocabulary = content["settings"], content["vocabulary"]
    vocabulary.setdefault("published_as", "")
    vocabulary.setdefault("licence", {})
    if settings.get("family"):
        return
    is_encoder = content["lab"] in ("classify", "tag")
    settings["family"] = encoder_family(settings) if is_encoder else decoder_family(settings)
    # The output bias was not frozen yet, so a stopped run's optimiser has a place for it.
    if "options" in content and "adapter" not in content and "generator.linear.bias" in content["weights"]:
        content["trains_output_bias"] = True


def encoder_family(settings: dict[str, Any]) -> str:
    """Only a classifier's head shows a DistilBERT. Without that head, a BERT computes the same."""
    return "distilbert" if settings.get("head_activation") == "relu" else "bert"


def decoder_family(settings: dict[str, Any]) -> str:
    if settings["positions"] == "learned":
        return "gpt2"
    if settings["qk_norm"]:
        return "qwen3"
    return "qwen2" if settings["bias"] == "qkv" else "llama"


def upgrade_run(state: dict[str, Any]) -> None:
    options = state["options"]
    if state.setdefault("readers", 1) < 4:  # it began with no question asked about its file, and goes on so
        options["as_is"] = True
        options.setdefault("pairs", "yes" if state["vocabulary"].get("pairs") else "no")
    if state["format"] == 1:
        options.setdefault("max_length", state["settings"]["max_length"])  # a run with --start-from had none
        state["vocabulary"]["columns"] = options.get("columns")
        state["held_out"] = 10**9 if state["lab"] == "generate" else 500 if options.get("start_from") else 2000
        state["asked"] = ["precision"] if options.get("precision") == "float32" else []  # that runs anywhere
    if state["format"] < 3:
        state["progress"].pop("best_pairs", None)  # they counted numbers, not names; the report counts afresh
    if state["lab"] in ("classify", "tag") and any("valid_f1" not in row for row in state["progress"]["history"]):
        state["best_by"] = "accuracy"  # the only score by which its validations can all be compared


def upgrade_comparison(plan: dict[str, Any]) -> None:
    """Change a compare.json in memory, as it is loaded."""
    plan.setdefault("checksums", {})
    plan["has_other_defaults"] = plan.setdefault("defaults", 1) != DEFAULTS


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
