"""Shared by the labs' tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dm_labs import runs
from dm_labs.data.toy import toy_examples
from dm_labs.options import Options
from dm_labs.parallel import Team

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the corpora in ../shared are absent")
TINY = dict(width=16, heads=2, layers=1, ff=16, device="cpu", precision="float32")
CPU = Team(torch.device("cpu"))


def untrained(lab, **options):
    """A small random model on a little of the built-in set, its examples, and its options."""
    examples = toy_examples(lab)[:60]
    examples = [(examples[0][0][:2000], "")] if lab == "generate" else examples
    task, options = runs.new_task(lab, examples, Options(**{**TINY, "seed": 0, "out": "unused", **options}), CPU)
    return task.eval(), examples, options


def start(*arguments, **env):
    """Run Python in a process of its own."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), **env}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def weights(path):
    return torch.cat([value.flatten().double() for value in torch.load(path, map_location="cpu")["weights"].values()])
