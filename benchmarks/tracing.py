"""Whether `trace` shows the right shapes and attention for other people's scripts. README.md here gives the method.

    python -m benchmarks.tracing REPOSITORIES benchmarks/labels/training.jsonl

Each script runs twice with the same seeds: under `trace`, and with plain hooks. This runs the code: read it first.
"""

from __future__ import annotations

import base64
import json
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F

SEEDS = "import random, numpy, torch; random.seed(0); numpy.random.seed(0); torch.manual_seed(0)"
LABS = Path(__file__).resolve().parents[1] / "dm_labs"


def hooked(out: str, script: str, *arguments: str) -> None:
    """Save each module's shape and each attention's weights, up to the end of the first model's first call."""
    shapes: list[Any] = []
    weights: list[Any] = []
    running = []

    def before(module: nn.Module, inputs: Any) -> None:
        running.append(module)

    def after(module: nn.Module, inputs: Any, output: Any) -> None:
        running.pop()
        first = output[0] if isinstance(output, (tuple, list)) else output
        if torch.is_tensor(first) and not isinstance(module, nn.Dropout):
            shapes.append([type(module).__name__, list(first.shape)])
        if not running and weights:
            torch.save((shapes, weights), out)
            os._exit(0)

    def keeping(function: Any, weights_of: Any) -> Any:
        def run(*args: Any, **kwargs: Any) -> Any:
            count = len(weights)
            with torch.random.fork_rng([]):
                found = weights_of(function, *args, **kwargs).detach()
            result = function(*args, **kwargs)
            weights[count:] = [found]
            return result

        return run

    def of_module(function: Any, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **{**kwargs, "training": False, "need_weights": True, "average_attn_weights": False})[1]

    def of_fused(function: Any, q: Any, k: Any, v: Any, *args: Any, **kwargs: Any) -> Any:
        options = {**dict(zip(("attn_mask", "dropout_p", "is_causal"), args)), **kwargs, "dropout_p": 0.0}
        return function(q, k, torch.eye(k.size(-2)).expand(*k.shape[:-1], -1), **options)

    owners: list[Any] = [torch, torch.Tensor]
    for owner in owners:
        owner.softmax = keeping(owner.softmax, lambda function, *args, **kwargs: function(*args, **kwargs))
    F.multi_head_attention_forward = keeping(F.multi_head_attention_forward, of_module)
    F.scaled_dot_product_attention = keeping(F.scaled_dot_product_attention, of_fused)
    nn.modules.module.register_module_forward_pre_hook(before)
    nn.modules.module.register_module_forward_hook(after)
    sys.argv = [script, *arguments]
    sys.path[0] = str(Path(script).resolve().parent)
    exec(SEEDS)
    runpy.run_path(script, run_name="__main__")


def compared(repository: Path, label: dict[str, Any]) -> str:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        folder = shutil.copytree(repository, scratch / "copy") / label["folder"]
        (scratch / "sitecustomize.py").write_text(SEEDS)
        variables = {**os.environ, "PYTHONPATH": name, "PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1"}
        page, kept = scratch / "page.html", scratch / "hooks.pt"
        for start in ([LABS, "trace", "--out", page], [__file__, "--hooked", kept]):
            command = [sys.executable, *map(str, start), label["script"], *label["arguments"]]
            subprocess.run(command, cwd=folder, env=variables, input=b"", capture_output=True)
        if not (page.exists() and kept.exists()):
            return "no page" if kept.exists() else "the hooks saw no attention"
        shapes, weights = torch.load(kept)
        (found,) = json.loads(re.findall('application/json">([^<]*)', page.read_text(encoding="utf-8"))[0])["passes"]
        size = page.stat().st_size
    results = [(block["title"], found["steps"][block["step"]]["tensors"]) for block in found["blocks"]]
    shown = [[title, tensors[0]["shape"]] for title, tensors in results if tensors]
    heads = []
    for stack in found["stacks"]:
        levels = np.frombuffer(base64.b64decode(stack["weights"]), "<u2") / 65535
        heads += list(torch.tensor(levels).float().view(-1, len(stack["queries"]), len(stack["keys"])))
    firsts = [head for one in weights for head in (one[0] if one.dim() == 4 else one[:1] if one.dim() == 3 else [])]
    right = sum(any(is_corner(ours, head) for ours in heads) for head in firsts)
    lacking = [one for one in shapes if one not in shown]
    counts = f"{len(shapes) - len(lacking)} of {len(shapes)} shapes, {right} of {len(firsts)} heads"
    return f"{counts} ({len(heads)} shown), {size:,} bytes"


def is_corner(ours: torch.Tensor, head: torch.Tensor) -> bool:
    corner = head[: len(ours), : ours.size(1)].nan_to_num()
    return corner.shape == ours.shape and torch.allclose(ours, corner, atol=1e-4)


if __name__ == "__main__":
    if sys.argv[1] == "--hooked":
        sys.exit(hooked(*sys.argv[2:]))  # type: ignore[func-returns-value]
    labels = [json.loads(line) for line in Path(sys.argv[2]).read_text(encoding="utf-8").splitlines()]
    folders = [Path(sys.argv[1], label["repository"].replace("/", "+")) for label in labels]
    with ThreadPoolExecutor(2) as pool:
        for label, line in zip(labels, pool.map(compared, folders, labels)):
            print(f"{label['repository']}: {line}", flush=True)
