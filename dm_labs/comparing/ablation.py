"""Train and score every variant with every seed. The same command again goes on where it stopped."""

from __future__ import annotations

import os
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Mapping, Sequence

import torch

from dm_labs.comparing import summary
from dm_labs.comparing.plan import RESULT_FILE, ComparisonPlan, read_json, write_json
from dm_labs.comparing.variants import Variant, variants_of
from dm_labs.data.corpora import Example
from dm_labs.data.splitting import MOST_HELD_OUT, without_copies
from dm_labs.reporting import notebook
from dm_labs.settings.options import Options, RunOptions, flag, merge
from dm_labs.system.console import quiet, say
from dm_labs.system.errors import Diverged, LabError
from dm_labs.system.folders import claimed, user_path
from dm_labs.system.hardware import pick_device
from dm_labs.tasks import lab_class
from dm_labs.tasks.base import Task
from dm_labs.training import checkpoint, preparing, resuming, runs
from dm_labs.training.parallel import World

FIGURES = ("accuracy", "precision", "recall", "f1", "bleu", "exact_match", "loss", "examples")


def compare(
    name: str, vary: Mapping[str, Sequence[Any]] | Sequence[str], seeds: int, test: Any, given: Options
) -> list[dict[str, Any]]:
    lab = lab_class(name, given.multi_label)
    out = user_path(given.out or f"runs/compare-{name}")
    if not isinstance(seeds, int) or not 1 <= seeds <= 100:
        raise LabError(f"--seeds must be from 1 to 100, not {seeds!r}")
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise LabError("compare runs in one process: start it without torchrun")
    first_seed = given.seed or 0
    shared = replace(resuming.absolute(given), out=None, resume=None, overwrite=None, seed=None)
    shared = merge(shared, Options(split_seed=first_seed))
    shared = without_other_word_order(lab, shared, variants_of(vary, shared))
    variants = variants_of(vary, shared)
    (examples, valid, notes), held_out = shared_split(lab, variants)
    test_paths = Options(data=test).data or []
    scored = preparing.read_beside(lab, test_paths, shared, examples, notes) if test else valid
    if test and not shared.as_is:  # the held-out part of --data chooses each run's best step, so it is no test either
        scored = without_copies(scored, examples if shared.valid else examples + valid, "--test", "--data")
    scored_on = preparing.fingerprint_of(scored)
    given_options = {"lab": name, **replace(shared, device=None).given()}
    settled = {**given_options, "data": preparing.fingerprint_of(examples + valid), "valid": None}
    plan = ComparisonPlan(out, settled, [variant.options for variant in variants])
    table, page, picture = summary.outputs(out, bool(given.overwrite))
    again = "the same command without --overwrite" if given.overwrite else "the same command"

    # A seed at a time, so that a comparison that is stopped early has run every variant.
    todo = [(variant, first_seed + number) for number in range(seeds) for variant in variants]
    rows: list[dict[str, Any]] = []
    measure = ""
    with claimed(out):
        for output in (table, page, picture):
            output.check([*runs.inputs_of(shared), *test_paths])
        folders = {out / variant.folder / f"seed-{seed}": variant.options for variant, seed in todo}
        plan.check(bool(given.overwrite), folders)
        for variant in variants:
            check_can_run(lab, replace(variant.options, seed=first_seed), held_out, scored)
        plan.save(bool(given.overwrite))
        say(f"{len(variants)} variants with {seeds} seed(s) each. Ctrl-C stops, and {again} goes on")
        summary.keep_other_results(out, [variant.name for variant in variants])
        began = time.monotonic()
        trained = 0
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
                plan.check_unchanged(options)
                try:
                    result = {**run_once(name, options, held_out, scored, result), "scored_on": scored_on}
                except KeyboardInterrupt:
                    raise KeyboardInterrupt(f"stopped and saved. To go on from here, give {again}") from None
                trained += 1
                write_json(result, folder / RESULT_FILE)
                (folder / checkpoint.STATE_FILE).unlink(missing_ok=True)  # the larger file, and of no more use
            rows.append({"variant": variant.name, **variant.shown, "seed": seed, **result["figures"]})
            rows.sort(key=lambda row: [variant.name for variant in variants].index(row["variant"]))
            summary.write_results(rows, table)
            if "measure" in result and measure != "f1":  # one variant with class weights makes F1 the fair measure
                measure = result["measure"]
        if not measure:
            raise LabError("every run diverged: try a lower --lr")
        text = summary.write_summary(rows, measure, "test" if test else "validation", page, picture)
        notebook.present(text, text, "text/markdown")
        notebook.show_picture(out / "results.png")
    say(f"saved in {out}: results.csv, results.md, results.png, and each run's model and curves")
    return notebook.shown(rows, lambda rows: notebook.records_table(rows, without="model"))


def without_other_word_order(lab: type[Task], shared: Options, variants: list[Variant]) -> Options:
    """Embeddings of bigrams or neighbours would tell a model without positions the order of words after all."""
    if any(variant.options.positions == "none" for variant in variants):
        for name, plain in (("ngrams", 1), ("features", "word")):
            if name in lab.own_options and all(getattr(one.options, name) is None for one in variants):
                say(f"every variant gets {flag(name)} {plain}, so that only its positions tell it the order of words")
                shared = replace(shared, **{name: plain})  # type: ignore[arg-type]
    return shared


def shared_split(lab: type[Task], variants: list[Variant]) -> tuple[preparing.Data, int]:
    """The training and validation examples that all will use, and the most that may be held out."""
    for variant in variants:
        runs.check_options(lab, variant.options)
    starts = (preparing.model_to_start_from(lab, one.options) for one in variants if one.options.start_from)
    held_out = preparing.HELD_OUT_IF_IMPORTED if any(start.settings.imported for start in starts) else MOST_HELD_OUT
    return preparing.read_data(lab, variants[0].options, held_out), held_out


def check_can_run(lab: type[Task], options: Options, held_out: int, scored: list[Example]) -> None:
    """Prepare a run without starting it, so that a refusal comes now, and not after an hour."""
    with quiet(), torch.random.fork_rng(devices=[]):
        trainer = preparing.new_trainer(lab, options, World(pick_device(options.device)), held_out)
        trainer.task.encode(scored)


def run_once(
    name: str, options: Options, held_out: int, scored: list[Example], earlier: dict[str, Any]
) -> dict[str, Any]:
    """Train, unless there is an `earlier` result on other data; and score."""
    folder = Path(options.out or "")
    figures = earlier.get("figures", {})
    is_begun = (folder / checkpoint.STATE_FILE).exists()
    try:
        with quiet():
            if figures:
                task = checkpoint.load_task(folder, pick_device(options.device), plain=False)
            else:
                task, progress, _ = runs.run(name, replace(options, resume=is_begun, overwrite=not is_begun), held_out)
                figures = {"steps_run": progress.steps, "minutes_run": progress.minutes}
            scores = task.score_examples(scored, RunOptions())
    except Diverged:
        say("  diverged: the loss stopped being finite")
        return {"figures": {}}
    found = {name: scores[name] for name in FIGURES if name in scores}
    found.update({f"majority_{name}": scores["majority"][name] for name in ("accuracy", "f1") if "majority" in scores})
    found.update({name: figures[name] for name in ("steps_run", "minutes_run")})
    found.update(parameters=sum(map(torch.numel, task.parameters())), model=task.describe())
    measure = "bleu" if found.get("bleu") is not None else "f1" if options.class_weights else task.best_by
    say(f"  {measure} {found[measure]:{summary.FORMATS[measure]}}")
    return {"measure": measure, "figures": found}
