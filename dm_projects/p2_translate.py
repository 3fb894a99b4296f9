"""Project 2: train lesson 9's model to translate, and measure how well it does.

    python -m dm_projects.p2_translate [PAIRS] [--seed N] [--epochs N] [--lr RATE]

Training repeats five steps: predict, compute the loss, clear the old gradients, compute new ones, update.
One pass over the training set is an EPOCH. After each, we measure the loss on the validation set.
When that rises while the training loss still falls, the model OVERFITS, so we keep the best epoch.
The later projects use this same `train`.

To translate, the decoder reads what it has written so far and adds the likeliest token: GREEDY decoding.

BLEU then counts the runs of 1 to 4 tokens (n-grams) that a reference translation has too:

    BLEU = 100 * brevity penalty * (p1 * p2 * p3 * p4)^(1/4)      pn = the share of n-grams that match

The brevity penalty is below 1 if the outputs are shorter than the references. BLEU is the score to report.
The accuracy in training is only that of the next token, when all the tokens before it are given correctly.

PAIRS is project 1's format: `The cat sleeps.<TAB>Le chat dort.` The labs read other formats.

Papers: "Attention Is All You Need", section 5; "BLEU" (Papineni et al., 2002).

Try:
- In `teacher_forcing`, drop `& subsequent_mask(...)`. What happens to the loss, and to BLEU?
- Set LEARNING_RATE to 0.1, then 0.00001. Can you tell the two failures apart by their curves?
"""

import argparse
import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.optim.lr_scheduler import LambdaLR

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm02_encoder_element import padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model
from dm_projects.drawing import draw_curves, draw_grid
from dm_projects.helpers import count_parameters, parse_arguments, progress, show_best, show_epoch
from dm_projects.p1_text import Vocabulary, detokenize, make_loader, pad_batch, split, tokenize, toy_pairs
from dm_projects.reading import read_pairs, short_pairs
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

SIZES: "dict[str, Any]" = dict(N=2, d_model=128, d_ff=256, head=4, dropout=0.1, norm_first=True)
EPOCHS = 10
BATCH_SIZE = 64
LEARNING_RATE = 3e-3
SMOOTHING = 0.1  # label smoothing: aim for 90% on the right token, so the model is never too sure
MIN_COUNT = 1  # keep every word, as the model cannot write one that it lacks; use 2 or more for a large file
MAX_LENGTH = 60  # in tokens; longer pairs are left out


def build_model(source_size: int, target_size: int, sizes: "dict[str, Any]") -> EncoderDecoder:
    """Change the model here. Training and `load` both call this, so they get the same model."""
    return make_model(source_size, target_size, **sizes)


def encode(text: str, vocab: Vocabulary) -> "list[int]":
    """A text's ids, between <start> and <end>."""
    return [vocab.START, *vocab.encode(tokenize(text)), vocab.END]


def teacher_forcing(model: EncoderDecoder, source: torch.Tensor, target: torch.Tensor) -> "tuple[torch.Tensor, ...]":
    """The model's scores for every next token in a batch, and the right tokens."""
    reads = target[:, :-1]  # lesson 7's shifted target
    predicts = target[:, 1:]
    source_mask = padding_mask(source)
    target_mask = padding_mask(reads) & subsequent_mask(reads.size(1), device=reads.device)
    encoder_output = model.encode(source, source_mask)
    decoded = model.decode(reads, encoder_output, source_mask, target_mask)  # [batch, length, d_model]
    real = predicts != Vocabulary.PAD  # padding must not count in the loss
    return model.generator(decoded[real]), predicts[real]  # [tokens, vocab_size], [tokens]


class Meter:
    """Add up the loss, without smoothing, and the right predictions of many batches."""

    def __init__(self) -> None:
        self.loss = 0.0
        self.right = 0
        self.count = 0

    def add(self, scores: torch.Tensor, answers: torch.Tensor) -> None:
        if answers.is_floating_point():
            raise TypeError("answers must be class numbers (torch.long). For others, use project 9's train_regression")
        self.loss += F.cross_entropy(scores, answers, reduction="sum").item()
        self.right += int((scores.argmax(dim=-1) == answers).sum())
        self.count += len(answers)

    def loss_and_accuracy(self) -> "tuple[float, float]":
        return self.loss / self.count, self.right / self.count


def on_device_of(model: nn.Module, batch: Any) -> "list[torch.Tensor]":
    """Move a batch's tensors to the CPU or GPU that the model is on."""
    device = next(model.parameters()).device
    return [tensor.to(device) for tensor in batch]


def train_epoch(
    model: nn.Module, forward: Callable, batches: Any, loss_function: Callable, optimizer: Any, schedule: Any
) -> "tuple[float, float]":
    """Learn from each batch once. `forward(model, *batch)` gives the model's scores and the right answers."""
    model.train()  # dropout on
    meter = Meter()
    for batch in batches:
        scores, answers = forward(model, *on_device_of(model, batch))  # 1. predict
        loss = loss_function(scores, answers)  # 2. compute the loss
        optimizer.zero_grad()  # 3. clear the last step's gradients
        loss.backward()  # 4. compute new ones
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # one odd batch must not move the weights far
        optimizer.step()  # 5. update the weights
        schedule.step()  # and the learning rate
        meter.add(scores.detach(), answers)
    return meter.loss_and_accuracy()


@torch.no_grad()
def evaluate(model: nn.Module, forward: Callable, batches: Any) -> "tuple[float, float]":
    """The mean loss and the accuracy."""
    model.eval()  # dropout off
    meter = Meter()
    for batch in batches:
        scores, answers = forward(model, *on_device_of(model, batch))
        meter.add(scores, answers)
    return meter.loss_and_accuracy()


def make_optimizer(model: nn.Module, learning_rate: float, steps: int) -> "tuple[Any, Any]":
    """AdamW, and its schedule: the learning rate warms up for about a tenth of the steps, then decays to 0."""
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, betas=(0.9, 0.98))
    schedule = LambdaLR(optimizer, lambda step: min(10 * (step + 1) / steps, 1 - step / steps))
    return optimizer, schedule


def checkpoint(model: nn.Module) -> "dict[str, torch.Tensor]":
    """A copy of all that training changes: the trained weights, and buffers such as BatchNorm's averages."""
    trained = [(name, weight) for name, weight in model.named_parameters() if weight.requires_grad]
    return {name: tensor.detach().clone() for name, tensor in [*trained, *model.named_buffers()]}


def keep_best(model: nn.Module, history: list, epoch: int, weights: "dict[str, torch.Tensor]") -> None:
    """Put the best epoch's checkpoint back into the model. Epoch 0 stands for none."""
    if epoch == 0:
        sys.exit("there is no finished epoch to keep. If the loss was nan, lower the learning rate")
    model.load_state_dict(weights, strict=False)  # not strict: the checkpoint has no frozen weights
    model.eval()
    show_best(history, epoch)


def train(
    model: nn.Module,
    forward: Callable,
    train_batches: Any,
    valid_batches: Any,
    epochs: int,
    learning_rate: float,
    smoothing: float = 0.0,
) -> "list[tuple[float, ...]]":
    """Train, and leave the model with its best epoch's weights. Return each epoch's losses and accuracies."""
    loss_function = nn.CrossEntropyLoss(label_smoothing=smoothing)
    optimizer, schedule = make_optimizer(model, learning_rate, epochs * len(train_batches))
    history: "list[tuple[float, ...]]" = []
    best_loss = math.inf
    best_epoch = 0
    best_weights = {}
    try:
        for epoch in range(1, epochs + 1):
            batches = progress(train_batches, f"epoch {epoch}")
            train_loss, train_accuracy = train_epoch(model, forward, batches, loss_function, optimizer, schedule)
            valid_loss, valid_accuracy = evaluate(model, forward, valid_batches)
            history.append((train_loss, train_accuracy, valid_loss, valid_accuracy))
            show_epoch(history)
            if valid_loss < best_loss:
                best_weights = checkpoint(model)
                best_loss = valid_loss
                best_epoch = epoch
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    keep_best(model, history, best_epoch, best_weights)
    return history


@torch.no_grad()
def greedy_decode(model: EncoderDecoder, source: torch.Tensor) -> torch.Tensor:
    """[batch, source length] -> [batch, written length], from <start> to <end>, then padding."""
    model.eval()
    source_mask = padding_mask(source)
    encoder_output = model.encode(source, source_mask)
    written = torch.full((len(source), 1), Vocabulary.START, device=source.device)
    ended = torch.zeros(len(source), dtype=torch.bool, device=source.device)
    while not ended.all() and written.size(1) <= 3 * source.size(1) + 10:  # a poor model may never write <end>
        target_mask = subsequent_mask(written.size(1), device=source.device)
        decoded = model.decode(written, encoder_output, source_mask, target_mask)
        token = model.generator(decoded[:, -1]).argmax(dim=-1)  # [batch]
        token = token.masked_fill(ended, Vocabulary.PAD)
        written = torch.cat([written, token.unsqueeze(1)], dim=1)
        ended |= token == Vocabulary.END
    return written


def translate(model: EncoderDecoder, source_vocab: Vocabulary, target_vocab: Vocabulary, texts: list) -> "list[str]":
    """From texts to their translations, a batch at a time."""
    texts = [texts] if isinstance(texts, str) else texts
    device = next(model.parameters()).device
    translations = []
    for (source,) in make_loader([(encode(text, source_vocab),) for text in texts], BATCH_SIZE):
        for ids in greedy_decode(model, source.to(device)).tolist():
            translations.append(detokenize(target_vocab.decode(ids)))
    return translations


def bleu(outputs: "list[list[str]]", references: "list[list[str]]") -> float:
    """BLEU of a whole test set, from 0 to 100. Each output has one reference, and both are lists of tokens."""

    def ngrams(tokens: "list[str]", n: int) -> Counter:
        return Counter(tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1))

    product = 1.0
    fraction = 1.0
    for n in (1, 2, 3, 4):
        # `&` keeps the smaller count, so "the the the" matches one "the" only once.
        matches = sum(sum((ngrams(a, n) & ngrams(b, n)).values()) for a, b in zip(outputs, references))
        total = sum(sum(ngrams(output, n).values()) for output in outputs)
        if total == 0 or (n == 1 and matches == 0):
            return 0.0
        if matches == 0:  # one zero would wipe out the product: count 1/2 of a match, then 1/4, as sacreBLEU does
            fraction /= 2
            product *= fraction / total
        else:
            product *= matches / total
    brevity_penalty = min(1.0, math.exp(1 - sum(map(len, references)) / sum(map(len, outputs))))
    return 100 * brevity_penalty * product ** (1 / 4)


def bleu_of_texts(outputs: "list[str]", references: "list[str]") -> float:
    """BLEU of what `translate` wrote."""
    outputs = [output.replace("<unk>", " unk ") for output in outputs]  # else `tokenize` cuts it into three tokens
    return bleu([tokenize(output) for output in outputs], [tokenize(reference) for reference in references])


def score_pairs(model: EncoderDecoder, source_vocab: Vocabulary, target_vocab: Vocabulary, *pairs: Any) -> tuple:
    """From texts to scores. A few are saved as the model's FINGERPRINT, so `load` notices if the code has changed."""
    ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in pairs]
    return teacher_forcing(model, *pad_batch(ids))


def load(path: "str | Path") -> "tuple[EncoderDecoder, Vocabulary, Vocabulary]":
    """Build the model and its vocabularies again from a saved file."""
    with open_saved(path) as saved:
        source_vocab = Vocabulary([saved["source"]])
        target_vocab = Vocabulary([saved["target"]])
        model = build_model(len(source_vocab), len(target_vocab), saved["sizes"])
        model.load_state_dict(saved["weights"])
        check_fingerprint(score_pairs, model, source_vocab, target_vocab, saved=saved)
    return model.eval(), source_vocab, target_vocab


def draw_alignment(model: Any, source_vocab: Vocabulary, target_vocab: Vocabulary, text: str, name: str) -> None:
    """Draw the last layer's cross-attention, averaged over its heads, as the model writes each token."""
    source = torch.tensor([encode(text, source_vocab)], device=next(model.parameters()).device)
    written = greedy_decode(model, source)[0, 1:].tolist()
    weights = model.decoder.layers[-1].src_attn.attn[0].mean(dim=0)  # [written length, source length]
    rows = [target_vocab.tokens[n] for n in written]
    columns = [source_vocab.tokens[n] for n in source[0].tolist()]
    title = "Where the decoder looks as it writes"
    draw_grid(weights, rows, columns, name, title=title, xlabel="source", ylabel="translation")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a translator, and report its BLEU.")
    parser.add_argument(
        "path", nargs="?", default="", metavar="PAIRS", help="a sentence, a tab and its translation a line"
    )
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="passes over the training set")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    pairs = read_pairs(args.path) if args.path else toy_pairs()
    train_pairs, valid_pairs, test_pairs = split(short_pairs(pairs, tokenize, MAX_LENGTH))
    source_vocab = Vocabulary([tokenize(source) for source, _ in train_pairs], MIN_COUNT)
    target_vocab = Vocabulary([tokenize(target) for _, target in train_pairs], MIN_COUNT)
    model = build_model(len(source_vocab), len(target_vocab), SIZES).to(device)
    show("training, validation, test pairs", [len(train_pairs), len(valid_pairs), len(test_pairs)])
    show("source and target vocabulary", [len(source_vocab), len(target_vocab)])
    show("parameters", f"{count_parameters(model):,} on {device}")

    # Train, and save. This is the slow part.
    train_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in train_pairs]
    valid_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in valid_pairs]
    train_batches = make_loader(train_ids, BATCH_SIZE, shuffle=True)
    valid_batches = make_loader(valid_ids, BATCH_SIZE)
    history = train(model, teacher_forcing, train_batches, valid_batches, args.epochs, args.lr, SMOOTHING)
    run = name_run("p2", args.path)
    record = fingerprint(score_pairs, model, source_vocab, target_vocab, examples=train_pairs[:32])
    weights = model.state_dict()
    save(run, sizes=SIZES, source=source_vocab.tokens, target=target_vocab.tokens, weights=weights, fingerprint=record)

    print("\nOn test sentences that the model has never seen:")
    outputs = translate(model, source_vocab, target_vocab, [source for source, _ in test_pairs])
    for (source, target), output in list(zip(test_pairs, outputs))[:: 1 + len(outputs) // 4]:
        print(f"source     {source}\nreference  {target}\nmodel      {output}\n")
    score = bleu_of_texts(outputs, [target for _, target in test_pairs])
    show("test BLEU", f"{score:.1f}")
    draw_curves(history, f"{run}_curves.png")
    draw_alignment(model, source_vocab, target_vocab, test_pairs[0][0], f"{run}_alignment.png")
