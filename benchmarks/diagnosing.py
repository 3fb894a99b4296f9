"""How rightly `diagnose` judges other people's training scripts. README.md here gives the method.

    python -m benchmarks.diagnosing REPOSITORIES LABELS [--details] [--only WORD] [--unchanged] [--processes N]

REPOSITORIES holds a folder OWNER+NAME for each line of LABELS, a file such as benchmarks/labels/training.jsonl.
Each script is diagnosed as it is, and then with each of its listed bugs put in. This runs the code: read it first.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Iterator

LABS = Path(__file__).resolve().parents[1] / "dm_labs"
# The findings that count for a labelled bug, beside the one of its own name. It must also be at a labelled line.
ALSO_COUNT = {
    "wrong_position": ["padded_prompt", "decoding_differs"],
    "prefix_lost": ["decoding_differs"],
    "decoding_mask": ["decoding_differs"],
    "cache_positions": ["decoding_differs"],
    "padded_prompt": ["wrong_position", "decoding_differs"],
    "dropout_in_decoding": ["dropout_in_validation"],
    "dropout_in_validation": ["dropout_in_decoding"],
    "start_token": ["source_tokens"],
    "end_token_ignored": ["wrong_ignore_index"],
}


def diagnosed(repository: Path, label: dict[str, Any], edits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The findings for an edited copy. An edit replaces some columns of one line."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(repository, Path(scratch) / "copy")).resolve()
        for edit in edits:
            lines = (copy / edit["file"]).read_bytes().split(b"\n")
            start, end = edit["bytes"]
            line = lines[edit["line"] - 1]
            lines[edit["line"] - 1] = line[:start] + edit["new"].encode() + line[end:]
            (copy / edit["file"]).write_bytes(b"\n".join(lines))
        command = [sys.executable, str(LABS), "diagnose", "--json", "--lang=en", label["script"], *label["arguments"]]
        variables = {**os.environ, "OMP_NUM_THREADS": "1"}
        run = subprocess.run(command, cwd=copy / label["folder"], env=variables, input=b"", capture_output=True)
    findings = [json.loads(line) for line in run.stdout.splitlines()]
    for finding in findings:
        finding["at"] = f"{os.path.normpath(os.path.join(label['folder'], finding['file'] or ''))}:{finding['line']}"
    failed = [{"finding": "no report", "verdict": "wrong", "at": "", "message": run.stderr[-300:].decode("latin-1")}]
    return findings or failed


def show(findings: list[Any]) -> str:
    return "; ".join(f"{one['verdict']} {one['finding']} {one['at']} {one['message'][:110]}" for one in findings)


def alarms_in(findings: list[Any]) -> list[Any]:
    return [one for one in findings if one["verdict"] in ("wrong", "suspect")]


def counts_for(bug: dict[str, Any], alarm: dict[str, Any]) -> bool:
    return alarm["finding"] in (bug["finding"], *ALSO_COUNT.get(bug["finding"], ()))


def unchanged_outcomes(label: dict[str, Any], findings: list[Any]) -> Iterator[tuple[str, str]]:
    """An alarm that the labels do not list counts as false."""
    verdicts = {one["finding"]: one["verdict"] for one in findings}
    is_reached = verdicts.get("dropout_in_decoding", "unchecked") != "unchecked"  # any decoding is tested for that
    yield f"decoding {'reached' if is_reached else 'not reached'}", ""
    if verdicts.get("decoding_differs", "unchecked") != "unchecked":
        yield "decoding reached, and compared with training", ""
    for alarm in alarms_in(findings):
        if not any(counts_for(bug, alarm) for bug in label["own_faults"]):
            yield "crash" if alarm["finding"] == "crash" else f"false {alarm['verdict']}", show([alarm])
    for bug in (one for one in label["own_faults"] if one["finding"] != "other"):
        named = [alarm for alarm in alarms_in(findings) if counts_for(bug, alarm)]
        yield f"own bugs: {'found' if named else 'missed'}", show(named) or bug["finding"]


def bug_outcomes(bug: dict[str, Any], findings: list[Any]) -> Iterator[tuple[str, str]]:
    stage = f"{bug.get('stage', 'training')} bugs"
    named = [alarm for alarm in alarms_in(findings) if counts_for(bug, alarm)]
    placed = [alarm for alarm in named if alarm["at"] in bug["right_lines"]]
    outcome = "found at a right line" if placed else "found at another line" if named else "missed"
    yield f"{stage}: {outcome}", f"{bug['finding']} {bug['right_lines']} GOT {show(named or alarms_in(findings))}"
    if placed and placed[0]["verdict"] == "wrong":
        yield f"{stage}: of those at a right line, called wrong", ""
    if any(alarm["at"] == f"{edit['file']}:{edit['line']}" for alarm in placed for edit in bug["edits"]):
        yield f"{stage}: of those at a right line, the edited line itself", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("repositories", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--details", action="store_true", help="print the outcome of each run")
    parser.add_argument("--only", metavar="WORD", default="", help="the repositories with this in their name")
    parser.add_argument("--unchanged", action="store_true", help="put in no bugs")
    parser.add_argument("--processes", metavar="N", type=int, default=1)
    options = parser.parse_args()
    labels = [json.loads(line) for line in options.labels.read_text(encoding="utf-8").splitlines()]
    labels = [label for label in labels if options.only in label["repository"]]
    runs = [(label, None) for label in labels]
    runs += [] if options.unchanged else [(label, bug) for label in labels for bug in label["injected"]]

    def run(label: dict[str, Any], bug: dict[str, Any] | None) -> list[tuple[str, str]]:
        folder = options.repositories / label["repository"].replace("/", "+")
        findings = diagnosed(folder, label, bug["edits"] if bug else [])
        return list(bug_outcomes(bug, findings) if bug else unchanged_outcomes(label, findings))

    started = time.monotonic()
    counts: Counter[str] = Counter({"false wrong": 0, "false suspect": 0})
    with ThreadPoolExecutor(options.processes) as pool:
        for (label, _), outcomes in zip(runs, pool.map(run, *zip(*runs))):
            for outcome, line in outcomes:
                counts[outcome] += 1
                if options.details and "of those" not in outcome:
                    print(f"{outcome}: {label['repository']} {line}", flush=True)
    print(f"{len(labels)} scripts and {len(runs) - len(labels)} bugs in {time.monotonic() - started:.0f} s")
    for outcome, count in sorted(counts.items()):
        print(f"{count:>4}  {outcome}")


if __name__ == "__main__":
    main()
