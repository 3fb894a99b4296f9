"""Project 3: classify reviews with lesson 5's encoder.

    python -m dm_projects.p3_sentiment [CSV] [--seed N] [--epochs N] [--lr RATE]

A classifier writes nothing, so it needs no decoder. The encoder gives one vector for each token.
POOLING averages them into one vector for the text, and a linear HEAD scores each label.

Accuracy alone can mislead: if 2 reviews in 3 are bad, always predicting "bad" scores 67%. So we show
that MAJORITY BASELINE, and for each label:

    precision = right / times that the model chose the label
    recall    = right / times that it was the true label
    F1        = 2 * precision * recall / (precision + recall)

CSV is a UTF-8 file of two columns, in either order. Its first line names them, and one is `label`.
There may be any number of labels. The labs read other formats.

    label,review
    1,"Hot, fresh and quick."

Try:
- Replace `self.pooling(x, mask)` with `x.mean(dim=1)`. Does padding still change nothing?
- Remove `PositionEncoding` from the model. Which of the made-up reviews can it no longer get right?
"""

import argparse
import math
import random
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import Embedding, PositionEncoding, show
from dm02_encoder_element import FeedForward, MultiHeadAttention, padding_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm_projects.drawing import draw_curves, draw_grid
from dm_projects.helpers import count_parameters, parse_arguments
from dm_projects.p1_text import Vocabulary, make_loader, pad_batch, split, tokenize
from dm_projects.p2_translate import train
from dm_projects.reading import read_reviews
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

SIZES: "dict[str, Any]" = dict(N=2, d_model=64, d_ff=128, head=4, dropout=0.1, max_length=80)
EPOCHS = 6
BATCH_SIZE = 32
LEARNING_RATE = 1e-3
MIN_COUNT = 2  # a rarer token becomes <unk>


class MeanPooling(nn.Module):
    """Average the real tokens' vectors. Padding has vectors too, and they must not count."""

    def forward(self, x: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        total = (x * mask.transpose(1, 2)).sum(dim=1)  # [batch, length, d_model] -> [batch, d_model]
        return total / mask.sum(dim=-1)  # the mask is [batch, 1, length]


class Classifier(nn.Module):
    """Embed, encode, pool, and score each label."""

    def __init__(
        self, vocab_size: int, labels: int, N: int, d_model: int, d_ff: int, head: int, dropout: float, max_length: int
    ) -> None:
        super().__init__()
        self_attn = MultiHeadAttention(d_model, head, dropout)
        feed_forward = FeedForward(d_model, d_ff, dropout)
        self.max_length = max_length  # in tokens; a longer one is slower, but reads more of a long text
        self.embed = nn.Sequential(Embedding(vocab_size, d_model), PositionEncoding(d_model, dropout))
        self.encoder = Encoder(EncoderLayer(d_model, self_attn, feed_forward, dropout, norm_first=True), N)
        for module in self.encoder.modules():  # cloned layers start with equal numbers: draw new ones
            if isinstance(module, nn.Linear):
                module.reset_parameters()
        self.pooling = MeanPooling()
        self.linear = nn.Linear(d_model, labels)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        ids = ids[:, : self.max_length]
        mask = padding_mask(ids)
        x = self.encoder(self.embed(ids), mask)  # [batch, length, d_model]
        return self.linear(self.pooling(x, mask))  # [batch, labels]


def build_model(vocab_size: int, labels: int, sizes: "dict[str, Any]") -> Classifier:
    """Training and `load` both call this, so they get the same model."""
    return Classifier(vocab_size, labels, **sizes)


def encode(text: str, vocab: Vocabulary) -> "list[int]":
    return [vocab.START, *vocab.encode(tokenize(text))]  # with <start>, an empty text has a token


def classify(model: Classifier, ids: torch.Tensor, labels: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """What `train` needs from a batch: the model's scores, and the right labels."""
    return model(ids), labels.flatten()  # [batch, labels], [batch]


@torch.no_grad()
def predict(model: Classifier, vocab: Vocabulary, labels: "list[str]", texts: "list[str]") -> "list[tuple[str, float]]":
    """For each text, the likeliest label and its probability."""
    texts = [texts] if isinstance(texts, str) else texts
    device = next(model.eval().parameters()).device
    predictions = []
    for (ids,) in make_loader([(encode(text, vocab),) for text in texts], BATCH_SIZE):
        probabilities, choices = model(ids.to(device)).softmax(dim=-1).max(dim=-1)
        predictions += [(labels[choice], p) for choice, p in zip(choices.tolist(), probabilities.tolist())]
    return predictions


def confusion_matrix(truths: "list[str]", choices: "list[str]", labels: "list[str]") -> torch.Tensor:
    """Cell [i, j] counts the texts of label i for which the model chose label j."""
    matrix = torch.zeros(len(labels), len(labels), dtype=torch.long)
    for truth, choice in zip(truths, choices):
        matrix[labels.index(truth), labels.index(choice)] += 1
    return matrix


def precision_recall_f1(matrix: torch.Tensor) -> torch.Tensor:
    """A confusion matrix -> [labels, 3]. By custom, 0 / 0 counts as 0."""
    right = matrix.diag()
    precision = right / matrix.sum(dim=0)
    recall = right / matrix.sum(dim=1)
    f1 = 2 * precision * recall / (precision + recall)
    return torch.stack([precision, recall, f1], dim=1).nan_to_num(0.0)


def score_texts(model: Classifier, vocab: Vocabulary, *texts: str) -> tuple:
    """From texts to scores. A few are saved as the model's fingerprint, so `load` notices if the code has changed."""
    return classify(model, *pad_batch([(encode(text, vocab), [0]) for text in texts]))


def load(path: "str | Path") -> "tuple[Classifier, Vocabulary, list[str]]":
    """For another day: build the model again from a saved file."""
    with open_saved(path) as saved:
        vocab = Vocabulary([saved["tokens"]])
        labels = saved["labels"]
        model = build_model(len(vocab), len(labels), saved["sizes"])
        model.load_state_dict(saved["weights"])
        check_fingerprint(score_texts, model, vocab, saved=saved)
    return model.eval(), vocab, labels


def toy_reviews() -> "list[tuple[str, str]]":
    """What follows "but" decides, and "not" turns a word round. One label in 30 is wrong, as in real data."""
    rng = random.Random(0)
    reviews = []
    things = ["soup", "rice", "tea", "fish", "bread", "salad"]
    words = {"good": ["good", "tasty", "fresh", "lovely"], "bad": ["bad", "cold", "stale", "awful"]}
    other = {"good": "bad", "bad": "good"}

    def opinion(label: str) -> str:
        word = rng.choice(words[label]) if rng.random() < 0.7 else "not " + rng.choice(words[other[label]])
        return f"the {rng.choice(things)} was {word}"

    for _ in range(4000):
        label = rng.choice(["good", "bad", "bad"])
        opening = rng.choice(["", f"{opinion(label)} and ", f"{opinion(other[label])} but "])
        reviews.append((f"{opening}{opinion(label)}.", label if rng.random() > 1 / 30 else other[label]))
    return reviews


def draw_attention(model: Any, vocab: Vocabulary, labels: "list[str]", text: str, name: str) -> None:
    """Draw the weight that each token receives, averaged over the queries. It is a hint, not an explanation."""
    tokens = tokenize(text)[: min(30, model.max_length - 1)]
    ((label, probability),) = predict(model, vocab, labels, [" ".join(tokens)])
    weights = torch.cat([layer.self_attn.attn[0].mean(dim=1) for layer in model.encoder.layers])  # [N * head, keys]
    layers = enumerate(model.encoder.layers, start=1)
    rows = [f"layer {n}, head {h + 1}" for n, layer in layers for h in range(layer.self_attn.head)]
    print(
        f"\nThe next figure shows a test text's first {len(tokens)} tokens, classified as {label} ({probability:.0%})."
    )
    draw_grid(weights, rows, ["<start>", *tokens], name, title="Where the model looks")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a classifier of texts.")
    parser.add_argument("path", nargs="?", default="", metavar="CSV", help="a file with the columns label and review")
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="passes over the training set")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    reviews = read_reviews(args.path) if args.path else toy_reviews()
    train_set, valid_set, test_set = split(reviews)
    vocab = Vocabulary([tokenize(text) for text, _ in train_set], MIN_COUNT)
    labels = sorted({label for _, label in reviews})
    model = build_model(len(vocab), len(labels), SIZES).to(device)
    show("training, validation, test texts", [len(train_set), len(valid_set), len(test_set)])
    show("repeated rows left out", len(reviews) - len(set(reviews)))
    show("texts cut off at max_length", sum(len(encode(text, vocab)) > model.max_length for text, _ in reviews))
    counts = Counter(label for _, label in train_set)
    show("vocabulary", len(vocab))
    show("training texts of each label", dict(counts))
    show("parameters", f"{count_parameters(model):,} on {device}")

    # Train, and save. This is the slow part.
    train_ids = [(encode(text, vocab), [labels.index(label)]) for text, label in train_set]
    valid_ids = [(encode(text, vocab), [labels.index(label)]) for text, label in valid_set]
    train_batches = make_loader(train_ids, BATCH_SIZE, shuffle=True)
    valid_batches = make_loader(valid_ids, BATCH_SIZE)
    history = train(model, classify, train_batches, valid_batches, args.epochs, args.lr)
    run = name_run("p3", args.path)
    record = fingerprint(score_texts, model, vocab, examples=[text for text, _ in train_set[:32]])
    save(run, sizes=SIZES, tokens=vocab.tokens, labels=labels, weights=model.state_dict(), fingerprint=record)

    print("\nOn the test set:")
    texts = [text for text, _ in test_set]
    truths = [label for _, label in test_set]
    predictions = predict(model, vocab, labels, texts)
    matrix = confusion_matrix(truths, [label for label, _ in predictions], labels)
    majority = max(labels, key=truths.count)
    show("majority baseline", f"{truths.count(majority) / len(truths):.1%}, by always predicting {majority}")
    accuracy = matrix.diag().sum().item() / len(texts)
    error = math.sqrt(accuracy * (1 - accuracy) / len(texts))  # two models this close may differ by luck alone
    caution = f"with a standard error of {error:.1%}" if len(texts) >= 30 else "but warning: too few test texts to tell"
    show("accuracy", f"{accuracy:.1%}, {caution}")

    show("", "precision  recall      F1")
    scores = precision_recall_f1(matrix)
    for label, (precision, recall, f1) in [*zip(labels, scores), ("mean of the labels (macro)", scores.mean(dim=0))]:
        show(label, f"{precision:>9.3f}{recall:>8.3f}{f1:>8.3f}")

    short = min(texts, key=len)
    long = max(texts, key=len)
    alone = predict(model, vocab, labels, [short])
    padded = predict(model, vocab, labels, [short, long])
    show("padding moves a probability by", f"{abs(alone[0][1] - padded[0][1]):.4f}")

    print("\nThe worst mistakes. Is it the model that is wrong, or the label?")
    rows = zip(predictions, truths, texts)
    mistakes = [(p, label, truth, text) for (label, p), truth, text in rows if label != truth]
    for probability, label, truth, text in sorted(mistakes, reverse=True)[:5]:
        print(f"{probability:.0%} sure of {label}, labelled {truth}: {text[:80]}")

    draw_curves(history, f"{run}_curves.png")
    titles = dict(title="Confusion matrix of the test set", xlabel="the model's choice", ylabel="true label")
    draw_grid(matrix, labels, labels, f"{run}_confusion.png", **titles)
    draw_attention(model, vocab, labels, texts[0], f"{run}_attention.png")
