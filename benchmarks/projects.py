"""Run a project as it stands, on a real file, beside its baseline."""

from __future__ import annotations

import argparse
import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dm_labs
from dm_labs.reporting.bleu import bleu
from dm_projects import p1_text, p2_translate, p5_llama, p6_lora
from dm_projects.reading import read_csv, read_pairs

QUESTIONS = [p5_llama.QUESTION, "Explain attention in two sentences.", "Write a poem about rain.", "你好，你是谁？"]


def run_project(name: str, folder: Path, *arguments: object) -> Path:
    """Run the script in a folder, and return the model that it saved."""
    started = time.monotonic()
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent.parent)}
    subprocess.run([sys.executable, "-m", f"dm_projects.{name}", *map(str, arguments)], cwd=folder, env=env, check=True)
    print(f"\n{name} took {time.monotonic() - started:.0f} s")
    return next(folder.glob("runs/*.pt"))


def translate(folder: Path, pairs: Path) -> None:
    """Project 2 and three minutes of the lab, on project 1's split, both scored by sacreBLEU."""
    parts = dict(zip(("train", "valid", "test"), p1_text.split(read_pairs(str(pairs)))))
    for name, rows in parts.items():
        with open(folder / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("source", "target"), *rows])
    sources, references = map(list, zip(*parts["test"]))
    ours = p2_translate.translate(*p2_translate.load(run_project("p2_translate", folder, pairs)), sources)
    files = {"data": str(folder / "train.csv"), "valid": str(folder / "valid.csv"), "out": str(folder / "lab")}
    lab = dm_labs.train("translate", minutes=3, **files)
    print(f"project 2: BLEU {bleu(ours, references):.1f}")
    for beam in (5, 1):
        print(f"the lab, beam {beam}: BLEU {lab.score(str(folder / 'test.csv'), beam=beam)['bleu']:.1f}")


def chat(name: str) -> None:
    """Project 5's greedy replies beside those of `transformers`, both in float32."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, ours = p5_llama.load_pretrained(name)
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    theirs: Any = AutoModelForCausalLM.from_pretrained(name).float()
    for question in QUESTIONS:
        messages = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=True, return_tensors="pt"
        )
        ids = theirs.generate(**inputs, do_sample=False, max_new_tokens=p5_llama.MAX_TOKENS)
        written = ids[0, inputs["input_ids"].size(1) :]
        same = p5_llama.reply(model, ours, question) == tokenizer.decode(written, skip_special_tokens=True)
        print(f"identical: {same}, {len(written)} tokens: {question}")


def lora(folder: Path, name: str, train: Path, test: Path) -> None:
    """BLEU before and after project 6, on every tenth test question, against all of its answers."""
    from sacrebleu.metrics import BLEU

    answers: dict[str, list[str]] = {}
    for question, answer in read_csv(str(test), "a question and an answer in each row")[1:]:
        answers.setdefault(question, []).append(answer)
    questions = list(answers)[::10]
    most = max(len(answers[question]) for question in questions)
    references: Any = list(zip(*([*answers[q], *[None] * (most - len(answers[q]))] for q in questions)))
    adapter = run_project("p6_lora", folder, name, train)
    for label, (model, ours) in (("before", p5_llama.load_pretrained(name)), ("after", p6_lora.load(adapter))):
        replies = [p5_llama.reply(model, ours, question) for question in questions]
        print(f"{label}: BLEU {BLEU(lowercase=True).corpus_score(replies, references).score:.1f} on {len(replies)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", choices=["p2", "p5", "p6"])
    parser.add_argument("files", nargs="*", type=lambda path: Path(path).resolve(), help="p2: PAIRS; p6: TRAIN TEST")
    parser.add_argument("--name", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model on the hub")
    arguments = parser.parse_args()
    if len(arguments.files) != {"p2": 1, "p5": 0, "p6": 2}[arguments.project]:
        parser.error("p2 takes one file, p5 none, and p6 two")
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.project == "p2":
            translate(Path(scratch), *arguments.files)
        elif arguments.project == "p5":
            chat(arguments.name)
        else:
            lora(Path(scratch), arguments.name, *arguments.files)
