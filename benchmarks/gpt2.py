"""Greedy tokens a second from GPT-2, against `transformers`' `generate` with its cache. Both run in float32."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any

import dm_labs
from benchmarks.harness import make_parser, median_seconds, print_ratio, run_sides
from dm_labs.pretrained.importing import import_model

PROMPT, TOKENS = "The Transformer is a neural network that", 100


def measure(side: str) -> dict[str, Any]:
    if side == "labs":
        task = dm_labs.load(arguments.imported, device="cpu")

        def write() -> str:
            return task.predict(PROMPT, temperature=0, max_new_tokens=TOKENS)[0]["text"]
    else:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        tokenizer: Any = AutoTokenizer.from_pretrained(arguments.name)
        model: Any = AutoModelForCausalLM.from_pretrained(arguments.name).float()

        def write() -> str:
            ids = model.generate(**tokenizer(PROMPT, return_tensors="pt"), do_sample=False, max_new_tokens=TOKENS)
            return tokenizer.decode(ids[0], skip_special_tokens=True)

    return {"text": write(), "seconds": median_seconds(write, repeats=3, warm_up=0)}


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--name", default="distilbert/distilgpt2")
    parser.add_argument("--imported", help="the same model, imported already")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if not arguments.imported:
            import_model(arguments.name, Path(folder))
            sys.argv += ["--imported", folder]
        results = run_sides("gpt2", ["labs", "transformers"], measure, arguments)
    print_ratio(f"{TOKENS} greedy tokens", results, "labs", "transformers")
    print("identical text:", results["labs"][0]["text"] == results["transformers"][0]["text"])
