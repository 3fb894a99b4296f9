"""What a comparison leaves for the report: a table of every run, a Markdown table of means, and a figure."""

from __future__ import annotations

import csv
from pathlib import Path
from statistics import mean, stdev
from typing import Any

from dm_labs.comparing.noise import within_noise
from dm_labs.reporting import figures
from dm_labs.reporting.outputs import Output, csv_text
from dm_labs.reporting.reports import dispensable
from dm_labs.system.console import say, some
from dm_labs.system.staging import move_aside

FORMATS = {
    "accuracy": ".1%",
    "f1": ".1%",
    "precision": ".1%",
    "recall": ".1%",
    "bleu": ".1f",
    "exact_match": ".1%",
    "loss": ".3f",
}
FILES = ("results.csv", "results.md", "results.png")


def outputs(out: Path, overwrite: bool) -> list[Output]:
    """The table of runs, the Markdown table of means, and the figure."""
    advice = "Rename it, and give the same command again"  # --overwrite would also discard the finished runs
    return [Output(out / name, overwrite, advice) for name in FILES]


def keep_other_results(out: Path, variants: list[str]) -> None:
    """If the results in `out` have variants that the new ones will lack, move them into a folder of their own."""
    table = out / FILES[0]
    rows = csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()) if Output(table).is_ours() else ()
    if left_out := sorted({row["variant"] for row in rows} - set(variants)):
        folder = move_aside(out, [name for name in FILES if (out / name).exists()])
        say(f"the earlier results, with {some(left_out)}, are now in {folder}")


def write_results(rows: list[dict[str, Any]], table: Output) -> None:
    names = [*max(rows, key=len)]  # a run that diverged has no figures
    with dispensable("results.csv"):
        table.write(csv_text([names, *([row.get(name) for name in names] for row in rows)]))


def scores_by_variant(rows: list[dict[str, Any]], measure: str) -> dict[str, list[float]]:
    scores: dict[str, list[float]] = {}
    for row in rows:
        scores.setdefault(row["variant"], []).extend([] if row.get(measure) is None else [row[measure]])
    return scores


def verdicts(scores: dict[str, list[float]], measure: str, examples: int) -> dict[str, str]:
    """Each variant beside the best."""
    sign = -1 if measure == "loss" else 1
    best = max((name for name in scores if scores[name]), key=lambda name: sign * mean(scores[name]))
    one_example = 1 / examples if FORMATS[measure].endswith("%") else 0.0

    def verdict(name: str) -> str:
        if not scores[name]:
            return "diverged"
        if name == best:
            return "best mean"
        if min(len(scores[name]), len(scores[best])) < 2:
            return "cannot tell from one seed"
        return (
            "within the noise" if within_noise(scores[best], scores[name], [*scores.values()], one_example) else "worse"
        )

    return {name: verdict(name) for name in scores}


def mean_and_spread(values: list[float], form: str) -> str:
    if not values:
        return ""
    return format(mean(values), form) + (f" ± {stdev(values):{form}}".rstrip("%") if len(values) > 1 else "")


def markdown(rows: list[dict[str, Any]], measure: str, part: str) -> str:
    done = [row for row in rows if row.get(measure) is not None]
    measures = [measure, *(name for name in FORMATS if name != measure and done[0].get(name) is not None)]
    columns = {name: scores_by_variant(rows, name) for name in (*measures, "parameters", "steps_run")}
    judged = verdicts(columns[measure], measure, done[0]["examples"])
    table = [["variant", *columns, f"{measure} compared with the best"], ["---"] * (len(columns) + 2)]
    for variant, verdict in judged.items():
        cells = [mean_and_spread(columns[name][variant], FORMATS[name]) for name in measures]
        cells += [
            f"{mean(values):,.0f}" if (values := columns[name][variant]) else "" for name in ("parameters", "steps_run")
        ]
        table.append([variant.replace("|", "\\|"), *cells, verdict])
    seeds = len(rows) // len(judged)
    notes = [f"Mean ± standard deviation over {seeds} seed(s), on the same {done[0]['examples']:,} {part} examples."]
    if (majority := done[0].get(f"majority_{measure}")) is not None:
        notes.append(f"The majority baseline scores {majority:.1%} in {measure}.")
    if len(done) < len(rows):
        notes.append(f"{len(rows) - len(done)} run(s) diverged, and are left out of the means.")
    if "within the noise" in judged.values():
        whose = "Every difference is" if "worse" not in judged.values() else "Some differences are"
        notes.append(
            f"{whose} within the noise: seeds alone could cause it. More --seeds can detect smaller differences."
        )
    if seeds > 1:
        notes.append("The test is a t-test at 5%, with a Bonferroni correction. Another split may give other results.")
    return "\n".join(f"| {' | '.join(row)} |" for row in table) + "\n\n" + "\n".join(notes)


def write_summary(rows: list[dict[str, Any]], measure: str, part: str, page: Output, picture: Output) -> str:
    text = markdown(rows, measure, part)
    with dispensable("results.md"):
        page.write(f"{text}\n")
    with dispensable("results.png"):
        draw_scores(rows, measure, part, picture)
    return text


def draw_scores(rows: list[dict[str, Any]], measure: str, part: str, picture: Output) -> None:
    scores = scores_by_variant(rows, measure)
    figure = figures.new_figure(5.5 + 0.07 * min(80, max(map(len, scores))), 1.6 + 0.45 * len(scores))
    axes = figure.subplots()
    for place, values in enumerate(scores.values()):
        if values:
            spread = stdev(values) if len(values) > 1 else 0
            bar = axes.errorbar(mean(values), place, xerr=spread, fmt="s", color="C0", capsize=5)
            (dots,) = axes.plot(values, [place + 0.2] * len(values), "o", color="C1", markersize=4, alpha=0.7)
    marks = {"mean ± standard deviation": bar, "one seed": dots}
    # A baseline that all beat by far would only squeeze the picture.
    majority = max(row.get(f"majority_{measure}", -1) for row in rows)
    if majority >= 0 and majority > min(value for values in scores.values() for value in values) - 0.05:
        marks["majority baseline"] = axes.axvline(majority, color="grey", linestyle="--")
    if FORMATS[measure].endswith("%"):
        axes.xaxis.set_major_formatter(lambda value, _: f"{100 * value:.4g}%" if 0 <= round(value, 6) <= 1 else "")
    figure.legend(marks.values(), marks, loc="lower left", ncol=3, frameon=False, fontsize=8)
    figures.Ticks(list(scores), 80).put(axes.yaxis, list(scores), 10)
    axes.set(title=f"{part} {measure}", xlabel=" ", ylim=(len(scores) - 0.4, -0.5))
    axes.grid(axis="x", alpha=0.3)
    figures.save(figure, picture)
