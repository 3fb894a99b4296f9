"""Forward and backward through 3 + 3 layers: width 256, 4 heads, feed-forward 512, 128 x 16 tokens, with masks."""

from __future__ import annotations

import warnings
from typing import Any

import torch
import torch.nn as nn

from benchmarks.harness import make_parser, median_seconds, print_ratio, run_sides
from dm02_encoder_element import subsequent_mask
from dm09_transformer import make_model
from dm_labs.models.fast import make_fast
from dm_labs.models.networks import make_translator
from dm_labs.settings.config import ModelConfig
from dm_labs.system.hardware import native_bfloat16, tune_process


def measure(side: str) -> dict[str, float]:
    warnings.filterwarnings("ignore", "enable_nested_tensor")
    torch.manual_seed(0)
    source, target, direction = (torch.randn(128, 16, 256) for _ in range(3))
    real = torch.arange(16) < torch.randint(12, 17, (128, 1))
    model: Any
    if side.startswith("torch"):
        model = nn.Transformer(256, 4, 3, 3, 512, 0.1, batch_first=True, norm_first=side == "torch-matched")
        if side == "torch-matched":  # dropout on the residuals only, as in the labs
            for layer in [*model.encoder.layers, *model.decoder.layers]:
                layer.dropout.p = layer.self_attn.dropout = 0.0
            for layer in model.decoder.layers:
                layer.multihead_attn.dropout = 0.0
    elif side == "lessons":
        model = make_model(4, 4, 3, 256, 512, 4, 0.1)
    else:
        model = make_translator(ModelConfig(width=256, heads=4, layers=3, ff=512, max_length=16, dropout=0.1), 4, 4)
        make_fast(model)
    if side == "labs-default":
        tune_process()
    mixed = native_bfloat16(torch.device("cpu")) and side not in ("lessons", "torch-default")

    def step() -> None:
        model.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=mixed):
            if isinstance(model, nn.Transformer):
                masks = {"src_key_padding_mask": ~real, "memory_key_padding_mask": ~real}
                output = model(source, target, tgt_mask=~subsequent_mask(16)[0], tgt_is_causal=True, **masks)
            else:
                output = model.decoder(target, model.encoder(source, real[:, None]), real[:, None], subsequent_mask(16))
        output.float().backward(direction)

    return {"seconds": median_seconds(step, repeats=7, warm_up=2)}


if __name__ == "__main__":
    sides = ["labs", "torch-matched", "labs-default", "torch-default", "lessons"]
    results = run_sides("step", sides, measure, make_parser(__doc__).parse_args())
    print("native bfloat16:", native_bfloat16(torch.device("cpu")))
    print_ratio("fast path, same precision and dropout", results, "labs", "torch-matched")
    print_ratio("each side with its defaults", results, "labs-default", "torch-default")
    print_ratio("the lessons as they are", results, "lessons", "torch-default")
