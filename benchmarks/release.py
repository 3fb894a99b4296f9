"""Time the same commands in this checkout and in an earlier commit, in turn. Both must give the same answers."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import make_parser, spread, unpack_commit


def timed(folder: str, words: list[object]) -> tuple[float, bytes]:
    started = time.perf_counter()
    line = [sys.executable, "-m", "dm_labs", *map(str, words), "--device", "cpu"]
    output = subprocess.run(line, cwd=folder, capture_output=True, check=True).stdout
    return time.perf_counter() - started, output


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("commit")
    parser.add_argument("data", type=lambda path: Path(path).resolve(), help="the folder of `download multi30k`")
    parser.add_argument("chat", type=lambda path: Path(path).resolve(), help="an imported Llama's folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as earlier:
        unpack_commit(arguments.commit, earlier)
        model = Path(earlier, "model")
        valid, test = ([arguments.data / f"{part}.{side}.gz" for side in ("de", "en")] for part in ("val", "test2016"))
        commands: dict[str, list[object]] = {
            "train 200 steps": ["train", "translate", "--data", *valid, "--steps", 200, "--out", model, "--overwrite"],
            "score, beam 5": ["score", model, "--data", *test],
            "200 tokens of chat": ["run", arguments.chat, "Write a long story.", "--max-new-tokens", 200],
        }
        for title, words in commands.items():
            rounds = [(timed(".", words), timed(earlier, words)) for _ in range(arguments.rounds)]
            ratios = [theirs[0] / ours[0] for ours, theirs in rounds]
            is_same = all(ours[1] == theirs[1] for ours, theirs in rounds)
            print(f"{title:<20}{spread(ratios)} times as fast; the same output: {is_same}", flush=True)
