"""Set a test tenth aside, for a corpus that has no test part. It shares no source text with the rest."""

import argparse
import csv
from pathlib import Path

from dm_labs.settings.options import ReadOptions
from dm_labs.tasks import lab_class

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lab", choices=["classify", "translate"])
    parser.add_argument("data")
    parser.add_argument("out", type=Path, help="a new folder for train.csv and test.csv")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    lab = lab_class(arguments.lab)
    parts = lab.split(lab.read([arguments.data], ReadOptions()), arguments.seed)
    arguments.out.mkdir(parents=True)
    for name, rows in zip(("train.csv", "test.csv"), parts):
        with open(arguments.out / name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(
                [("text", "label") if arguments.lab == "classify" else ("source", "target"), *rows]
            )
