"""Shared by the labs' tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from dm_labs.data.corpora import count_characters
from dm_labs.settings.options import Options, ReadOptions
from dm_labs.settings.resolving import RunInfo, resolve
from dm_labs.tasks import lab_class
from dm_labs.training.parallel import World

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the corpora in ../shared are absent")
TINY = dict(width=16, heads=2, layers=1, ff=16, device="cpu", precision="float32")
LABS = ["translate", "classify", "tag", "generate"]  # those that can train from scratch
CPU = World(torch.device("cpu"))


def untrained(lab, **options):
    """A small random model on a little of the built-in set, its examples, and its config."""
    examples = lab_class(lab).built_in()[:60]
    examples = [(examples[0][0][:2000], "")] if lab == "generate" else examples
    run = RunInfo(Options(**{**TINY, **options}), examples, count_characters(examples), CPU.device)
    settings, config, _ = resolve(lab_class(lab).defaults, run)
    return lab_class(lab).new(examples, settings, config).eval(), examples, config


def read(lab, *paths, **options):
    return lab_class(lab).read([str(path) for path in paths], ReadOptions(**options))


def start(*arguments, **env):
    """Run Python in a process of its own."""
    env = {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests")]), **env}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def weights(path):
    return torch.cat([value.flatten().double() for value in torch.load(path, map_location="cpu")["weights"].values()])


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
