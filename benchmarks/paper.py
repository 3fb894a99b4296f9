"""Project 2b on Multi30k's own three parts, beside a GRU with attention that trains for the same time."""

from __future__ import annotations

import argparse
import gzip
import math
import time
from pathlib import Path
from typing import Any

import torch

from dm_labs.reporting.bleu import bleu
from dm_projects import p2b_paper as paper
from dm_projects.p1_text import batches_by_length
from dm_projects.p1b_subwords import Subwords, learn_merges
from dm_projects.p2_translate import evaluate, teacher_forcing
from dm_projects.p2c_ablation import GRUTranslator


def pairs_of(part: str) -> list[tuple[str, str]]:
    german, english = (gzip.decompress((arguments.data / f"{part}.{side}.gz").read_bytes()) for side in ("de", "en"))
    return list(zip(german.decode().strip().split("\n"), english.decode().strip().split("\n")))


def batches_of(part: str) -> Any:
    examples = [(paper.encode(source, subwords), paper.encode(target, subwords)) for source, target in pairs_of(part)]
    return batches_by_length(examples, paper.BATCH_SIZE)


def tied_gru() -> GRUTranslator:
    """Project 2c's GRU, with one matrix in three places, as project 2b has."""
    model = GRUTranslator(len(subwords), len(subwords), paper.SIZES["d_model"])
    model.target_embed = model.source_embed
    model.generator.linear.weight = model.source_embed.embed.weight
    return model


def train(model: Any) -> float:
    """Return the seconds."""
    started = time.monotonic()
    peak_rate = paper.learning_rate(paper.WARM_UP, paper.SIZES["d_model"], paper.WARM_UP)
    paper.train_as_in_paper(model, train_batches, valid_batches, paper.EPOCHS, peak_rate)
    return time.monotonic() - started


def report(name: str, model: Any, seconds: float) -> None:
    perplexity = math.exp(evaluate(model, teacher_forcing, valid_batches)[0])
    print(f"{name}: {paper.EPOCHS} epochs in {seconds:.0f} s, validation perplexity {perplexity:.2f}")
    sources, references = map(list, zip(*pairs_of(arguments.part)))
    started = time.monotonic()
    score = bleu([paper.translate(model, subwords, source) for source in sources], references)
    seconds = time.monotonic() - started
    print(f"    beam {paper.BEAM}: BLEU {score:.1f} on {arguments.part}, in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of `download multi30k`")
    parser.add_argument("--part", default="test2016", choices=["val", "test2016"], help="choose settings by val")
    arguments = parser.parse_args()
    torch.manual_seed(0)
    started = time.monotonic()
    text = " ".join(sentence.lower() for pair in pairs_of("train") for sentence in pair)
    subwords = Subwords(learn_merges(text, paper.MERGES))
    train_batches, valid_batches = batches_of("train"), batches_of("val")
    print(f"subwords and batches: {time.monotonic() - started:.0f} s")
    transformer = paper.build_model(len(subwords), paper.SIZES)
    seconds = train(transformer)
    report("project 2b", transformer, seconds)

    paper.EPOCHS = 1  # time one epoch, to see how many fit
    paper.EPOCHS = max(1, round(seconds / train(tied_gru())))
    gru = tied_gru()
    report("the GRU", gru, train(gru))
