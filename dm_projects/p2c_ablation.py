"""Project 2c: an ablation. Change one part of the translator at a time, and measure what that part is worth.

    python -m dm_projects.p2c_ablation [PAIRS] [--variants NAME ...] [--seeds N] [--seed N] [--epochs N] [--lr RATE]

An ABLATION trains a BASELINE, and several VARIANTS that each differ from it in one thing. Everything else stays
the same: the split, the batches, the number of epochs and the learning rate.

Each variant is a short function that builds a model. To add yours, copy one, and put its name in VARIANTS.

Before the Transformer, translators were recurrent networks with attention. A GRU reads one token after another,
so it needs no positions. It is a different model and not one change, so compare its number of parameters too.

One run proves little: another SEED gives other first weights, another order of batches, and another score. So we train
each variant with several seeds, and report the mean and the STANDARD DEVIATION. Welch's T-TEST then compares the
difference of two means with their noise:

    t = (mean_a - mean_b) / sqrt(variance_a / seeds + variance_b / seeds)

The P-VALUE is the chance of a t so far from 0, if the two variants were equally good. The usual limit is 0.05. But the
more variants we try, the likelier a lucky one is, so we divide 0.05 by the number of comparisons (BONFERRONI's rule).
Above that limit, the difference is within the noise. The two may still differ: more seeds could tell them apart.

An ablation helps you to choose a model, so its scores are from the validation set, as in the paper's table 3.

PAIRS is project 1's format. With no file we make up pairs in which only the word order says who sees whom.
On a real file, start with a few variants: `--variants baseline no_positions one_head gru`.

Papers: "Attention Is All You Need", section 6.2; "Self-Attention with Relative Position Representations" (Shaw et
al., 2018); "Effective Approaches to Attention-based Neural Machine Translation" (Luong et al., 2015).

Try:
- In `no_positions`, keep the target's positions. Then keep only the source's. Which side needs them more?
- Run with `--variants baseline no_norm --lr 0.03`. Is the norm worth more at a high learning rate?
"""

import argparse
import math
import random
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any, Callable

import torch
import torch.nn as nn

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import Embedding, new_figure, show
from dm02_encoder_element import MultiHeadAttention, attention
from dm03_encoder_sublayer import SublayerConnection
from dm08_output import Generator
from dm09_transformer import make_model
from dm_projects.drawing import save_new_figure
from dm_projects.helpers import count_parameters, p_value, parse_arguments, progress
from dm_projects.p1_text import Vocabulary, batches_by_length, split, tokenize
from dm_projects.p2_translate import (
    bleu_of_texts,
    encode,
    evaluate,
    make_optimizer,
    teacher_forcing,
    train_epoch,
    translate,
)
from dm_projects.reading import read_pairs, short_pairs
from dm_projects.saving import name_run, save_table

SIZES: "dict[str, Any]" = dict(N=2, d_model=64, d_ff=128, head=4, dropout=0.0, norm_first=True)
SEEDS = 3
EPOCHS = 8  # too few to overfit much, so there is no dropout
STEPS = 150  # an epoch is this many batches, taken at random (or fewer, for a small file)
BATCH_SIZE = 64
LEARNING_RATE = 5e-3
MIN_COUNT = 2  # a rarer token becomes <unk>
MAX_LENGTH = 60  # in tokens; longer pairs are left out
TRANSLATED = 1000  # BLEU is measured on this many validation pairs, at most


def baseline(source_size: int, target_size: int) -> Any:
    """Lesson 9's model, unchanged."""
    return make_model(source_size, target_size, **SIZES)


def no_positions(source_size: int, target_size: int) -> Any:
    """Add zeros in place of the sines and cosines."""
    model = baseline(source_size, target_size)
    model.source_embed[1].pe.zero_()
    model.target_embed[1].pe.zero_()
    return model


def learned_positions(source_size: int, target_size: int) -> Any:
    """Train a vector for each position."""
    model = baseline(source_size, target_size)
    longest = 3 * MAX_LENGTH + 20  # greedy decoding may write this many tokens
    for embed in (model.source_embed, model.target_embed):
        embed[1].pe = nn.Parameter(torch.randn(1, longest, SIZES["d_model"]) * 0.3)
    return model


class RelativeAttention(MultiHeadAttention):
    """Self-attention that adds a trained vector to each key. It depends on how far the key is from the query."""

    def __init__(self, embed_dim: int, head: int, dropout_p: float = 0.1, farthest: int = 8) -> None:
        super().__init__(embed_dim, head, dropout_p)
        self.farthest = farthest  # keys that are farther away share this distance's vector
        self.distances = nn.Embedding(2 * farthest + 1, self.d_k)

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: "torch.Tensor | None" = None
    ) -> torch.Tensor:
        query = self.split_heads(self.q_proj(query))  # [batch, head, length, d_k]
        key = self.split_heads(self.k_proj(key))
        value = self.split_heads(self.v_proj(value))
        positions = torch.arange(query.size(2), device=query.device)
        distance = (positions - positions.unsqueeze(1)).clamp(-self.farthest, self.farthest)  # [queries, keys]
        vectors = self.distances(distance + self.farthest)  # [queries, keys, d_k]
        scores = query @ key.transpose(-2, -1) + torch.einsum("bhqd,qkd->bhqk", query, vectors)
        scores = scores / math.sqrt(self.d_k)  # [batch, head, queries, keys]
        if mask is not None:
            mask = self.align_mask(mask, len(query), query.size(2), key.size(2))
            scores = scores.masked_fill(mask == 0, torch.finfo(scores.dtype).min)
        weights = scores.softmax(dim=-1)
        self.attn = weights.detach()
        return self.out_proj(self.merge_heads(self.dropout(weights) @ value))


def relative_positions(source_size: int, target_size: int) -> Any:
    """Add nothing to the words. Tell self-attention the distances instead."""
    model = no_positions(source_size, target_size)
    for layer in [*model.encoder.layers, *model.decoder.layers]:
        relative = RelativeAttention(SIZES["d_model"], SIZES["head"], SIZES["dropout"])
        relative.load_state_dict(layer.self_attn.state_dict(), strict=False)  # keep the baseline's first weights
        layer.self_attn = relative
    return model


class NoResidual(SublayerConnection):
    """Lesson 3's connection, without its `x +`."""

    def forward(self, x: torch.Tensor, sublayer: "Callable") -> torch.Tensor:
        if self.norm_first:
            return self.dropout(sublayer(self.norm(x)))
        return self.norm(self.dropout(sublayer(x)))


def no_residuals(source_size: int, target_size: int) -> Any:
    """Each sublayer replaces its input."""
    model = baseline(source_size, target_size)
    for layer in [*model.encoder.layers, *model.decoder.layers]:
        for number in range(len(layer.sublayer)):
            layer.sublayer[number] = NoResidual(SIZES["d_model"], SIZES["dropout"], norm_first=SIZES["norm_first"])
    return model


def no_norm(source_size: int, target_size: int) -> Any:
    """Replace every LayerNorm with a layer that does nothing."""
    model = baseline(source_size, target_size)
    for module in list(model.modules()):
        if hasattr(module, "norm"):
            module.norm = nn.Identity()
    return model


def one_head(source_size: int, target_size: int) -> Any:
    """One wide head has as many parameters as several narrow ones."""
    return make_model(source_size, target_size, **{**SIZES, "head": 1})


class GRUTranslator(nn.Module):
    """A GRU encoder and a GRU decoder with attention. Its methods are lesson 9's, so project 2's code can use it."""

    def __init__(self, source_size: int, target_size: int, d_model: int, dropout: float = 0.1) -> None:
        super().__init__()
        self.source_embed = Embedding(source_size, d_model)
        self.target_embed = Embedding(target_size, d_model)
        self.encoder = nn.GRU(d_model, d_model, batch_first=True, bidirectional=True)
        self.decoder = nn.GRU(d_model, 2 * d_model, batch_first=True)
        self.query = nn.Linear(2 * d_model, 2 * d_model)
        self.combine = nn.Linear(4 * d_model, d_model)
        self.norm = nn.LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)
        self.generator = Generator(d_model, target_size)

    def encode(self, source: torch.Tensor, source_mask: torch.Tensor) -> torch.Tensor:
        x = self.dropout(self.source_embed(source))
        lengths = source_mask.sum(dim=-1).flatten().cpu()
        # A GRU takes no mask. Packing keeps its backward direction from reading the padding.
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        states, _ = self.encoder(packed)
        memory, _ = nn.utils.rnn.pad_packed_sequence(states, batch_first=True, total_length=source.size(1))
        return memory  # [batch, source length, 2 * d_model], with zeros at the padding

    def decode(
        self, target: torch.Tensor, memory: torch.Tensor, source_mask: torch.Tensor, target_mask: torch.Tensor
    ) -> torch.Tensor:
        first_state = memory.sum(dim=1) / source_mask.sum(dim=-1)  # the source's mean: [batch, 2 * d_model]
        x = self.dropout(self.target_embed(target))
        states, _ = self.decoder(x, first_state.unsqueeze(0))  # it cannot see the future, so it needs no target mask
        context, _ = attention(self.query(states), memory, memory, source_mask)
        both = torch.cat([states, context], dim=-1)  # [batch, target length, 4 * d_model]
        return self.norm(self.combine(self.dropout(both)))


def gru(source_size: int, target_size: int) -> Any:
    return GRUTranslator(source_size, target_size, SIZES["d_model"], SIZES["dropout"])


VARIANTS = [baseline, no_positions, learned_positions, relative_positions, no_residuals, no_norm, one_head, gru]


def toy_pairs() -> "list[tuple[str, str]]":
    """English and French. The same words in another order have another translation."""
    rng = random.Random(0)
    nouns = [("cat", "chat"), ("dog", "chien"), ("wolf", "loup"), ("duck", "canard"), ("rabbit", "lapin")]
    adjectives = [("black", "noir"), ("white", "blanc"), ("red", "rouge"), ("shy", "timide")]
    verbs = [("sees", "voit"), ("follows", "suit"), ("likes", "aime"), ("likes", "adore")]  # no model can be sure
    pairs = []
    for _ in range(400):
        who, whom = rng.sample(nouns, 2)
        first, second = rng.sample(adjectives, 2)
        verb = rng.choice(verbs)
        english = f"The {first[0]} {who[0]} {verb[0]} the {second[0]} {whom[0]}."
        french = f"Le {who[1]} {first[1]} {verb[1]} le {whom[1]} {second[1]}."
        pairs.append((english, french))
    return pairs


def train_variant(
    model: nn.Module, train_batches: Any, valid_batches: Any, epochs: int, learning_rate: float
) -> "list[float]":
    """Train, and return the validation loss after each epoch. Every variant is scored after its last epoch."""
    steps = min(STEPS, len(train_batches))
    optimizer, schedule = make_optimizer(model, learning_rate, epochs * steps)
    curve = []
    for epoch in range(1, epochs + 1):
        batches = progress(list(train_batches)[:steps], f"epoch {epoch} of {epochs}")
        train_epoch(model, teacher_forcing, batches, nn.CrossEntropyLoss(), optimizer, schedule)
        loss, _ = evaluate(model, teacher_forcing, valid_batches)
        curve.append(loss)
    return curve


def variance(scores: "list[float]") -> float:
    """The square of the standard deviation. It divides by n - 1, because the mean comes from these same scores."""
    centre = mean(scores)
    return sum((score - centre) * (score - centre) for score in scores) / (len(scores) - 1)


def t_test(a: "list[float]", b: "list[float]") -> float:
    """The p-value of Welch's t-test, from two or more scores of each variant."""
    noise_a = variance(a) / len(a)  # the variance of a's mean
    noise_b = variance(b) / len(b)
    noise = noise_a + noise_b
    if noise == 0:
        return 1.0 if mean(a) == mean(b) else 0.0
    t = (mean(a) - mean(b)) / math.sqrt(noise)
    # Few seeds give few DEGREES OF FREEDOM. The noise itself is then uncertain, and t must be larger to count.
    freedom = 1 / ((noise_a / noise) ** 2 / (len(a) - 1) + (noise_b / noise) ** 2 / (len(b) - 1))
    return p_value(t, freedom)


def verdict(scores: "list[float]", reference: "list[float]", lower_is_better: bool, limit: float) -> str:
    """How a variant's scores compare with those of the first variant."""
    if not all(math.isfinite(score) for score in scores + reference):
        return "a run diverged"
    if min(len(scores), len(reference)) < 2:
        return "needs 2 seeds"
    p = t_test(scores, reference)
    evidence = "p<0.001" if p < 0.001 else f"p={p:.3f}"
    if p > limit:
        return f"within the noise ({evidence})"
    is_lower = mean(scores) < mean(reference)
    return f"{'better' if is_lower == lower_is_better else 'worse'} ({evidence})"


def scores_of(runs: "list[dict[str, Any]]", name: str, column: str) -> "list[float]":
    """One variant's number in that column, for each seed."""
    return [run[column] for run in runs if run["variant"] == name]


def show_table(runs: "list[dict[str, Any]]", names: "list[str]") -> None:
    """Each variant's mean and standard deviation, and how it compares with the first variant."""
    limit = 0.05 / max(1, len(names) - 1)
    print(f"\nMean +/- standard deviation of the seeds, on the validation set, compared with {names[0]}:")
    print(f"{'variant':<20}{'loss':>7}{'':39}{'BLEU':>7}")
    for name in names:
        line = f"{name:<20}"
        for column, digits in (("loss", 3), ("BLEU", 1)):
            scores = scores_of(runs, name, column)
            deviation = f"+/- {math.sqrt(variance(scores)):.{digits}f}" if len(scores) > 1 else ""
            reference = scores_of(runs, names[0], column)
            lower_is_better = column == "loss"
            comparison = "" if name == names[0] else verdict(scores, reference, lower_is_better, limit)
            line += f"{mean(scores):>7.{digits}f} {deviation:<9}  {comparison:<27}"
        print(line.rstrip())
    print(f"A difference counts if p < {limit:.4f}. This noise is the seeds' alone: another split has other scores.")


def draw_variants(runs: "list[dict[str, Any]]", names: "list[str]", epochs: int, file_name: str) -> None:
    """Draw every run's curve as a thin line, and each variant's mean as a thick one."""
    figure = new_figure(8, 4.5)
    axes = figure.subplots()
    x = range(1, epochs + 1)
    for number, name in enumerate(names):
        curves = [scores_of(runs, name, f"loss after epoch {epoch}") for epoch in x]  # [epochs, seeds]
        axes.plot(x, curves, ".-", color=f"C{number}", linewidth=0.7, alpha=0.4)
        axes.plot(x, [mean(losses) for losses in curves], "o-", color=f"C{number}", label=name)
    axes.set(title="Each seed (thin), and their mean (thick)", xlabel="epoch", ylabel="validation loss")
    axes.set(xticks=x[:: 1 + epochs // 15])
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    save_new_figure(figure, file_name)


if __name__ == "__main__":
    builders = {variant.__name__: variant for variant in VARIANTS}
    parser = argparse.ArgumentParser(description="Train variants of a translator, and compare each with the first.")
    parser.add_argument(
        "path", nargs="?", default="", metavar="PAIRS", help="a sentence, a tab and its translation a line"
    )
    parser.add_argument("--variants", nargs="+", choices=builders, metavar="NAME", help="%(choices)s (default: all)")
    parser.add_argument("--seeds", type=int, default=SEEDS, help="runs of each variant")
    parser.add_argument("--seed", type=int, default=0, help="the first run's seed")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="each is up to STEPS batches")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    names = list(dict.fromkeys(args.variants or builders))  # each once
    device = "cuda" if torch.cuda.is_available() else "cpu"

    pairs = read_pairs(args.path) if args.path else toy_pairs()
    train_pairs, valid_pairs, _ = split(short_pairs(pairs, tokenize, MAX_LENGTH))
    source_vocab = Vocabulary([tokenize(source) for source, _ in train_pairs], MIN_COUNT)
    target_vocab = Vocabulary([tokenize(target) for _, target in train_pairs], MIN_COUNT)
    train_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in train_pairs]
    valid_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in valid_pairs]
    batch_size = min(BATCH_SIZE, 1 + len(train_pairs) // 12)  # a small file needs enough steps too
    train_batches = batches_by_length(train_ids, batch_size)
    valid_batches = batches_by_length(valid_ids, BATCH_SIZE)
    translated = sorted(valid_pairs[:TRANSLATED], key=lambda pair: len(pair[0]))  # sorted, so there is less padding
    sources = [source for source, _ in translated]
    references = [target for _, target in translated]
    show("training and validation pairs", [len(train_pairs), len(valid_pairs)])
    show("source and target vocabulary", [len(source_vocab), len(target_vocab)])

    # Train each variant with each seed. This is the slow part.
    print(f"\n{'variant':<20}{'seed':>5}{'parameters':>12}{'loss':>8}{'BLEU':>7}")
    run_name = name_run("p2c", args.path)
    runs: "list[dict[str, Any]]" = []
    try:
        for seed in range(args.seed, args.seed + args.seeds):
            for name in names:
                started = time.perf_counter()
                torch.manual_seed(seed)
                model = builders[name](len(source_vocab), len(target_vocab)).to(device)
                curve = train_variant(model, train_batches, valid_batches, args.epochs, args.lr)
                outputs = translate(model, source_vocab, target_vocab, sources)
                score = bleu_of_texts(outputs, references)
                if not math.isfinite(curve[-1]):  # the model diverged, and its translations mean nothing
                    score = math.nan
                run = dict(variant=name, seed=seed, parameters=count_parameters(model), loss=curve[-1], BLEU=score)
                run["seconds"] = round(time.perf_counter() - started, 1)
                for epoch, loss in enumerate(curve, start=1):
                    run[f"loss after epoch {epoch}"] = loss
                runs.append(run)
                print(f"{name:<20}{seed:>5}{run['parameters']:>12,}{curve[-1]:>8.3f}{score:>7.1f}", flush=True)
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    finally:  # even if a new variant has a bug, keep the runs that finished
        if runs:
            save_table(run_name, runs)

    finished = [name for name in names if scores_of(runs, name, "loss")]
    if not finished:
        sys.exit("there is no finished run to report")
    show_table(runs, finished)
    draw_variants(runs, finished, args.epochs, f"{run_name}_curves.png")
