"""Train and score every variant with every seed. The same command again goes on where it stopped."""

from __future__ import annotations

import json
import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping, Sequence

import torch

import dm_labs
from dm_labs import checkpoint, notebook, resuming, runs, tuning
from dm_labs.atomic import replacing
from dm_labs.comparing import summary
from dm_labs.comparing.variants import Variant, variants_of
from dm_labs.config import resolve
from dm_labs.console import quiet, say, some
from dm_labs.data.batching import MOST_HELD_OUT
from dm_labs.data.corpora import Example
from dm_labs.errors import Diverged, LabError
from dm_labs.folders import claimed, user_path
from dm_labs.hardware import pick_device
from dm_labs.options import Options, RunOptions
from dm_labs.reports import model_text
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task

PLAN_FILE, RESULT_FILE = "compare.json", "result.json"
DEFAULTS = 2  # counts the changes to the labs' defaults
FIGURES = ("accuracy", "precision", "recall", "f1", "bleu", "exact_match", "loss", "examples")


def compare(
    name: str, vary: Mapping[str, Sequence[Any]] | Sequence[str], seeds: int, test: Any, given: Options
) -> list[dict[str, Any]]:
    lab, out = lab_class(name), user_path(given.out or f"runs/compare-{name}")
    if not isinstance(seeds, int) or not 1 <= seeds <= 100:
        raise LabError(f"--seeds must be from 1 to 100, not {seeds!r}")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise LabError("compare runs in one process: start it without torchrun")
    first_seed = given.seed or 0
    shared = replace(resuming.absolute(given), out=None, resume=None, overwrite=None, seed=None)
    shared = shared.over(Options(split_seed=first_seed))
    variants = variants_of(vary, shared)
    examples, valid, held_out = checked_data(lab, variants)
    scored = lab.read(Options(data=test).data or [], shared) if test else valid
    plan = {"lab": name, **replace(shared, device=None).given(), "data": runs.fingerprint_of(examples + valid)}
    plan["valid"], scored_on = None, runs.fingerprint_of(scored)

    # A seed at a time, so that a comparison that is stopped early has run every variant.
    todo = [(variant, first_seed + number) for number in range(seeds) for variant in variants]
    rows: list[dict[str, Any]] = []
    measure = ""
    with claimed(out):
        keep_plan(plan, out, bool(given.overwrite))
        say(f"{len(variants)} variants with {seeds} seed(s) each. Ctrl-C stops, and the same command goes on")
        say_if_left_out(variants, out)
        began, trained = time.monotonic(), 0
        for number, (variant, seed) in enumerate(todo, start=1):
            folder = out / variant.folder / f"seed-{seed}"
            result = read_json(folder / RESULT_FILE)
            if result.get("scored_on") != scored_on:
                left = (time.monotonic() - began) / max(1, trained) * (len(todo) - number + 1) / 60
                say(
                    f"run {number} of {len(todo)}: {variant.name}, seed {seed}"
                    + (f" (about {left:.1f} minutes left)" if trained else "")
                )
                options = replace(variant.options, seed=seed, out=str(folder))
                result, trained = (
                    {**run_once(name, options, held_out, scored, result), "scored_on": scored_on},
                    trained + 1,
                )
                write_json(result, folder / RESULT_FILE)
                (folder / checkpoint.STATE_FILE).unlink(missing_ok=True)  # the larger file, and of no more use
            rows.append({"variant": variant.name, **variant.shown, "seed": seed, **result["figures"]})
            rows.sort(key=lambda row: [variant.name for variant in variants].index(row["variant"]))
            summary.write_results(rows, out)
            if "measure" in result and measure != "f1":  # one variant with class weights makes F1 the fair measure
                measure = result["measure"]
        if not measure:
            raise LabError("every run diverged: try a lower --lr")
        text = summary.write_summary(rows, measure, "test" if test else "validation", out)
        notebook.present(text, text, "text/markdown")
        notebook.show_picture(out / "results.png")
    say(f"saved in {out}: results.csv, results.md, results.png, and each run's model and curves")
    return notebook.shown(rows, lambda rows: notebook.records_table(rows, without="model"))


def checked_data(lab: type[Task], variants: list[Variant]) -> tuple[list[Example], list[Example], int]:
    """The split that all will use. A variant that cannot run is refused now, not after an hour."""
    starts = {}
    for variant in variants:
        runs.check_options(lab, variant.options)
        starts[variant.name] = variant.options.start_from and runs.model_to_start_from(lab, variant.options)
    is_slow = any(start and start.settings.imported for start in starts.values())
    held_out = tuning.HELD_OUT if is_slow else MOST_HELD_OUT
    examples, valid = runs.read_data(lab, variants[0].options, held_out)
    for variant in variants:
        resolve(lab, variant.options, examples, pick_device(variant.options.device), starts[variant.name] or None)
    return examples, valid, held_out


def keep_plan(plan: dict[str, Any], out: Path, overwrite: bool) -> None:
    """Finished runs are used again, so they need the same options and data. Variants and seeds can be added."""
    if overwrite:
        for name in (RESULT_FILE, checkpoint.STATE_FILE):
            for path in out.glob(f"*/seed-*/{name}"):
                path.unlink()
    before = {} if overwrite else read_json(out / PLAN_FILE)
    defaults = before.pop("defaults", 1) if before else DEFAULTS
    if before and before != plan:
        changed = sorted(name for name in {*plan, *before} if plan.get(name) != before.get(name))
        raise LabError(
            f"{out} holds a comparison that differs in: {', '.join(changed)}. Give another --out, or --overwrite"
        )
    if defaults != DEFAULTS:
        say("an earlier release began this comparison, and new runs may get other defaults; --overwrite runs all anew")
    write_json({**plan, "defaults": defaults}, out / PLAN_FILE)


def say_if_left_out(variants: list[Variant], out: Path) -> None:
    finished = {path.parents[1].name for path in out.glob(f"*/seed-*/{RESULT_FILE}")}
    if others := sorted(finished - {variant.folder for variant in variants}):
        say(
            f"the new results in {out} leave out {some(others)}. Those runs are kept: "
            "their command writes their results again, without training"
        )


def run_once(
    name: str, options: Options, held_out: int, scored: list[Example], earlier: dict[str, Any]
) -> dict[str, Any]:
    """Train, unless there is an `earlier` result on other data; and score."""
    folder, figures = Path(options.out or ""), earlier.get("figures", {})
    is_begun = (folder / checkpoint.STATE_FILE).exists()
    try:
        with quiet():
            if figures:
                task = dm_labs.load(folder, device=options.device)
            else:
                task, progress, _ = runs.run(name, replace(options, resume=is_begun, overwrite=not is_begun), held_out)
                figures = {"steps_run": progress.steps, "minutes_run": progress.minutes}
            scores = task.score_examples(scored, RunOptions())
    except KeyboardInterrupt:
        raise KeyboardInterrupt("stopped and saved. The same command goes on from here") from None
    except Diverged:
        say("  diverged: the loss stopped being finite")
        return {"figures": {}}
    found = {name: scores[name] for name in FIGURES if name in scores}
    found.update({f"majority_{name}": scores["majority"][name] for name in ("accuracy", "f1") if "majority" in scores})
    found.update({name: figures[name] for name in ("steps_run", "minutes_run")})
    found.update(parameters=sum(map(torch.numel, task.parameters())), model=model_text(task))
    measure = "bleu" if found.get("bleu") is not None else "f1" if options.class_weights else task.best_by
    say(f"  {measure} {found[measure]:{summary.FORMATS[measure]}}")
    return {"measure": measure, "figures": found}


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except ValueError:
        raise LabError(f"{path} is damaged: delete it, or give --overwrite") from None


def write_json(value: dict[str, Any], path: Path) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1).encode())
