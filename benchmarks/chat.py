"""Greedy tokens a second from an imported chat model, beside `generate` of `transformers` and CTranslate2."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path
from typing import Any, Callable

import torch

import dm_labs
from benchmarks.harness import make_parser, median_seconds, print_ratio, run_sides
from dm_labs.pretrained.importing import import_model
from dm_labs.system.hardware import tune_process

QUESTION, TOKENS = "Write a long story about a lighthouse keeper who finds a map.", 100
SIDES = ["labs float32", "transformers float32", "ctranslate2 float32", "labs int8", "ctranslate2 int8"]


def writer(name: str, precision: str) -> Callable[[], str]:
    """Each side goes from the question's text to the reply's."""
    if name == "labs":
        task = dm_labs.load(Path(arguments.folder, "labs"), device="cpu")
        return lambda: task.predict(QUESTION, max_new_tokens=TOKENS, precision=precision)[0]["text"]
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer: Any = AutoTokenizer.from_pretrained(arguments.name)
    if name == "transformers":
        model: Any = AutoModelForCausalLM.from_pretrained(arguments.name).float()
    else:
        import ctranslate2

        folder = str(Path(arguments.folder, "ctranslate2"))
        model = ctranslate2.Generator(folder, compute_type=precision, intra_threads=torch.get_num_threads())

    def write() -> str:
        ids = tokenizer.apply_chat_template([{"role": "user", "content": QUESTION}], add_generation_prompt=True)
        ids = ids["input_ids"]
        if name == "transformers":
            written = model.generate(torch.tensor([ids]), do_sample=False, min_new_tokens=TOKENS, max_new_tokens=TOKENS)
            reply = written[0, len(ids) :]
        else:
            prompt, lengths = tokenizer.convert_ids_to_tokens(ids), {"min_length": TOKENS, "max_length": TOKENS}
            reply = model.generate_batch([prompt], include_prompt_in_result=False, **lengths)[0].sequences_ids[0]
        return tokenizer.decode(reply, skip_special_tokens=True)

    return write


def measure(side: str) -> dict[str, Any]:
    tune_process()
    write = writer(*side.split())
    return {"text": write(), "seconds": median_seconds(write, repeats=arguments.repeats, warm_up=0)}


def prepare(folder: str) -> None:
    from ctranslate2.converters import TransformersConverter

    import_model(arguments.name, Path(folder, "labs"))
    TransformersConverter(arguments.name).convert(str(Path(folder, "ctranslate2")), quantization="float32")


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--folder", help="holds the model in `labs` and `ctranslate2` (default: converted anew)")
    parser.add_argument("--repeats", type=int, default=1, help="timed replies in each round, after one that is not")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        if not arguments.folder:
            prepare(temporary)
            sys.argv += ["--folder", temporary]
        results = run_sides("chat", SIDES, measure, arguments)
        task: Any = dm_labs.load(Path(arguments.folder or temporary, "labs"), device="cpu")
    for ours, theirs in [(0, 1), (0, 2), (3, 4)]:
        print_ratio(f"{TOKENS} greedy tokens", results, SIDES[ours], SIDES[theirs])
    for side, (result, *_) in results.items():
        same = result["text"] == results[SIDES[1]][0]["text"]
        print(f"{side:<22}{len(task.tokens.encode(result['text']))} tokens; the text of transformers: {same}")
