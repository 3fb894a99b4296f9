"""Examples a second in tuning a chat model with LoRA, beside `peft`: the same examples, rank and layers, in float32."""

from __future__ import annotations

import itertools
import time
from pathlib import Path
from typing import Any, Callable

import torch

from benchmarks.harness import make_parser, print_ratio, run_sides
from dm_labs.settings.options import Options
from dm_labs.system.hardware import tune_process
from dm_labs.tasks import lab_class
from dm_labs.tasks.lab import Item
from dm_labs.tokenization.batching import pad
from dm_labs.training.parallel import join_world
from dm_labs.training.preparing import new_trainer

RANK, CPU = 16, torch.device("cpu")


def peft_step(layers: list[int]) -> Callable[[list[Item], float], None]:
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    linears = [f"{name}_proj" for name in ("q", "k", "v", "o", "gate", "up", "down")]
    adapter = LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=linears, layers_to_transform=layers)
    model = get_peft_model(AutoModelForCausalLM.from_pretrained(arguments.name).float(), adapter).train()
    optimiser = torch.optim.AdamW([weight for weight in model.parameters() if weight.requires_grad], fused=True)

    def step(batch: list[Item], rate: float) -> None:
        ids = pad([prompt + answer for prompt, answer in batch], 0, CPU)  # padding comes last, so needs no mask
        labels = pad([[-100] * len(prompt) + answer for prompt, answer in batch], -100, CPU)
        optimiser.zero_grad()
        model(ids, labels=labels, use_cache=False).loss.backward()
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()

    return step


def measure(side: str) -> dict[str, Any]:
    tune_process()
    given = {"start_from": str(arguments.model), "data": [arguments.data], "lora_layers": arguments.layers}
    with join_world(CPU) as world:
        options = Options(lora_rank=RANK, precision="float32", **given)
        trainer = new_trainer(lab_class("chat"), options, world)
        first, *batches = itertools.islice(trainer.batches(), 1 + arguments.steps)
        items, step = sorted(itertools.chain(*batches), key=trainer.task.length), trainer.step
        if side == "peft":  # sorted by length, it has next to no padding
            batches = [items[at : at + arguments.batch] for at in range(0, len(items), arguments.batch)]
            layers = list(range(trainer.task.settings.layers))[-trainer.task.adapter["layers"] :]
            step = peft_step(layers)  # type: ignore[assignment]
        step(first, 1e-4)
        start = time.perf_counter()
        for batch in batches:
            step(batch, 1e-4)
        return {"seconds": time.perf_counter() - start, "examples": len(items)}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("model", type=Path, help="the imported model's folder")
    parser.add_argument("data", help="questions and answers")
    parser.add_argument("--name", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the same model, for `peft`")
    parser.add_argument("--layers", type=int, help="how many upper layers get an adapter (default: the lab's)")
    parser.add_argument("--steps", type=int, default=6, help="the lab's; `peft` gets the same examples")
    parser.add_argument("--batch", type=int, default=4, help="examples in each of `peft`'s steps")
    arguments = parser.parse_args()
    results = run_sides("lora", ["labs", "peft"], measure, arguments)
    print_ratio(f"{results['labs'][0]['examples']} examples", results, "labs", "peft")
