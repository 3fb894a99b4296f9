"""Project 4: a GPT, which writes text one token at a time.

    python -m dm_projects.p4_gpt [TEXT] [--seed N] [--epochs N] [--lr RATE]

A GPT has no source sentence, so it needs no cross-attention. It is lesson 4's layer under lesson 7's
causal mask, trained to predict the next token at every position. Here a token is one character.

To write, it draws a token from its own probabilities, appends it, and goes round again. A TEMPERATURE
below 1 favours the likely tokens, and 0 always takes the likeliest. TOP-K allows only the k likeliest.

    p = softmax(top_k(scores) / temperature)

Under the causal mask, a new token changes nothing before it. So the earlier tokens' keys and values
can be kept in a KEY-VALUE CACHE, and each step computes one position instead of all of them.

TEXT is any plain text in UTF-8, such as a novel. The settings suit a million characters: on far
fewer the model overfits, so raise the dropout and lower d_model. The labs read other formats.

Paper: "Language Models are Unsupervised Multitask Learners" (Radford et al., 2019), section 2.3.

Try:
- Set TEMPERATURE to 0, then to 3. What does each do to the text?
- In `GPT.hidden`, pass 0 instead of `start` to the positions. Are the tokens still the same with the cache?
"""

import argparse
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn
from torch.utils.data import DataLoader, RandomSampler, TensorDataset

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import Embedding, show
from dm02_encoder_element import FeedForward, MultiHeadAttention, attention, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm08_output import Generator
from dm_projects.drawing import draw_curves
from dm_projects.helpers import count_parameters, parse_arguments
from dm_projects.p1_text import Vocabulary
from dm_projects.p2_translate import train
from dm_projects.reading import read_text
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

SIZES: "dict[str, Any]" = dict(N=3, d_model=128, d_ff=512, head=4, context=64, dropout=0.0)
EPOCHS = 10
WINDOWS = 3000  # an epoch is this many pieces of the text, taken at random (or fewer, for a short text)
BATCH_SIZE = 12
LEARNING_RATE = 4e-3
TEMPERATURE = 0.8
TOP_K = 20


class LearnedPositions(nn.Module):
    """A trained vector for each position, in place of the sines and cosines."""

    def __init__(self, d_model: int, dropout: float = 0.1, max_len: int = 512) -> None:
        super().__init__()
        self.pe = nn.Parameter(torch.randn(1, max_len, d_model) * 0.3)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: torch.Tensor, start: int = 0) -> torch.Tensor:
        end = start + x.size(1)
        if end > self.pe.size(1):
            raise ValueError(f"{end} tokens do not fit a position table with max_len={self.pe.size(1)}")
        return self.dropout(x + self.pe[:, start:end])  # [batch, length, d_model]


class KeyValueCache:
    """The keys and values of the tokens so far, each [batch, head, length, d_k]."""

    def __init__(self) -> None:
        self.key = torch.empty(0)
        self.value = torch.empty(0)
        self.length = 0

    def extend(self, key: torch.Tensor, value: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
        if self.length > 0:
            key = torch.cat([self.key, key], dim=2)
            value = torch.cat([self.value, value], dim=2)
        self.key = key
        self.value = value
        self.length = key.size(2)
        return key, value


class CachedAttention(MultiHeadAttention):
    """Lesson 2's attention. While it has a cache, the new tokens can look at the earlier calls' tokens too."""

    cache: "KeyValueCache | None" = None

    def forward(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, mask: "torch.Tensor | None" = None
    ) -> torch.Tensor:
        query = self.split_heads(self.q_proj(query))  # [batch, head, new tokens, d_k]
        key = self.split_heads(self.k_proj(key))
        value = self.split_heads(self.v_proj(value))
        if self.cache is not None:
            key, value = self.cache.extend(key, value)  # [batch, head, all tokens, d_k]
        context, weights = attention(query, key, value, mask, self.dropout)
        self.attn = weights.detach()
        return self.out_proj(self.merge_heads(context))


class GPT(nn.Module):
    """Embed, add positions, run pre-norm layers under a causal mask, and score the next token."""

    def __init__(self, vocab_size: int, N: int, d_model: int, d_ff: int, head: int, context: int, dropout: float = 0.0):
        super().__init__()
        self_attn = CachedAttention(d_model, head, dropout)
        feed_forward = FeedForward(d_model, d_ff, dropout, activation=nn.GELU())  # a smooth ReLU
        self.context = context  # the most tokens that the model can see at once
        self.embedding: nn.Module = Embedding(vocab_size, d_model)
        self.positions: "nn.Module | None" = LearnedPositions(d_model, dropout, context)  # project 5 needs none
        self.stack: "Any" = Encoder(EncoderLayer(d_model, self_attn, feed_forward, dropout, norm_first=True), N)
        for module in self.stack.modules():  # cloned layers start with equal numbers: draw new ones
            if isinstance(module, nn.Linear):
                module.reset_parameters()
        self.generator = Generator(d_model, vocab_size)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return self.generator(self.hidden(ids))  # log-probabilities: [batch, length, vocab_size]

    def hidden(self, ids: torch.Tensor) -> torch.Tensor:
        """[batch, length] -> [batch, length, d_model]. With a cache, pass only the tokens that it has not seen."""
        cache = self.stack.layers[0].self_attn.cache
        start = 0 if cache is None else cache.length
        x = self.embedding(ids)
        if self.positions is not None:
            x = self.positions(x, start)
        mask = subsequent_mask(start + ids.size(1), device=ids.device)[:, start:]  # the new tokens' rows
        return self.stack(x, mask)

    def use_cache(self, on: bool) -> None:
        """Give every layer an empty cache, or take the caches away."""
        for layer in self.stack.layers:
            layer.self_attn.cache = KeyValueCache() if on else None


def build_model(vocab_size: int, sizes: "dict[str, Any]") -> GPT:
    """Training and `load` both call this, so they get the same model."""
    return GPT(vocab_size, **sizes)


def tokenize(text: str) -> "list[str]":
    """Each character is a token."""
    return list(text)


def next_tokens(model: GPT, windows: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """What `train` needs from a batch: the scores at every position, and the tokens that really come next."""
    return model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten()


def without_copies(windows: torch.Tensor, training_ids: "list[int]") -> torch.Tensor:
    """Leave out the validation windows that the training text has too: they would measure memory."""
    width = windows.size(1)
    pieces = [tuple(window) for window in windows.tolist()]
    copies = set(pieces).intersection(tuple(training_ids[i : i + width]) for i in range(len(training_ids)))
    new = [piece for piece in pieces if piece not in copies]
    show("validation windows: new, copied", [len(new), len(pieces) - len(new)])
    if not new:
        sys.exit("the last tenth of the text only repeats the rest: expected new text to validate on")
    return torch.tensor(new)


def split_text(text: str, context: int, name: str = "the text") -> "tuple[Vocabulary, torch.Tensor, torch.Tensor]":
    """The vocabulary, the training ids and the validation ids."""
    tokens = tokenize(text)
    if len(tokens) < 10 * (context + 1):
        sys.exit(f"{name} is too short: expected plain text of at least {10 * (context + 1)} tokens")
    cut = len(tokens) * 9 // 10  # the last tenth is for validation; shuffled windows would overlap, and leak
    vocab = Vocabulary([tokens[:cut]])
    ids = torch.tensor(vocab.encode(tokens))
    return vocab, ids[:cut], ids[cut:]


def make_batches(train_ids: torch.Tensor, valid_ids: torch.Tensor, context: int) -> "tuple[DataLoader, DataLoader]":
    """Batches of windows [batch, context + 1], for training and for validation."""
    width = context + 1
    # unfold(0, width, step) cuts windows of `width` tokens, and starts a new one every `step` tokens.
    train_windows = TensorDataset(train_ids.unfold(0, width, 1))
    count = min(WINDOWS, 2 * len(train_ids) // width)
    sampler = RandomSampler(train_windows, replacement=True, num_samples=count)
    valid_windows = valid_ids.unfold(0, width, context)[:2000]  # at most 2000, to be quick
    valid_windows = without_copies(valid_windows, train_ids.tolist())
    return DataLoader(train_windows, BATCH_SIZE, sampler=sampler), DataLoader(TensorDataset(valid_windows), BATCH_SIZE)


def sample(scores: torch.Tensor, temperature: float, top_k: int) -> int:
    """Draw one token from scores of shape [vocab_size]."""
    if temperature == 0:
        return int(scores.argmax())
    best, tokens = scores.topk(min(top_k, len(scores)))
    return int(tokens[torch.multinomial((best / temperature).softmax(dim=-1), 1)])


@torch.no_grad()
def plain_generate(model: GPT, prompt: "list[int]", count: int, temperature: float, top_k: int) -> "list[int]":
    """Write `count` token ids after the prompt's ids. Each step computes every position again."""
    model.eval()
    ids = list(prompt)
    for _ in range(count):
        window = torch.tensor([ids[-model.context :]], device=next(model.parameters()).device)  # [1, length]
        scores = model(window)[0, -1]  # only the last position predicts a new token
        ids.append(sample(scores, temperature, top_k))
    return ids[len(prompt) :]


@torch.no_grad()
def generate(
    model: GPT,
    prompt: "list[int]",
    count: int,
    temperature: float = 0.0,
    top_k: int = 20,
    stop: "tuple[int, ...]" = (),
    cache: bool = True,
) -> "list[int]":
    """The same with a cache, so that each step computes one position. It ends early at a token in `stop`."""
    device = next(model.eval().parameters()).device
    written = []
    window = prompt[-model.context :] if prompt else [Vocabulary.START]  # the tokens that the model can see
    seen = 0  # how many of them the cache holds
    try:
        for _ in range(count):
            if len(window) > model.context:  # keep the later half; it moves to new positions, so start a new cache
                window = window[len(window) // 2 :]
                seen = 0
            if seen == 0:
                model.use_cache(cache)
            hidden = model.hidden(torch.tensor([window[seen:]], device=device))
            token = sample(model.generator(hidden[0, -1]), temperature, top_k)
            if token in stop:
                break
            seen = len(window) if cache else 0
            window.append(token)
            written.append(token)
    finally:
        model.use_cache(False)  # a cache left behind would join the next call's text to this one
    return written


def score_text(model: GPT, vocab: Vocabulary, text: str) -> tuple:
    """From a text to scores. They are saved as the model's fingerprint, so `load` notices if the code has changed."""
    return next_tokens(model, torch.tensor([vocab.encode(tokenize(text))[: model.context + 1]]))


def load(path: "str | Path") -> "tuple[GPT, Vocabulary]":
    """For another day: build the model again from a saved file."""
    with open_saved(path) as saved:
        vocab = Vocabulary([saved["tokens"]])
        model = build_model(len(vocab), saved["sizes"])
        model.load_state_dict(saved["weights"])
        check_fingerprint(score_text, model, vocab, saved=saved)
    return model.eval(), vocab


def toy_text() -> str:
    """Lines such as "the cat sees the red hen.", made up from a few words."""
    rng = random.Random(0)
    animals = ["cat", "dog", "fox", "hen", "owl"]
    choices = [["the"], animals, ["sees", "follows", "likes"], ["the"], ["red", "old", "shy"], animals]
    return "".join(" ".join(rng.choice(words) for words in choices) + ".\n" for _ in range(400))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a GPT, and let it write.")
    parser.add_argument("path", nargs="?", default="", metavar="TEXT", help="a file of plain text")
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="each is up to WINDOWS pieces of the text")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    text = read_text(args.path, "plain text, such as a novel") if args.path else toy_text()
    vocab, train_ids, valid_ids = split_text(text, SIZES["context"], args.path)
    model = build_model(len(vocab), SIZES).to(device)
    prompt = train_ids[:13].tolist()
    show("characters, and different ones", [len(text), len(set(text))])
    show("parameters", f"{count_parameters(model):,} on {device}")
    untrained = plain_generate(model, prompt, 100, TEMPERATURE, TOP_K)
    print("\nBefore training:\n" + "".join(vocab.decode(prompt + untrained)))

    # Train, and save. This is the slow part.
    train_batches, valid_batches = make_batches(train_ids, valid_ids, SIZES["context"])
    history = train(model, next_tokens, train_batches, valid_batches, args.epochs, args.lr)
    run = name_run("p4", args.path)
    record = fingerprint(score_text, model, vocab, examples=[text[:1000]])
    save(run, sizes=SIZES, tokens=vocab.tokens, weights=model.state_dict(), fingerprint=record)
    answers = torch.cat([windows[:, 1:].flatten() for (windows,) in valid_batches])
    shares = torch.bincount(answers) / len(answers)  # the best guess that ignores the earlier tokens
    show("baseline: loss from counts alone", -shares[answers].log().mean())

    written = {}
    seconds = {}
    for cache in (False, True):
        torch.manual_seed(args.seed)  # the same random draws for both
        started = time.perf_counter()
        written[cache] = generate(model, prompt, 300, TEMPERATURE, TOP_K, cache=cache)
        seconds[cache] = time.perf_counter() - started
    print("\nAfter training:\n" + "".join(vocab.decode(prompt + written[True])) + "\n")
    show("the same tokens with the cache", written[True] == written[False])
    show("seconds without it, and with it", f"{seconds[False]:.2f}, {seconds[True]:.2f}")
    show("time saved", f"{1 - seconds[True] / seconds[False]:.0%}")
    draw_curves(history, f"{run}_curves.png")
