"""Project 2b: train the translator with the paper's own recipe.

    python -m dm_projects.p2b_paper [PAIRS] [--seed N] [--epochs N] [--lr RATE]

The paper's recipe has six parts. Project 2 used torch's own label smoothing and a simple warm-up.
Here we write all six ourselves:

    1. subwords          one vocabulary of project 1b's subwords, for both languages
    2. tied weights      one matrix embeds the source, embeds the target and scores the next token
    3. label smoothing   aim for 90% on the right token, and spread 10% over all the tokens
    4. warm-up           raise the learning rate at first, then lower it slowly
    5. averaging         the final weights are the mean of the last few checkpoints
    6. beam search       keep several beginnings of the translation, and choose among them at the end

The learning rate rises for WARM_UP steps, while Adam's estimates are still rough:

    rate = d_model^-0.5 * min(step^-0.5, step * WARM_UP^-1.5)

Papers report PERPLEXITY, which is exp(loss). A perplexity of 5 means that the model is as unsure as if it
chose among 5 equally likely tokens. You can compare two perplexities only if their tokens are the same.

Greedy decoding cannot take a word back. BEAM SEARCH can drop a beginning that turns out badly. Every token
lowers the log-probability, so we divide by a LENGTH PENALTY; otherwise short translations would always win.

PAIRS is project 1's format. The settings suit about 30,000 pairs. The paper's model is much larger, and post-norm.
On so little data, a small GRU with attention and this same recipe scores higher: see docs/results.md.

Paper: "Attention Is All You Need", sections 3.4, 5 and 6.1.

Try:
- Set SMOOTHING to 0. What happens to the perplexity, and to BLEU?
- Set WARM_UP to 1. How large is the first learning rate, and does the model still learn?
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any

import torch
from torch.optim.lr_scheduler import LambdaLR

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm02_encoder_element import FeedForward, MultiHeadAttention, padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model
from dm_projects.drawing import draw_curves
from dm_projects.helpers import count_parameters, parse_arguments, progress, show_epoch, trained_weights
from dm_projects.p1_text import Vocabulary, batches_by_length, pad_batch, split, tokenize, toy_pairs
from dm_projects.p1b_subwords import Subwords, learn_merges
from dm_projects.p2_translate import bleu, evaluate, teacher_forcing, train_epoch
from dm_projects.reading import read_pairs, short_pairs
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

SIZES: "dict[str, Any]" = dict(N=2, d_model=128, d_ff=256, head=4, dropout=0.0, norm_first=True)
MERGES = 3000
EPOCHS = 7  # too few to overfit, so there is no dropout; for a longer run, set it to the paper's 0.1
AVERAGED = 5  # checkpoints
CHECKPOINT_STEPS = 80  # between two checkpoints, at most
BATCH_SIZE = 64
WARM_UP = 800  # steps; the paper has 4,000, in a run of 100,000
SMOOTHING = 0.1
BEAM = 4
ALPHA = 1.0  # of the length penalty: 0 turns it off, and more favours longer translations
MAX_LENGTH = 60  # in words; longer pairs are left out


def encode(text: str, subwords: Subwords) -> "list[int]":
    """Bytes 0, 1 and 2 are control codes that no sentence has. So they can stay <pad>, <start> and <end>."""
    return [Vocabulary.START, *subwords.encode(" " + text.lower()), Vocabulary.END]


def build_model(vocab_size: int, sizes: "dict[str, Any]") -> EncoderDecoder:
    """Lesson 9's model, with one matrix [vocab_size, d_model] in three places."""
    model: Any = make_model(vocab_size, vocab_size, **sizes)
    shared = model.source_embed[0].embed.weight
    model.target_embed[0].embed.weight = shared
    model.generator.linear.weight = shared
    for module in model.modules():  # the paper has dropout only on the embeddings and on each sublayer's output
        if isinstance(module, (MultiHeadAttention, FeedForward)):
            module.dropout.p = 0.0
    return model


def smoothed_loss(log_probabilities: torch.Tensor, answers: torch.Tensor, smoothing: float) -> torch.Tensor:
    """The cross-entropy with label smoothing, from [tokens, vocab_size] and [tokens]."""
    right_token = -log_probabilities.gather(1, answers.unsqueeze(1)).mean()
    all_tokens = -log_probabilities.mean()
    return (1 - smoothing) * right_token + smoothing * all_tokens


def learning_rate(step: int, d_model: int, warm_up: int) -> float:
    """The paper's formula. Steps count from 1."""
    return d_model**-0.5 * min(step**-0.5, step * warm_up**-1.5)


def train_as_in_paper(
    model: Any, train_batches: Any, valid_batches: Any, epochs: int, peak_rate: float
) -> "list[tuple[float, ...]]":
    """Train, and leave the model with the mean of its last checkpoints' weights."""

    def share_of_peak(steps_done: int) -> float:  # d_model cancels out
        return learning_rate(steps_done + 1, 1, WARM_UP) / learning_rate(WARM_UP, 1, WARM_UP)

    def loss_function(log_probabilities: torch.Tensor, answers: torch.Tensor) -> torch.Tensor:
        return smoothed_loss(log_probabilities, answers, SMOOTHING)

    optimizer = torch.optim.Adam(model.parameters(), peak_rate, betas=(0.9, 0.98), eps=1e-9)
    schedule = LambdaLR(optimizer, share_of_peak)
    history: "list[tuple[float, ...]]" = []
    checkpoints: "list[dict[str, torch.Tensor]]" = []
    try:
        for epoch in range(1, epochs + 1):
            batches = list(train_batches)  # in a new order
            train_loss = 0.0
            train_accuracy = 0.0
            for start in progress(range(0, len(batches), CHECKPOINT_STEPS), f"epoch {epoch}"):
                part = batches[start : start + CHECKPOINT_STEPS]
                loss, accuracy = train_epoch(model, teacher_forcing, part, loss_function, optimizer, schedule)
                train_loss += loss * len(part) / len(batches)
                train_accuracy += accuracy * len(part) / len(batches)
                checkpoints.append(trained_weights(model))
                checkpoints = checkpoints[-AVERAGED:]
            valid_loss, valid_accuracy = evaluate(model, teacher_forcing, valid_batches)
            history.append((train_loss, train_accuracy, valid_loss, valid_accuracy))
            show_epoch(history)
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    if not history:
        sys.exit("there is no finished epoch to keep")
    means = {name: sum(weights[name] for weights in checkpoints) / len(checkpoints) for name in checkpoints[0]}
    model.load_state_dict(means, strict=False)
    return history


@torch.no_grad()
def beam_search(model: EncoderDecoder, source: torch.Tensor, beam: int, max_length: int, alpha: float) -> "list[int]":
    """The best translation found for one source [1, length]: up to `max_length` ids, with <end> if it ended."""
    model.eval()
    source_mask = padding_mask(source)
    encoder_output = model.encode(source, source_mask)
    written = torch.tensor([[Vocabulary.START]], device=source.device)  # [beginnings, length]
    totals = torch.zeros(1, device=source.device)  # each beginning's log-probability
    finished: "list[tuple[float, list[int]]]" = []
    for length in range(1, max_length + 1):
        memory = encoder_output.expand(len(written), -1, -1)
        decoded = model.decode(written, memory, source_mask, subsequent_mask(length, device=source.device))
        candidates = totals.unsqueeze(1) + model.generator(decoded[:, -1])  # [beginnings, vocab_size]

        # Keep the best candidates of all the beginnings together. A finished translation uses up one place.
        totals, places = candidates.flatten().topk(min(beam - len(finished), candidates.numel()))
        rows = torch.div(places, candidates.size(1), rounding_mode="floor")
        tokens = places % candidates.size(1)
        written = torch.cat([written[rows], tokens.unsqueeze(1)], dim=1)

        ended = (tokens == Vocabulary.END) | (length == max_length)
        penalty = ((5 + length) / 6) ** alpha
        finished += zip((totals[ended] / penalty).tolist(), written[ended, 1:].tolist())
        written = written[~ended]
        totals = totals[~ended]
        if len(written) == 0:
            break
    return max(finished)[1]


def translate(model: EncoderDecoder, subwords: Subwords, text: str, beam: int = BEAM) -> str:
    """A beam of 1 is greedy decoding."""
    source = torch.tensor([encode(text, subwords)], device=next(model.parameters()).device)
    ids = beam_search(model, source, beam, 2 * source.size(1) + 10, ALPHA)
    return subwords.decode([token for token in ids if token > Vocabulary.END]).strip()


def score_pairs(model: EncoderDecoder, subwords: Subwords, *pairs: Any) -> tuple:
    """From texts to scores. A few are saved as the model's fingerprint, so `load` notices if the code has changed."""
    ids = [(encode(source, subwords), encode(target, subwords)) for source, target in pairs]
    return teacher_forcing(model, *pad_batch(ids))


def load(path: "str | Path") -> "tuple[EncoderDecoder, Subwords]":
    """For another day: build the model again from a saved file."""
    with open_saved(path) as saved:
        subwords = Subwords(saved["merges"])
        model = build_model(len(subwords), saved["sizes"])
        model.load_state_dict(saved["weights"])
        check_fingerprint(score_pairs, model, subwords, saved=saved)
    return model.eval(), subwords


if __name__ == "__main__":
    paper_rate = learning_rate(WARM_UP, SIZES["d_model"], WARM_UP)  # the formula's highest value
    parser = argparse.ArgumentParser(description="Train a translator with the paper's recipe.")
    parser.add_argument(
        "path", nargs="?", default="", metavar="PAIRS", help="a sentence, a tab and its translation a line"
    )
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="passes over the training set")
    parser.add_argument("--lr", type=float, default=paper_rate, help="the highest learning rate")
    args = parse_arguments(parser)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    pairs = read_pairs(args.path) if args.path else toy_pairs()
    train_pairs, valid_pairs, test_pairs = split(short_pairs(pairs, tokenize, MAX_LENGTH))
    subwords = Subwords(learn_merges(" ".join(text.lower() for pair in train_pairs for text in pair), MERGES))
    model = build_model(len(subwords), SIZES).to(device)
    show("training, validation, test pairs", [len(train_pairs), len(valid_pairs), len(test_pairs)])
    show("subwords", len(subwords))
    show("parameters", f"{count_parameters(model):,} on {device}")
    show("  saved by tying", f"{2 * len(subwords) * SIZES['d_model']:,}")
    for step in (1, WARM_UP, 4 * WARM_UP):
        rate = learning_rate(step, SIZES["d_model"], WARM_UP) * args.lr / paper_rate
        show(f"learning rate at step {step}", f"{rate:.6f}")

    # Train, and save. This is the slow part.
    batch_size = min(BATCH_SIZE, 1 + len(train_pairs) // 100)  # a small file needs enough steps too
    train_batches = batches_by_length([(encode(a, subwords), encode(b, subwords)) for a, b in train_pairs], batch_size)
    valid_batches = batches_by_length([(encode(a, subwords), encode(b, subwords)) for a, b in valid_pairs], BATCH_SIZE)
    history = train_as_in_paper(model, train_batches, valid_batches, args.epochs, args.lr)
    run = name_run("p2b", args.path)
    record = fingerprint(score_pairs, model, subwords, examples=train_pairs[:32])
    save(run, sizes=SIZES, merges=subwords.merges, weights=model.state_dict(), fingerprint=record)
    show("validation perplexity, last epoch", f"{math.exp(history[-1][2]):.2f}")
    show("  with averaged weights", f"{math.exp(evaluate(model, teacher_forcing, valid_batches)[0]):.2f}")

    print("\nOn up to 1,000 test sentences:")
    tested = test_pairs[:1000]
    for beam in (1, BEAM):
        outputs = [translate(model, subwords, source, beam) for source, _ in progress(tested, "translating")]
        score = bleu([tokenize(output) for output in outputs], [tokenize(target) for _, target in tested])
        show(f"BLEU with a beam of {beam}", f"{score:.1f}")
    for (source, target), output in list(zip(tested, outputs))[:: 1 + len(outputs) // 3]:
        print(f"\nsource     {source}\nreference  {target}\nmodel      {output}")
    draw_curves(history, f"{run}_curves.png")
