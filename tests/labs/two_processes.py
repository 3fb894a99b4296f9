"""Run by torchrun for test_training.py: compare gradients with one process's, then train against the clock."""

import copy
import json
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
from lab_helpers import CPU, TINY, untrained

import dm_labs
from dm_labs.training import runs
from dm_labs.training.parallel import join_world
from dm_labs.training.trainer import Trainer

out = Path(sys.argv[1])
with join_world(CPU.device) as world:
    torch.manual_seed(0)
    task, examples, options = untrained("translate", dropout=0.0)
    items = task.encode(examples[:9])
    one = Trainer(copy.deepcopy(task), examples, [], options, CPU)
    one.backward(items)
    two = Trainer(task, examples, [], options, world)
    two.backward([items[:2], items[2:]][world.rank])  # unequal shares, where a mean of means would be wrong
    difference = max((a.grad - b.grad).abs().max().item() for a, b in zip(one.task.parameters(), task.parameters()))
    if world.rank == 1:
        (out / "difference.json").write_text(json.dumps(difference))

    runs.join_world = lambda device: nullcontext(world)  # a process can join only once
    dm_labs.train("tag", out=out, minutes=0.03, **TINY)
