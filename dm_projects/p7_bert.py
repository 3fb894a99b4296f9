"""Project 7: BERT. Pretrain an encoder on text with no labels, then fine-tune it with a few.

    python -m dm_projects.p7_bert [CSV [HUB_NAME_OR_FOLDER]] [--seed N] [--epochs N] [--lr RATE]

Labels are expensive, and plain text is cheap. BERT is lesson 5's encoder, PRETRAINED on two tasks that need no labels:

    [CLS] the soup was [MASK] [SEP] and the tea was cold [SEP]
      0    0    0   0    0      0    1   1   1   1   1     1

In the MASKED LANGUAGE MODEL task, we choose 15% of the tokens, and the model must name them. Of those, 80% become
[MASK], 10% become a random token, and 10% stay. Real text has no [MASK], so the model must not rely on seeing one.

In NEXT SENTENCE PREDICTION, the model says whether the second part really follows the first. It answers from the
vector of [CLS]. The zeros and ones above are SEGMENTS: they have an embedding too, which tells the two parts apart.

To FINE-TUNE, we put a new head on the vector of [CLS], and train the whole model on a few labelled texts. We compare
that with the same model without pretraining. With so few labels, luck matters: so we try three seeds.

CSV is project 3's format. Add the name google-bert/bert-base-chinese (a 410 MB download), and the real BERT runs in
these classes, in place of our small one. It stays FROZEN, and only a head learns. That needs
`python -m pip install ".[pretrained]"`. To fine-tune all of it, see docs/pretrained.md.

Paper: "BERT" (Devlin et al., 2019), section 3.

Try:
- In `mask_tokens`, return `ids` in place of `inputs`. What happens to the loss, and to the gain from pretraining?
- Set LABELS to 2000. Does pretraining still help?
"""

import argparse
import copy
import random
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, padding_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm_projects.helpers import parse_arguments, progress
from dm_projects.hub import BERT_SIZES, fetch_model, load_bert_weights, loading
from dm_projects.p1_text import Vocabulary, batches_by_length, make_loader, pad_batch, split, tokenize
from dm_projects.p2_translate import evaluate, make_optimizer, on_device_of, train_epoch
from dm_projects.p3_sentiment import MeanPooling, classify, toy_reviews
from dm_projects.reading import read_reviews
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

SIZES: "dict[str, Any]" = dict(N=2, d_model=64, d_ff=256, head=4, max_length=48, dropout=0.0)
EPOCHS = 20  # of pretraining
LEARNING_RATE = 3e-3
BATCH_SIZE = 64
LABELS = 300  # fine-tuning sees only this many labelled texts
TUNING_EPOCHS = 8
TUNING_RATE = 1e-3
TUNING_BATCH_SIZE = 16
HEAD_RATE = 5e-3  # for a head on the frozen real model
MASKED_TEXT = "味道很[MASK]。"  # for the real model

CLS, SEP, MASK = 1, 2, 4  # the ids in our small model: <start>, <end>, and the first after <unk>


class Bert(nn.Module):
    """Add the embeddings of token, position and segment. Then run post-norm layers, with no causal mask."""

    def __init__(self, vocab_size: int, N: int, d_model: int, d_ff: int, head: int, max_length: int, dropout: float):
        super().__init__()
        self.max_length = max_length
        self.words = nn.Embedding(vocab_size, d_model)
        self.positions = nn.Embedding(max_length, d_model)
        self.segments = nn.Embedding(2, d_model)
        self.norm = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)
        feed_forward = FeedForward(d_model, d_ff, 0.0, activation=nn.GELU())
        layer = EncoderLayer(d_model, MultiHeadAttention(d_model, head, dropout), feed_forward, dropout)
        self.encoder = Encoder(layer, N)
        self.encoder.norm = nn.Identity()  # type: ignore  # each post-norm layer already ends in a norm
        self.transform = nn.Sequential(nn.Linear(d_model, d_model), nn.GELU(), LayerNorm(d_model))
        self.word_bias = nn.Parameter(torch.zeros(vocab_size))
        self.next_sentence = nn.Sequential(nn.Linear(d_model, d_model), nn.Tanh(), nn.Linear(d_model, 2))
        for table in (self.words, self.positions, self.segments):
            nn.init.normal_(table.weight, std=0.02)
        for module in self.encoder.modules():  # cloned layers start with equal numbers: draw new ones
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward(self, ids: torch.Tensor, segments: "torch.Tensor | None" = None) -> torch.Tensor:
        segments = torch.zeros_like(ids) if segments is None else segments
        positions = torch.arange(ids.size(1), device=ids.device)
        x = self.words(ids) + self.positions(positions) + self.segments(segments)  # [batch, length, d_model]
        return self.encoder(self.dropout(self.norm(x)), padding_mask(ids))

    def word_scores(self, hidden: torch.Tensor) -> torch.Tensor:
        """The head for masked words. It is tied to the embedding: [..., d_model] -> [..., vocab_size]."""
        return self.transform(hidden) @ self.words.weight.T + self.word_bias


class BertClassifier(nn.Module):
    """A new head, which reads the vector of [CLS]."""

    def __init__(self, bert: "Bert", labels: int) -> None:
        super().__init__()
        self.bert = bert
        self.linear = nn.Linear(bert.words.embedding_dim, labels)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        hidden = self.bert(ids)  # [batch, length, d_model]
        return self.linear(hidden[:, 0])  # [batch, labels]


def build_model(vocab_size: int, sizes: "dict[str, Any]") -> Bert:
    """Training and `load` both call this, so they get the same model."""
    return Bert(vocab_size, **sizes)


def encode(text: str, vocab: Vocabulary, max_length: int) -> "list[int]":
    """A text's ids, between [CLS] and [SEP]. One place stays free for the second [SEP] of pretraining."""
    return [CLS, *vocab.encode(tokenize(text))[: max_length - 3], SEP]


def mask_tokens(ids: torch.Tensor, vocab_size: int) -> "tuple[torch.Tensor, torch.Tensor]":
    """The model's inputs, and True where it must name the token. Special tokens are never chosen."""
    chosen = (torch.rand(ids.shape, device=ids.device) < 0.15) & (ids > MASK)
    dice = torch.rand(ids.shape, device=ids.device)
    inputs = ids.masked_fill(chosen & (dice < 0.8), MASK)
    inputs = torch.where(chosen & (dice >= 0.9), torch.randint_like(ids, MASK + 1, vocab_size), inputs)
    return inputs, chosen


def sentence_pairs(texts: "list[list[int]]") -> "list[tuple[list[int], ...]]":
    """(ids, segments, [label]) for each text, cut in two. Label 1: the second part is from a random text."""
    examples: "list[tuple[list[int], ...]]" = []
    by_length = defaultdict(list)  # a random part of another length would give the answer away
    for text in texts:
        by_length[len(text)].append(text)
    for text in texts:
        other = random.choice(by_length[len(text)]) if random.random() < 0.5 else text
        first = [CLS, *text[: len(text) // 2], SEP]
        second = [*other[len(other) // 2 :], SEP]
        examples.append((first + second, [0] * len(first) + [1] * len(second), [int(other is not text)]))
    return examples


def pretrain(bert: Bert, texts: "list[list[int]]", epochs: int, learning_rate: float) -> None:
    """Project 2's loop, with the sum of two losses. Each epoch has new pairs and new masks."""
    optimizer, schedule = make_optimizer(bert, learning_rate, epochs * len(make_loader(texts, BATCH_SIZE)))
    bert.train()
    print("\nepoch  masked-word loss  next-sentence loss")
    for epoch in range(1, epochs + 1):
        losses = []
        batches = batches_by_length(sentence_pairs(texts), BATCH_SIZE)
        for batch in progress(batches, f"epoch {epoch}"):
            ids, segments, is_random = on_device_of(bert, batch)
            inputs, chosen = mask_tokens(ids, len(bert.word_bias))
            hidden = bert(inputs, segments)  # [batch, length, d_model]
            word_loss = F.cross_entropy(bert.word_scores(hidden[chosen]), ids[chosen]).nan_to_num()  # 0 if empty
            sentence_loss = F.cross_entropy(bert.next_sentence(hidden[:, 0]), is_random.flatten())
            optimizer.zero_grad()
            (word_loss + sentence_loss).backward()
            nn.utils.clip_grad_norm_(bert.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            losses.append([word_loss.item(), sentence_loss.item()])
        word_mean, sentence_mean = torch.tensor(losses).mean(dim=0)
        print(f"{epoch:>5}{word_mean:>18.4f}{sentence_mean:>20.4f}", flush=True)


def fine_tune(model: nn.Module, batches: DataLoader, epochs: int, learning_rate: float) -> None:
    """There are no labels to spare for validation, so the number of epochs is fixed."""
    optimizer, schedule = make_optimizer(model, learning_rate, epochs * len(batches))
    for epoch in range(1, epochs + 1):
        train_epoch(model, classify, progress(batches, f"epoch {epoch}"), F.cross_entropy, optimizer, schedule)


def few_labelled(examples: list, seed: int) -> list:
    """LABELS of the examples. Each seed takes others."""
    return random.Random(seed).sample(examples, min(LABELS, len(examples)))


def show_accuracies(name: str, accuracies: "list[float]") -> None:
    mean = sum(accuracies) / len(accuracies)
    show(name, f"{mean:.1%}, the mean of " + ", ".join(f"{each:.1%}" for each in accuracies))


def score_texts(bert: Bert, vocab: Vocabulary, *texts: str) -> tuple:
    """From texts to scores. A few are saved as the model's fingerprint, so `load` notices if the code has changed."""
    (ids,) = pad_batch([(encode(text, vocab, bert.max_length),) for text in texts])
    segments = torch.zeros_like(ids)
    segments[:, ids.size(1) // 2 :] = 1
    hidden = bert(ids, segments)
    return bert.word_scores(hidden), bert.next_sentence(hidden[:, 0])


def load(path: "str | Path") -> "tuple[Bert, Vocabulary]":
    """For another day: our small pretrained model, from a saved file."""
    with open_saved(path) as saved:
        vocab = Vocabulary([saved["tokens"]])
        bert = build_model(len(vocab), saved["sizes"])
        bert.load_state_dict(saved["weights"])
        check_fingerprint(score_texts, bert, vocab, saved=saved)
    return bert.eval(), vocab


def run_small_bert(train_set: list, test_set: list, labels: "list[str]", args: Any, device: str) -> None:
    """The first program: pretrain a small BERT on the training texts, without their labels. Then fine-tune it."""
    words = Vocabulary([tokenize(text) for text, _ in train_set], min_count=2).tokens
    vocab = Vocabulary([["[MASK]", *words]])
    if len(vocab) == MASK + 1:
        sys.exit(f"no word occurs twice in the training texts of {args.path}: expected sentences that share words")
    examples = [(encode(text, vocab, SIZES["max_length"]), [labels.index(label)]) for text, label in train_set]
    tests = [(encode(text, vocab, SIZES["max_length"]), [labels.index(label)]) for text, label in test_set]

    bert = build_model(len(vocab), SIZES).to(device)
    try:
        pretrain(bert, [ids[1:-1] for ids, _ in examples], args.epochs or EPOCHS, args.lr or LEARNING_RATE)
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    record = fingerprint(score_texts, bert, vocab, examples=[text for text, _ in train_set[:32]])
    save(name_run("p7", args.path), sizes=SIZES, tokens=vocab.tokens, weights=bert.state_dict(), fingerprint=record)

    print(f"\nTest accuracy from {min(LABELS, len(examples))} labels, with three seeds:")
    for start in ("not pretrained", "pretrained"):
        accuracies = []
        for seed in range(args.seed, args.seed + 3):
            torch.manual_seed(seed)
            encoder = copy.deepcopy(bert) if start == "pretrained" else build_model(len(vocab), SIZES)
            model = BertClassifier(encoder, len(labels)).to(device)
            batches = make_loader(few_labelled(examples, seed), TUNING_BATCH_SIZE, shuffle=True)
            fine_tune(model, batches, TUNING_EPOCHS, TUNING_RATE)
            _, accuracy = evaluate(model, classify, make_loader(tests, BATCH_SIZE))
            accuracies.append(accuracy)
        show_accuracies(start, accuracies)


def load_pretrained(name: str) -> "tuple[Bert, Any]":
    """A published BERT in our classes, and its tokenizer. Only the weights' names differ: see BERT_NAMES in hub.py."""
    with loading(name, "a BERT with its pretraining heads, such as google-bert/bert-base-chinese"):
        _, config, weights, tokenizer = fetch_model(name, model_type="bert", hidden_act="gelu", pad_token_id=0)
        bert = Bert(**{ours: config[theirs] for ours, theirs in BERT_SIZES.items()}, dropout=0.0)
        load_bert_weights(bert, weights, config)
    return bert.eval(), tokenizer


@torch.no_grad()
def fill_mask(bert: Bert, ids: "list[int]", mask_id: int) -> "tuple[list[int], list[float]]":
    """The five likeliest tokens for a text's first [MASK], and their probabilities."""
    hidden = bert.eval()(torch.tensor([ids], device=bert.word_bias.device))[0, ids.index(mask_id)]
    probabilities, tokens = bert.word_scores(hidden).softmax(dim=-1).topk(5)
    return tokens.tolist(), probabilities.tolist()


@torch.no_grad()
def frozen_vectors(bert: Bert, examples: Any) -> Any:
    """(mean of the tokens' vectors, label) for each example. They never change, so we compute them only once."""
    vectors: Any = []
    for batch in progress(batches_by_length(examples, BATCH_SIZE), "reading the texts"):
        ids, labels = on_device_of(bert, batch)
        vectors += zip(MeanPooling()(bert(ids), padding_mask(ids)), labels)
    return vectors


def run_published_bert(train_set: list, test_set: list, labels: "list[str]", args: Any, device: str) -> None:
    """The second program: load a BERT that others pretrained, keep it frozen, and train only a head."""
    bert, tokenizer = load_pretrained(args.name)
    bert.to(device)
    tokens, shares = fill_mask(bert, tokenizer.encode(MASKED_TEXT).ids, tokenizer.token_to_id("[MASK]"))
    show(MASKED_TEXT, ", ".join(f"{tokenizer.id_to_token(n)} {p:.1%}" for n, p in zip(tokens, shares)))

    tokenizer.enable_truncation(SIZES["max_length"])
    examples = [(tokenizer.encode(text).ids, [labels.index(label)]) for text, label in train_set]
    tests = [(tokenizer.encode(text).ids, [labels.index(label)]) for text, label in test_set]
    test_batches = DataLoader(frozen_vectors(bert, tests), BATCH_SIZE)

    print(f"\nTest accuracy from {min(LABELS, len(examples))} labels, with three seeds:")
    accuracies = []
    for seed in range(args.seed, args.seed + 3):
        torch.manual_seed(seed)
        head = nn.Linear(bert.words.embedding_dim, len(labels)).to(device)
        batches = DataLoader(frozen_vectors(bert, few_labelled(examples, seed)), TUNING_BATCH_SIZE, shuffle=True)
        fine_tune(head, batches, args.epochs or TUNING_EPOCHS, args.lr or HEAD_RATE)
        _, accuracy = evaluate(head, classify, test_batches)
        accuracies.append(accuracy)
    show_accuracies("frozen, with a head", accuracies)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Pretrain a small BERT and fine-tune it, or use a real one.")
    parser.add_argument("path", nargs="?", default="", metavar="CSV", help="a file with the columns label and review")
    parser.add_argument("name", nargs="?", default="", metavar="HUB_NAME_OR_FOLDER", help="a published BERT")
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, help=f"of pretraining ({EPOCHS}), or of the head ({TUNING_EPOCHS})")
    parser.add_argument("--lr", type=float, help=f"of pretraining ({LEARNING_RATE}), or of the head ({HEAD_RATE})")
    args = parse_arguments(parser)
    random.seed(args.seed)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    reviews = read_reviews(args.path) if args.path else toy_reviews()
    train_set, _, test_set = split(reviews)
    labels = sorted({label for _, label in reviews})
    room = SIZES["max_length"] - 3  # the special tokens need the other places
    cut_short = sum(len(tokenize(text)) > room for text, _ in reviews)
    show("texts: training, test, cut short", [len(train_set), len(test_set), cut_short])
    truths = [label for _, label in test_set]
    show("majority baseline", f"{max(map(truths.count, labels)) / len(truths):.1%}")

    # This is the slow part.
    if args.name:
        run_published_bert(train_set, test_set, labels, args, device)
    else:
        run_small_bert(train_set, test_set, labels, args, device)
