"""Run the sides of a benchmark in turn, each in a new process so that its peak memory is its own."""

from __future__ import annotations

import argparse
import csv
import json
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

Results = Dict[str, List[Dict[str, Any]]]


def make_parser(description: str | None, rounds: int = 3) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=rounds, help="how often each side runs")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    return parser


def peak_megabytes() -> float:
    """Of this process, on Linux. `ru_maxrss` would not do: a new process starts with its parent's."""
    status = Path("/proc/self/status")
    return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10 if status.exists() else float("nan")


def run_sides(module: str, sides: list[str], measure: Callable[[str], dict[str, Any]], arguments: Any) -> Results:
    """In the first process, return each side's results. In a side's process, measure it and exit."""
    if arguments.side:
        print(json.dumps({**measure(arguments.side), "megabytes": peak_megabytes()}))
        sys.exit()
    results: Results = {side: [] for side in sides}
    for _ in range(arguments.rounds):
        for side in sides:
            command = [sys.executable, "-m", f"benchmarks.{module}", *sys.argv[1:], "--side", side]
            output = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
            results[side].append(json.loads(output.splitlines()[-1]))
    return results


def unpack_commit(commit: str, folder: str) -> None:
    """Put the files of one of this clone's commits in a folder."""
    subprocess.run(["git", "archive", "--output", f"{folder}/commit.zip", commit], check=True)
    shutil.unpack_archive(f"{folder}/commit.zip", folder)


def write_examples(examples: list[Any], path: Path) -> Path:
    """A classifier's examples, as a new CSV file. An example has a text or a pair of texts."""
    rows = [[text, label] if isinstance(text, str) else [*text, label] for text, label in examples]
    header = ["text", "label"] if len(rows[0]) == 2 else ["sentence1", "sentence2", "label"]
    with open(path, "x", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def median_seconds(work: Callable[[], object], repeats: int, warm_up: int = 1) -> float:
    times = []
    for _ in range(warm_up + repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_up:])


def spread(values: list[float]) -> str:
    rest = f"{min(values):.2f} to {max(values):.2f}" if len(values) > 1 else "one round"
    return f"{statistics.median(values):.2f} ({rest})"


def print_ratio(title: str, results: Results, ours: str, baseline: str) -> None:
    ratios = [b["seconds"] / a["seconds"] for a, b in zip(results[ours], results[baseline])]
    print(f"{title}: {spread(ratios)} times as fast")
    for side in (ours, baseline):
        seconds = statistics.median(result["seconds"] for result in results[side])
        print(f"    {side:<22}{seconds:8.3f} s{max(result['megabytes'] for result in results[side]):8.0f} MB at peak")
