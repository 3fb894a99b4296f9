"""Project 4b: write the loss, the optimizer, gradient clipping and the schedule by hand.

    python -m dm_projects.p4b_optimizer [TEXT] [--seed N] [--epochs N] [--lr RATE]

So far, torch did the learning for us. Here we write its four pieces, and train project 4's GPT twice: once with ours,
and once with torch's. Both runs start from the same weights and see the same batches, so their losses should agree.

CROSS-ENTROPY is minus the log of the right token's probability. But exp(100) is too large for a float32. So we first
subtract the highest score from all the scores, which changes no probability.

    loss = log(sum(exp(scores))) - scores[target]

ADAM keeps two running averages for each weight: m of its gradient g, and v of g^2. Dividing by sqrt(v) gives every
weight a step of about the same size. Both averages start at 0, so at step t they are too small by a factor of
1 - beta^t. Dividing by that factor is the BIAS CORRECTION.

    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g^2
    w = w - lr * weight_decay * w - lr * (m / (1 - beta1^t)) / (sqrt(v / (1 - beta2^t)) + eps)

WEIGHT DECAY pulls each weight towards 0. Plain Adam adds it to the gradient, where sqrt(v) rescales it.
AdamW applies it to the weight directly. That is the only difference.

GRADIENT CLIPPING treats all the gradients as one long vector. If that is longer than a limit, it is scaled down to
the limit. Its direction stays the same.

The COSINE SCHEDULE raises the learning rate in a straight line, which is the WARM-UP. Then it lowers the rate
along half a cosine wave, from its peak to a floor.

TEXT is project 4's format: any plain text in UTF-8.

Papers: "Adam" (Kingma and Ba, 2015), algorithm 1; "Decoupled Weight Decay Regularization" (Loshchilov and
Hutter, 2019).

Try:
- In `cross_entropy`, delete the line that subtracts the highest score. Which printed number changes?
- In `AdamW.step`, leave out the bias correction. How far does a weight move in the first step?
"""

import argparse
import math
import sys
from pathlib import Path
from typing import Any, Callable, Iterable

import torch
import torch.nn as nn
import torch.nn.functional as F

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import new_figure, show
from dm_projects.drawing import save_new_figure
from dm_projects.helpers import parse_arguments, progress
from dm_projects.p2_translate import evaluate, on_device_of
from dm_projects.p4_gpt import GPT, SIZES, build_model, make_batches, next_tokens, score_text, split_text, toy_text
from dm_projects.reading import read_text
from dm_projects.saving import fingerprint, name_run, save

EPOCHS = 5
LEARNING_RATE = 1e-3  # the peak
FLOOR = 0.1  # the last learning rate, as a share of the peak
WARM_UP = 0.1  # as a share of all the steps
BETAS = (0.9, 0.98)
WEIGHT_DECAY = 0.01
MAX_NORM = 1.0


def cross_entropy(scores: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean loss, from scores [..., classes] and the right classes [...]."""
    if scores.shape[:-1] != targets.shape:
        raise ValueError(
            f"scores {list(scores.shape)} need targets {list(scores.shape[:-1])}, not {list(targets.shape)}"
        )
    scores = scores - scores.max(dim=-1, keepdim=True).values  # the highest is now 0, so exp cannot overflow
    log_total = scores.exp().sum(dim=-1).log()  # [...]
    target_scores = scores.gather(-1, targets.unsqueeze(-1)).squeeze(-1)  # [...]
    return (log_total - target_scores).mean()


class AdamW(torch.optim.Optimizer):
    """The base class keeps the weights in `param_groups` and our averages in `state`. It also has `zero_grad`."""

    def __init__(
        self,
        params: "Any",
        lr: float = 1e-3,
        betas: "tuple[float, float]" = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.01,
    ) -> None:
        if min(lr, eps, weight_decay, *betas) < 0 or max(betas) >= 1:
            raise ValueError("no setting may be negative, and each beta must be below 1")
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self, closure: "Any" = None) -> "Any":
        """Update every weight that has a gradient. A `closure` is a function that computes the gradients first."""
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:  # each group can have its own settings
            beta1, beta2 = group["betas"]
            for weight in group["params"]:
                if weight.grad is None:  # frozen, or not used in this batch
                    continue
                state = self.state[weight]
                if not state:
                    state.update(step=0, m=torch.zeros_like(weight), v=torch.zeros_like(weight))
                state["step"] += 1
                state["m"] = beta1 * state["m"] + (1 - beta1) * weight.grad
                state["v"] = beta2 * state["v"] + (1 - beta2) * weight.grad.square()
                m = state["m"] / (1 - beta1 ** state["step"])  # the bias correction
                v = state["v"] / (1 - beta2 ** state["step"])
                weight -= group["lr"] * group["weight_decay"] * weight
                weight -= group["lr"] * m / (v.sqrt() + group["eps"])
        return loss


@torch.no_grad()
def clip_gradients(parameters: "Iterable[torch.Tensor]", max_norm: float) -> float:
    """Scale the gradients in place, so that their joint norm is at most `max_norm`. Return the norm before that."""
    if isinstance(parameters, torch.Tensor):
        parameters = [parameters]
    gradients = [weight.grad for weight in parameters if weight.grad is not None]
    norm = math.sqrt(sum(gradient.square().sum().item() for gradient in gradients))
    if norm > max_norm:
        for gradient in gradients:
            gradient *= max_norm / (norm + 1e-6)  # torch adds the 1e-6 too
    return norm


def cosine_schedule(step: int, peak: float, floor: float, warm_up: int, total: int) -> float:
    """The learning rate: 0 at step 0, `peak` at step `warm_up`, and `floor` from step `total` on."""
    if step < warm_up:
        return peak * step / warm_up
    if step >= total:
        return floor
    done = (step - warm_up) / (total - warm_up)  # from 0 to 1
    return floor + (peak - floor) * (1 + math.cos(math.pi * done)) / 2


def train_with(
    model: GPT,
    loss_function: Callable,
    optimizer: torch.optim.Optimizer,
    clip: Callable,
    train_batches: Any,
    valid_batches: Any,
    epochs: int,
) -> "tuple[list[float], list[float]]":
    """Project 2's loop, with the pieces that it is given. Return each step's loss and learning rate."""
    peak = optimizer.defaults["lr"]
    total = epochs * len(train_batches)
    losses: "list[float]" = []
    rates = []
    try:
        for epoch in range(1, epochs + 1):
            model.train()
            for batch in progress(train_batches, f"epoch {epoch}"):
                rate = cosine_schedule(len(losses), peak, FLOOR * peak, int(WARM_UP * total), total)
                for group in optimizer.param_groups:  # this is all that torch's schedulers do
                    group["lr"] = rate
                scores, targets = next_tokens(model, *on_device_of(model, batch))
                loss = loss_function(scores, targets)
                optimizer.zero_grad()
                loss.backward()
                clip(model.parameters(), MAX_NORM)
                optimizer.step()
                losses.append(loss.item())
                rates.append(rate)
            valid_loss, _ = evaluate(model, next_tokens, valid_batches)
            show(f"validation loss after epoch {epoch}", f"{valid_loss:.4f}")
    except KeyboardInterrupt:
        print("stopped early by Ctrl-C")
    return losses, rates


def draw_runs(our_losses: "list[float]", torch_losses: "list[float]", rates: "list[float]", name: str) -> None:
    """Draw both runs' losses, and the schedule that they share."""
    figure = new_figure(9, 3.5)
    left, right = figure.subplots(1, 2)
    left.plot(our_losses, linewidth=3, label="by hand")
    left.plot(torch_losses, linewidth=1, label="torch")
    left.set(title="training loss", xlabel="step")
    left.legend()
    right.plot(rates)
    right.set(title="learning rate", xlabel="step")
    save_new_figure(figure, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a GPT with a hand-written optimizer, and again with torch's.")
    parser.add_argument("path", nargs="?", default="", metavar="TEXT", help="a file of plain text")
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="each is as long as in project 4")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    text = read_text(args.path, "plain text, such as a novel") if args.path else toy_text()
    vocab, train_ids, valid_ids = split_text(text, SIZES["context"], args.path)
    train_batches, valid_batches = make_batches(train_ids, valid_ids, SIZES["context"])

    print("\nThe cross-entropy of the scores [1000, 999, 0], when class 1 is right:")
    scores = torch.tensor([[1000.0, 999.0, 0.0]])
    targets = torch.tensor([1])
    show("the formula as it stands", scores.exp().sum().log() - scores[0, 1])
    show("ours", cross_entropy(scores, targets))
    show("torch's", F.cross_entropy(scores, targets))

    print("\nAdamW's first step has the size of the learning rate, 0.1, however large the gradient is:")
    weights = nn.Parameter(torch.zeros(3))
    weights.grad = torch.tensor([0.01, 1.0, -100.0])
    AdamW([weights], lr=0.1).step()
    show("gradients", weights.grad)
    show("the weights move by", weights.detach())

    print("\nClipping those gradients to a norm of 1:")
    show("their norm before", f"{clip_gradients([weights], 1.0):.3f}")
    show("gradients after", weights.grad)

    print("\nTraining with our pieces:")
    torch.manual_seed(args.seed)
    model = build_model(len(vocab), SIZES).to(device)
    our_optimizer = AdamW(model.parameters(), args.lr, BETAS, weight_decay=WEIGHT_DECAY)
    our_losses, rates = train_with(
        model, cross_entropy, our_optimizer, clip_gradients, train_batches, valid_batches, args.epochs
    )
    run = name_run("p4b", args.path)
    record = fingerprint(score_text, model, vocab, examples=[text[:1000]])  # project 4's `load` opens this file
    save(run, sizes=SIZES, tokens=vocab.tokens, weights=model.state_dict(), fingerprint=record)

    print("\nTraining with torch's:")
    torch.manual_seed(args.seed)  # the same first weights, and the same batches
    twin = build_model(len(vocab), SIZES).to(device)
    torch_optimizer = torch.optim.AdamW(twin.parameters(), args.lr, BETAS, weight_decay=WEIGHT_DECAY)
    torch_clip = nn.utils.clip_grad_norm_
    torch_losses, _ = train_with(
        twin, F.cross_entropy, torch_optimizer, torch_clip, train_batches, valid_batches, args.epochs
    )

    print("\nThe two round differently, and in a long run the small differences grow:")
    our_loss = evaluate(model, next_tokens, valid_batches)[0]
    torch_loss = evaluate(twin, next_tokens, valid_batches)[0]
    show("validation loss: ours, torch's", f"{our_loss:.4f}, {torch_loss:.4f}")
    draw_runs(our_losses, torch_losses, rates, f"{run}_curves.png")
