"""A random sample of a classifier's test data, for a model that is too slow to score on all of it."""

import argparse
import random
from pathlib import Path

from benchmarks.harness import write_examples
from dm_labs.settings.options import ReadOptions
from dm_labs.tasks import lab_class

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out", type=Path, help="a CSV file")
    parser.add_argument("--rows", type=int, default=1000)
    arguments = parser.parse_args()
    rows = lab_class("classify").read([arguments.data], ReadOptions())
    write_examples(random.Random(0).sample(rows, arguments.rows), arguments.out)
