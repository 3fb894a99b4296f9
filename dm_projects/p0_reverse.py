"""Project 0: train lesson 9's model to reverse a list of numbers, and watch it learn.

    python -m dm_projects.p0_reverse

The model must turn [5, 9, 4] into [4, 9, 5]. This is a tiny translation, and we can make as many examples as we
like. Each number is its own token id. As in lesson 7, the decoder reads the target shifted right:

    the encoder reads      5        9  4  <end>
    the decoder reads      <start>  4  9  5
    and must predict       4        9  5  <end>

Training repeats one STEP: predict a batch, compute the loss, compute its gradients, and update the parameters.
The OPTIMISER does the update: it moves each parameter a little, in the direction that lowers the loss. We use
Adam, the usual one. The LEARNING RATE says how far it moves. An EPOCH is usually one pass over all the training
examples. Ours are always new, so we call 100 steps an epoch.

To use the model, we have no target for the decoder to read. So it reads what it has written so far, and adds the
likeliest token, again and again: GREEDY DECODING.

Nobody tells the model where to look. Yet in the figure, its cross-attention runs backwards through the source.

Next, project 1 turns real text into tokens, and project 2 trains this model to translate it.

Try:
- The copy task: in `make_batch`, write `numbers` for `numbers[::-1]`. What happens to the attention figure?
- Drop `& subsequent_mask(...)` in `compute_loss`. What happens to the loss, and to the predictions?
- Sort the numbers instead of reversing them. Does the same model learn that too?
- Run it with `--lr 0.1`, then with `--lr 0.0001`. How do the curves differ?
"""

import argparse
import sys
from pathlib import Path

import torch
import torch.nn as nn
import torch.nn.functional as F

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import new_figure, save_figure, show
from dm02_encoder_element import padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model

PAD, START, END = 0, 1, 2
VOCAB = 20  # so the numbers to reverse are 3 to 19
SHORTEST, LONGEST = 4, 8  # how many numbers a list has
BATCH_SIZE = 48
STEPS_PER_EPOCH = 100
EPOCHS = 6
LEARNING_RATE = 0.003
WARM_UP = 50  # for this many steps, the learning rate rises from 0


def make_batch(size: int) -> "tuple[torch.Tensor, torch.Tensor]":
    """New random lists and their reversals. All are padded as if they had LONGEST numbers."""
    sources = []
    targets = []
    for length in torch.randint(SHORTEST, LONGEST + 1, (size,)).tolist():
        numbers = torch.randint(END + 1, VOCAB, (length,)).tolist()  # `length` random whole numbers
        padding = [PAD] * (LONGEST - length)
        sources.append(numbers + [END] + padding)
        targets.append([START] + numbers[::-1] + [END] + padding)
    return torch.tensor(sources), torch.tensor(targets)  # [size, LONGEST + 1], [size, LONGEST + 2]


def compute_loss(model: EncoderDecoder, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Lesson 8's loss, averaged over all the tokens to predict. Padding does not count."""
    reads = target[:, :-1]  # [batch, length]
    predicts = target[:, 1:]  # [batch, length]
    target_mask = padding_mask(reads) & subsequent_mask(reads.size(1))
    log_probabilities = model(source, reads, padding_mask(source), target_mask)  # [batch, length, VOCAB]
    # nll_loss is nn.NLLLoss as a function. It wants one row for each token, so we join the first two axes.
    return F.nll_loss(log_probabilities.flatten(0, 1), predicts.flatten(), ignore_index=PAD)


def train(model: EncoderDecoder, epochs: int, learning_rate: float) -> "list[float]":
    """Train the model, and return the loss of every step."""
    steps = epochs * STEPS_PER_EPOCH
    # Adam follows an average of the recent gradients. The betas, which are the paper's, say how recent.
    optimiser = torch.optim.Adam(model.parameters(), lr=learning_rate, betas=(0.9, 0.98))

    def share_of_rate(step: int) -> float:
        """Rise from 0 at first, while the gradients are unreliable. Then fall to 0, so that the model settles."""
        return min((step + 1) / WARM_UP, 1 - step / steps)

    # Each step's learning rate is learning_rate * share_of_rate(step).
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, share_of_rate)
    model.train()
    losses = []
    for epoch in range(1, epochs + 1):
        for _ in range(STEPS_PER_EPOCH):
            source, target = make_batch(BATCH_SIZE)
            loss = compute_loss(model, source, target)
            optimiser.zero_grad()  # clear the last step's gradients, or the new ones would be added to them
            loss.backward()  # compute the gradient of every parameter
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # shrink the gradients if their size is above 1
            optimiser.step()  # update the parameters
            schedule.step()  # set the next step's learning rate
            losses.append(loss.item())
        mean_loss = sum(losses[-STEPS_PER_EPOCH:]) / STEPS_PER_EPOCH
        show(f"epoch {epoch} of {epochs}: mean loss", f"{mean_loss:.4f}")
    return losses


@torch.no_grad()  # this line switches gradients off in the function below, which saves time and memory
def greedy_decode(model: EncoderDecoder, source: torch.Tensor, max_length: int) -> torch.Tensor:
    """Write `max_length` tokens after the start token, always choosing the likeliest."""
    model.eval()
    source_mask = padding_mask(source)
    encoder_output = model.encode(source, source_mask)
    written = torch.full((len(source), 1), START)  # [batch, 1], filled with START
    for _ in range(max_length):
        decoder_output = model.decode(written, encoder_output, source_mask, subsequent_mask(written.size(1)))
        log_probabilities = model.generator(decoder_output[:, -1])  # [batch, VOCAB]: only the last position is new
        token = log_probabilities.argmax(dim=-1)  # [batch]
        finished = (written == END).any(dim=1)  # [batch]: True for a list that has its end token already
        token[finished] = PAD  # writes PAD only where `finished` is True
        written = torch.cat([written, token.unsqueeze(1)], dim=1)
    return written  # [batch, 1 + max_length]


def share_right(model: EncoderDecoder, source: torch.Tensor, target: torch.Tensor) -> float:
    """The fraction of the lists in which the model writes every token correctly."""
    written = greedy_decode(model, source, LONGEST + 1)
    is_right = (written == target).all(dim=1)  # [batch]
    return is_right.sum().item() / len(is_right)


def numbers_in(ids: torch.Tensor) -> "list[int]":
    """One list, without its padding, start token and end token."""
    return [token for token in ids.tolist() if token not in (PAD, START, END)]


def name_run() -> str:
    """A name that no earlier run's figure has: p0_run1, then p0_run2, and so on."""
    number = 1
    while list(Path("figures").glob(f"p0_run{number}_*")):
        number += 1
    return f"p0_run{number}"


def draw_curve(losses: "list[float]", name: str) -> None:
    """Draw the loss of every step."""
    figure = new_figure(6, 3.5)
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses)
    axes.set_title("The loss during training")
    axes.set(xlabel="step", ylabel="loss", ylim=(0, None))
    save_figure(figure, f"{name}_curve.png")


def draw_attention(model: EncoderDecoder, numbers: "list[int]", name: str) -> None:
    """Draw where the decoder looks in the source while it writes each token."""
    written = greedy_decode(model, torch.tensor([numbers + [END]]), len(numbers) + 1)
    cross_attention = model.decoder.layers[-1].src_attn  # that of the last decoder layer
    weights = cross_attention.attn[0].mean(dim=0)  # [queries, keys]: the mean of the heads
    names = {PAD: "<pad>", START: "<start>", END: "<end>"}
    columns = [names.get(token, token) for token in numbers + [END]]
    rows = [names.get(token, token) for token in written[0, 1:].tolist()]
    figure = new_figure(5.5, 4.5)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(weights.tolist(), cmap="Blues", vmin=0, vmax=1))
    axes.set_title("Cross-attention weights")
    axes.set(xlabel="the source token that it looks at", xticks=range(len(columns)), xticklabels=columns)
    axes.set(ylabel="the token that the decoder writes", yticks=range(len(rows)), yticklabels=rows)
    save_figure(figure, f"{name}_attention.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a small Transformer to reverse lists of numbers.")
    parser.add_argument("--seed", type=int, default=0, help="another seed gives other random numbers")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="how long to train")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the learning rate")
    parser.add_argument("--show", action="store_true", help="open the figures")
    options = parser.parse_args()
    if not (options.epochs > 0 and options.lr > 0):
        parser.error("--epochs and --lr must be above 0")

    torch.manual_seed(options.seed)
    model = make_model(VOCAB, VOCAB, N=2, d_model=48, d_ff=96, head=4, dropout=0.0, norm_first=True)
    source, target = make_batch(500)  # for testing only: training makes its own lists
    print("Before training, on 500 test lists (a loss somewhat above an even guess's ln 20 = 3.0 is normal):")
    show("loss", compute_loss(model, source, target))
    show("lists that are exactly right", f"{share_right(model, source, target):.1%}")

    print("\nTraining. The loss should fall towards 0:")
    losses = train(model, options.epochs, options.lr)

    print("\nAfter training, on the same 500 lists:")
    show("loss", compute_loss(model, source, target))
    show("lists that are exactly right", f"{share_right(model, source, target):.1%}")

    print("\nThree of those lists, and what the model writes:")
    written = greedy_decode(model, source[:3], LONGEST + 1)
    for row in range(3):
        show(str(numbers_in(source[row])), numbers_in(written[row]))

    name = name_run()
    draw_curve(losses, name)
    draw_attention(model, [5, 9, 4, 17, 12, 8, 3], name)
