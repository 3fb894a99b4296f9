"""How much of other people's code the checker judges, and how rightly. README.md here gives the method.

    python -m benchmarks.checker SUBMISSIONS LABELS [--details]

SUBMISSIONS holds a folder OWNER+NAME for each line of LABELS, a file such as benchmarks/labels/checker.jsonl:

    {"repository": "OWNER/NAME", "pieces": [{"file": "m.py", "name": "Block", "piece": "CausalLayer", "fault": null}]}

`piece` is null for a module that is none of the pieces, `fault` says what is wrong, and a whole file has an empty
`name`. This runs the code: read it first.
"""

from __future__ import annotations

import argparse
import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator

import dm_labs
from dm_labs.homework.findings import Finding


def results_for(folder: Path) -> list[Finding]:
    try:
        return dm_labs.check(folder, lang="en")
    except dm_labs.LabError:
        return []


def outcomes(labels: list[dict[str, Any]], results: list[Finding]) -> Iterator[tuple[str, str]]:
    """What became of each label, and each alarm that no label explains; both with a line about it."""
    found = {(result.file, result.name): result for result in results}
    for label in labels:
        result = found.get((label["file"], label["name"]))
        said = (result.piece, result.verdict, result.message) if result else "not mentioned"
        line = f"{label['file']} {label['name']} ({label['piece']}): {said}"
        if label["piece"]:
            yield "judged" if result and result.verdict != "unchecked" else "not judged", line
            if result and result.message.startswith("it is built on"):
                yield "waiting", line
        if label["fault"]:
            yield "caught" if result and result.failed else "missed", f"{line} LABEL: {label['fault']}"
    faulty = {(label["file"], label["name"]) for label in labels if label["fault"]}
    for place, result in found.items():
        if result.failed and place not in faulty:
            yield "unlabelled alarm", f"{result.file} {result.name}: {(result.piece, result.verdict, result.message)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("submissions", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--details", action="store_true", help="print each fault, each alarm and each unjudged piece")
    options = parser.parse_args()
    labels = [json.loads(line) for line in options.labels.read_text(encoding="utf-8").splitlines()]
    names = [label["repository"].replace("/", "+") for label in labels]
    started = time.monotonic()
    counts: Counter[str] = Counter()
    with ThreadPoolExecutor(2) as pool:
        checked = pool.map(results_for, [options.submissions / name for name in names])
        for name, label, results in zip(names, labels, checked):
            for outcome, line in outcomes(label["pieces"], results):
                counts[outcome] += 1
                if options.details and outcome not in ("judged", "waiting"):
                    print(f"{outcome}: {name} {line}")
    print(f"{len(names)} repositories in {time.monotonic() - started:.0f} s")
    for good, bad, what in (("judged", "not judged", "pieces"), ("caught", "missed", "faults")):
        total = counts[good] + counts[bad]
        print(f"{what} {good}: {counts[good]} of {total} ({counts[good] / max(total, 1):.0%})")
    print(f"pieces not judged as they wait for a part: {counts['waiting']}")
    print(f"alarms that no label explains: {counts['unlabelled alarm']}")


if __name__ == "__main__":
    main()
