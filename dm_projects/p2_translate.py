"""Project 2: train lesson 9's model to translate, and measure how well it does.

    python -m dm_projects.p2_translate [PAIRS]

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

import math
import sys
from collections import Counter
from pathlib import Path
from typing import Any, Callable

import torch
import torch.nn as nn
from torch.optim.lr_scheduler import LambdaLR

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm02_encoder_element import padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model
from dm_projects.drawing import draw_curves, draw_grid
from dm_projects.helpers import (
    arguments,
    checked,
    checkpoint,
    count_parameters,
    measure,
    on_device_of,
    show_best,
    show_epoch,
    until_ctrl_c,
    weighted_means,
)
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


def encode(text: str, vocab: Vocabulary) -> "list[int]":
    """A text's ids, between <start> and <end>."""
    return [vocab.START, *vocab.encode(tokenize(text)), vocab.END]


def teacher_forcing(model: EncoderDecoder, source: torch.Tensor, target: torch.Tensor) -> "tuple[torch.Tensor, ...]":
    """The model's scores for every next token in a batch, and the right tokens."""
    reads, predicts = target[:, :-1], target[:, 1:]  # lesson 7's shifted target
    target_mask = padding_mask(reads) & subsequent_mask(reads.size(1), device=reads.device)
    decoded = model.decode(reads, model.encode(source, padding_mask(source)), padding_mask(source), target_mask)
    real = predicts != Vocabulary.PAD  # padding must not count in the loss
    return model.generator(decoded[real]), predicts[real]  # [tokens, vocab_size], [tokens]


def train_epoch(
    model: nn.Module, forward: Callable, batches: Any, loss_function: Callable, optimizer: Any, schedule: Any
) -> "tuple[float, float]":
    """Learn from each batch once. `forward(model, *batch)` gives the model's outputs and the right answers."""
    model.train()  # dropout on
    measured = []
    for batch in on_device_of(model, batches):
        outputs, answers = forward(model, *batch)  # 1. predict
        loss = loss_function(outputs, answers)  # 2. compute the loss
        optimizer.zero_grad()  # 3. clear the last step's gradients
        loss.backward()  # 4. compute new ones
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # one odd batch must not move the weights far
        optimizer.step()  # 5. update the weights
        schedule.step()  # and the learning rate
        measured.append(measure(outputs.detach(), answers, loss_function))
    return weighted_means(measured)


@torch.no_grad()
def evaluate(model: nn.Module, forward: Callable, batches: Any, regression_loss: Any = None) -> "tuple[float, float]":
    """The mean loss and the accuracy. In regression, the mean loss and the mean absolute error (MAE)."""
    model.eval()  # dropout off
    batches = on_device_of(model, batches)
    results = (forward(model, *batch) for batch in batches)
    return weighted_means([measure(outputs, answers, regression_loss) for outputs, answers in results])


def make_optimizer(model: nn.Module, learning_rate: float, steps: int) -> "tuple[Any, Any]":
    """AdamW, and its schedule: the learning rate warms up for about a tenth of the steps, then decays to 0."""
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, betas=(0.9, 0.98))
    return optimizer, LambdaLR(optimizer, lambda step: min(10 * (step + 1) / steps, 1 - step / steps))


def train(
    model: nn.Module,
    forward: Callable,
    train_batches: Any,
    valid_batches: Any,
    epochs: int,
    learning_rate: float,
    smoothing: float = 0.0,
    regression_loss: "Callable | None" = None,  # to predict numbers and not classes, give one such as F.mse_loss
) -> "list[tuple[float, ...]]":
    """Train, and leave the model with its best epoch's weights. Return each epoch's losses and accuracies."""
    loss_function = checked(regression_loss or nn.CrossEntropyLoss(label_smoothing=smoothing), regression_loss)
    optimizer, schedule = make_optimizer(model, learning_rate, epochs * len(train_batches))
    history: "list[tuple[float, ...]]" = []
    best_loss = math.inf
    best_epoch = 0
    best_weights = {}
    with until_ctrl_c():
        for epoch in range(1, epochs + 1):
            training = train_epoch(model, forward, train_batches, loss_function, optimizer, schedule)
            loss, accuracy = evaluate(model, forward, valid_batches, regression_loss)
            history.append((*training, loss, accuracy))
            show_epoch(history, regression_loss is not None)
            if loss < best_loss:
                best_loss = loss
                best_epoch = epoch
                best_weights = checkpoint(model)
    show_best(history, best_epoch)
    model.load_state_dict(best_weights, strict=False)
    model.eval()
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
        token = model.generator(decoded[:, -1]).argmax(dim=-1).masked_fill(ended, Vocabulary.PAD)  # [batch]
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

    product, fraction = 1.0, 1.0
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


def score_pairs(model: EncoderDecoder, source_vocab: Vocabulary, target_vocab: Vocabulary, *pairs: Any) -> tuple:
    """From texts to scores. A few are saved as the model's FINGERPRINT, so `load` notices if the code has changed."""
    ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in pairs]
    return teacher_forcing(model, *pad_batch(ids))


def load(path: "str | Path") -> "tuple[EncoderDecoder, Vocabulary, Vocabulary]":
    """Build the model and its vocabularies again from a saved file."""
    with open_saved(path) as saved:
        source_vocab, target_vocab = Vocabulary([saved["source"]]), Vocabulary([saved["target"]])
        model = make_model(len(source_vocab), len(target_vocab), **saved["sizes"])
        model.load_state_dict(saved["weights"])
        check_fingerprint(score_pairs, model, source_vocab, target_vocab, saved=saved)
    return model.eval(), source_vocab, target_vocab


def draw_alignment(model: Any, source_vocab: Vocabulary, target_vocab: Vocabulary, text: str, name: str) -> None:
    """Draw the last layer's cross-attention, averaged over its heads, as the model writes each token."""
    source = torch.tensor([encode(text, source_vocab)], device=next(model.parameters()).device)
    written = greedy_decode(model, source)[0, 1:].tolist()
    weights = model.decoder.layers[-1].src_attn.attn[0].mean(dim=0)  # [written length, source length]
    rows, columns = [target_vocab.tokens[n] for n in written], [source_vocab.tokens[n] for n in source[0].tolist()]
    title = "Where the decoder looks as it writes"
    draw_grid(weights, rows, columns, name, title=title, xlabel="source", ylabel="translation")


if __name__ == "__main__":
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (path,) = arguments("PAIRS")
    pairs = read_pairs(path) if path else toy_pairs()
    train_pairs, valid_pairs, test_pairs = split(short_pairs(pairs, tokenize, MAX_LENGTH))
    source_vocab = Vocabulary([tokenize(source) for source, _ in train_pairs], MIN_COUNT)
    target_vocab = Vocabulary([tokenize(target) for _, target in train_pairs], MIN_COUNT)
    model = make_model(len(source_vocab), len(target_vocab), **SIZES).to(device)
    show("training, validation, test pairs", [len(train_pairs), len(valid_pairs), len(test_pairs)])
    show("source and target vocabulary", [len(source_vocab), len(target_vocab)])
    show("parameters", f"{count_parameters(model):,} on {device}")

    # Train, and save. This is the slow part.
    train_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in train_pairs]
    valid_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in valid_pairs]
    train_batches, valid_batches = make_loader(train_ids, BATCH_SIZE, shuffle=True), make_loader(valid_ids, BATCH_SIZE)
    history = train(model, teacher_forcing, train_batches, valid_batches, EPOCHS, LEARNING_RATE, SMOOTHING)
    run = name_run("p2", path)
    record = fingerprint(score_pairs, model, source_vocab, target_vocab, examples=train_pairs[:32])
    weights = model.state_dict()
    save(run, sizes=SIZES, source=source_vocab.tokens, target=target_vocab.tokens, weights=weights, fingerprint=record)

    print("\nOn test sentences that the model has never seen:")
    outputs = translate(model, source_vocab, target_vocab, [source for source, _ in test_pairs])
    for (source, target), output in list(zip(test_pairs, outputs))[:: 1 + len(outputs) // 4]:
        print(f"source     {source}\nreference  {target}\nmodel      {output}\n")
    score = bleu([tokenize(output) for output in outputs], [tokenize(target) for _, target in test_pairs])
    show("test BLEU", f"{score:.1f}")
    draw_curves(history, f"{run}_curves.png")
    draw_alignment(model, source_vocab, target_vocab, test_pairs[0][0], f"{run}_alignment.png")
