"""Project 2: train lesson 9's model to translate, and measure how well it does.

    python -m dm_projects.p2_translate [PAIRS]

Training repeats four steps: predict, compute the loss, compute its gradient, update the weights.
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
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, Callable

import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.data import DataLoader

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import new_figure, save_figure, show
from dm02_encoder_element import padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model
from dm_projects.p1_text import (
    Vocabulary,
    arguments,
    detokenize,
    draw_grid,
    make_loader,
    read_pairs,
    split,
    tokenize,
    toy_pairs,
)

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


def run_epoch(model: nn.Module, forward: Callable, batches: DataLoader, learn: Any = None) -> "tuple[float, float]":
    """One pass over the batches: the mean loss and the accuracy. Without `learn`, the model is only measured."""
    device, loss, right, count = next(model.parameters()).device, 0.0, 0.0, 0
    model.train(learn is not None)  # dropout is on in training, and off otherwise
    with torch.set_grad_enabled(learn is not None):
        for batch in batches:
            scores, answers = forward(model, *(tensor.to(device) for tensor in batch))
            if answers.is_floating_point():
                raise TypeError("the right answers must be class numbers (torch.long): this loss is a cross-entropy")
            if learn is not None:
                learn(scores, answers)
            loss += F.cross_entropy(scores.detach(), answers, reduction="sum").item()
            right += (scores.argmax(dim=-1) == answers).sum().item()
            count += len(answers)
    return loss / count, right / count


def trained_weights(model: nn.Module) -> "dict[str, torch.Tensor]":
    """A copy of the weights that training changes. For now, that is all of them."""
    return {name: weight.detach().clone() for name, weight in model.named_parameters() if weight.requires_grad}


def train(
    model: nn.Module,
    forward: Callable,  # (model, *batch) -> scores [answers, classes] and right answers [answers]
    train_batches: DataLoader,
    valid_batches: DataLoader,
    epochs: int,
    learning_rate: float,
    smoothing: float = 0.0,
) -> "list[tuple[float, ...]]":
    """Train, and leave the model with its best epoch's weights. Return each epoch's losses and accuracies."""
    steps = epochs * len(train_batches)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, betas=(0.9, 0.98))

    def share_of_learning_rate(step: int) -> float:
        rising, falling = 10 * (step + 1) / steps, 1 - step / steps  # warm up for about a tenth, then decay to 0
        return min(rising, falling)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, share_of_learning_rate)

    def learn(scores: torch.Tensor, answers: torch.Tensor) -> None:
        loss = F.cross_entropy(scores, answers, label_smoothing=smoothing)
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # one odd batch must not throw the weights far
        optimizer.step()
        schedule.step()

    history: "list[tuple[float, ...]]" = []
    best_loss, best_epoch, best_weights = math.inf, 0, {}
    print("\nepoch  training loss  accuracy  validation loss  accuracy")
    try:
        for epoch in range(1, epochs + 1):
            train_loss, train_accuracy = run_epoch(model, forward, train_batches, learn)
            loss, accuracy = run_epoch(model, forward, valid_batches)
            history.append((train_loss, train_accuracy, loss, accuracy))
            print(f"{epoch:>5}{train_loss:>15.4f}{train_accuracy:>10.1%}{loss:>17.4f}{accuracy:>10.1%}", flush=True)
            if loss < best_loss:
                best_loss, best_epoch, best_weights = loss, epoch, trained_weights(model)
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    if best_epoch == 0:
        sys.exit("there is no finished epoch to keep. If the loss was nan, lower the learning rate")
    show("kept the best epoch", f"{best_epoch}, with validation loss {best_loss:.4f}")
    if best_epoch < len(history) / 2:
        print("After that it overfits. Try more dropout, a smaller model or more data.")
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
    device, translations = next(model.parameters()).device, []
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


def save(name: str, **contents: object) -> Path:
    """Save under runs/. Weights alone are not enough: a model also needs its sizes and its vocabularies."""
    path, copies = Path("runs", f"{name}.pt"), 1
    while path.exists():  # never overwrite an earlier run
        copies += 1
        path = Path("runs", f"{name}_{copies}.pt")
    try:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    except OSError:  # a read-only folder must not cost you the training
        path = Path(tempfile.mkdtemp(), path.name)
    try:
        with open(path, "wb") as file:
            torch.save(contents, file)
    except (OSError, RuntimeError):
        path.unlink(missing_ok=True)
        sys.exit(f"cannot save {path}: is the disk full?")
    show("model saved as", path)
    return path


def load(path: "str | Path") -> "tuple[EncoderDecoder, Vocabulary, Vocabulary]":
    """Build the model and its vocabularies again from a saved file."""
    saved = torch.load(path, map_location="cpu")
    source_vocab, target_vocab = Vocabulary([saved["source"]]), Vocabulary([saved["target"]])
    model = make_model(len(source_vocab), len(target_vocab), **saved["sizes"])
    model.load_state_dict(saved["weights"])
    return model.eval(), source_vocab, target_vocab


def count_parameters(module: nn.Module) -> int:
    """How many numbers the module has to learn."""
    return sum(p.numel() for p in module.parameters())


def draw_curves(history: "list[tuple[float, ...]]", name: str) -> None:
    """Draw the loss and the accuracy of each epoch."""
    figure, epochs = new_figure(9, 3.5), range(1, len(history) + 1)
    for column, (axes, title) in enumerate(zip(figure.subplots(1, 2), ("loss", "accuracy"))):
        axes.plot(epochs, [row[column] for row in history], "o-", label="training (mean during the epoch)")
        axes.plot(epochs, [row[column + 2] for row in history], "o-", label="validation (after the epoch)")
        axes.set(title=title, xlabel="epoch", xticks=epochs[:: 1 + len(epochs) // 15])
    axes.legend()
    save_figure(figure, name)


def draw_alignment(model: Any, source_vocab: Vocabulary, target_vocab: Vocabulary, text: str) -> None:
    """Draw the last layer's cross-attention, averaged over its heads, as the model writes each token."""
    source = torch.tensor([encode(text, source_vocab)], device=next(model.parameters()).device)
    written = greedy_decode(model, source)[0, 1:].tolist()
    weights = model.decoder.layers[-1].src_attn.attn[0].mean(dim=0)  # [written length, source length]
    rows, columns = [target_vocab.tokens[n] for n in written], [source_vocab.tokens[n] for n in source[0].tolist()]
    title = "Where the decoder looks as it writes"
    draw_grid(weights, rows, columns, "p2_alignment.png", title=title, xlabel="source", ylabel="translation")


if __name__ == "__main__":
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    (path,) = arguments("PAIRS")
    pairs = read_pairs(path) if path else toy_pairs()
    short = [(a, b) for a, b in pairs if max(len(tokenize(a)), len(tokenize(b))) <= MAX_LENGTH]
    if not short:
        sys.exit(f"every pair is longer than MAX_LENGTH={MAX_LENGTH}: expected one sentence and its translation a line")
    train_pairs, valid_pairs, test_pairs = split(short)
    source_vocab = Vocabulary([tokenize(source) for source, _ in train_pairs], MIN_COUNT)
    target_vocab = Vocabulary([tokenize(target) for _, target in train_pairs], MIN_COUNT)
    model = make_model(len(source_vocab), len(target_vocab), **SIZES).to(device)
    show("training, validation, test pairs", [len(train_pairs), len(valid_pairs), len(test_pairs)])
    show("left out: too long, repeated", [len(pairs) - len(short), len(short) - len(set(short))])
    show("source and target vocabulary", [len(source_vocab), len(target_vocab)])
    show("parameters", f"{count_parameters(model):,} on {device}")

    # Train, and save. This is the slow part.
    train_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in train_pairs]
    valid_ids = [(encode(source, source_vocab), encode(target, target_vocab)) for source, target in valid_pairs]
    train_batches, valid_batches = make_loader(train_ids, BATCH_SIZE, shuffle=True), make_loader(valid_ids, BATCH_SIZE)
    history = train(model, teacher_forcing, train_batches, valid_batches, EPOCHS, LEARNING_RATE, SMOOTHING)
    name, weights = f"p2_{Path(path).stem or 'toy'}", model.state_dict()
    saved = save(name, sizes=SIZES, source=source_vocab.tokens, target=target_vocab.tokens, weights=weights)

    print("\nThe saved model, loaded again, on test sentences that it has never seen:")
    model, source_vocab, target_vocab = load(saved)
    outputs = translate(model.to(device), source_vocab, target_vocab, [source for source, _ in test_pairs])
    for (source, target), output in list(zip(test_pairs, outputs))[:: 1 + len(outputs) // 4]:
        print(f"source     {source}\nreference  {target}\nmodel      {output}\n")
    score = bleu([tokenize(output) for output in outputs], [tokenize(target) for _, target in test_pairs])
    show("test BLEU", f"{score:.1f}")
    draw_curves(history, "p2_curves.png")
    draw_alignment(model, source_vocab, target_vocab, test_pairs[0][0])
