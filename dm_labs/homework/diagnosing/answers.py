"""Tell from a loss's graph what the model's answers are, and what is right for each.

An ANSWER is one row of scores, such as those for one next token. In regression, it is one predicted number or vector.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dm_labs.recording.forwards import CLASS_LOSSES, LOSSES
from dm_labs.recording.graph import Graph, Operation, gradients
from dm_labs.recording.places import Stack
from dm_labs.recording.tape import PRODUCTS
from dm_labs.recording.training import class_axis, class_targets

LOCATED = 64  # answers whose positions are looked for
STEP = 1.1  # between the marks that tell them apart. It is wide enough for bfloat16


@dataclass
class Answers:
    loss: Tensor
    scores: Operation
    axis: int | None  # of the classes, or of the numbers in a predicted vector
    targets: Tensor  # [answers]: a class, or the first of the right numbers
    counted: Tensor  # [answers]: whether the loss depends on it
    stack: Stack  # of the loss
    ignore_index: int | None = None

    def seed(self, chosen: Tensor, marks: Tensor | None = None) -> Tensor:
        """A gradient that is random for the chosen answers, and 0 for the others."""
        shape = list(self.scores.shape)
        width = 1 if self.axis is None else shape.pop(self.axis)
        noise = torch.randn(len(chosen), width, generator=torch.Generator().manual_seed(0))
        rows = torch.zeros(len(self.targets), width)
        rows[chosen] = noise if marks is None else noise * marks[:, None]
        return rows.view(shape) if self.axis is None else rows.view(*shape, width).movedim(-1, self.axis)

    def some(self) -> Tensor:
        """The first few that count, and others from all over the batch."""
        counted = self.counted.nonzero()[:, 0]
        others = torch.randperm(len(counted), generator=torch.Generator().manual_seed(0))[: LOCATED - 8]
        return torch.cat([counted[:8], counted[others]]).unique()

    def locate(self, chosen: Tensor, last: Operation) -> Tensor | None:
        """[chosen, 2]: the one place on the first two axes of `last` that each answer is made from, if there is one.

        The script may have flattened, cut or picked its scores in any way. So each answer's gradient is multiplied by
        a mark of its own, which is then read off where that gradient arrives.
        """
        sizes = []
        for marks in (None, STEP ** torch.arange(len(chosen))):
            (gradient,) = gradients(self.loss, [last], self.scores, self.seed(chosen, marks))
            if gradient is None:
                return None
            sizes.append(gradient.float().abs().reshape(last.batched_shape).sum(-1).cpu())
        places = sizes[0].nonzero()
        numbers = ((sizes[1] / sizes[0])[sizes[0] != 0].log() / math.log(STEP)).round().long()
        return places[numbers.argsort()] if sorted(numbers.tolist()) == list(range(len(chosen))) else None


def output_layer(graph: Graph) -> Operation | None:
    """The last product with a matrix of weights, which may have been transposed first."""
    products = [one for one in graph.operations if one.name in PRODUCTS]
    return next((one for one in products[::-1] if one.weights or any(not x.inputs for x in one.inputs)), None)


def is_softmax_gradient(gradient: Tensor) -> bool:
    """Raising all scores alike changes no probability, so behind a softmax each row's gradient sums to 0."""
    return gradient.size(-1) > 1 and bool(gradient.float().sum(-1).abs().sum() < 0.02 * gradient.float().abs().sum())


def find_answers(loss: Tensor, graph: Graph) -> Answers | None:
    """Those of torch's loss function with the most answers; or else those of the output layer."""
    known = [one for one in graph.operations if one.name in LOSSES and one.details["scores"].grad_fn in graph.by_node]
    known = [one for one in known if one.details["scores"].dim() > (one.name in CLASS_LOSSES)]
    chosen = max(known, key=lambda one: one.details["target"].numel(), default=None)
    scores = graph.by_node[chosen.details["scores"].grad_fn] if chosen else output_layer(graph)
    gradient = gradients(loss, [scores])[0] if scores else None
    if scores is None or gradient is None:
        return None
    gradient = gradient.float().cpu()
    axis: int | None = -1 if gradient.dim() > 1 else None
    targets = torch.full(gradient.shape[:axis], math.nan)
    if chosen and chosen.name in CLASS_LOSSES:
        axis = class_axis(chosen.name)
        targets = class_targets(chosen.details["target"].cpu(), axis, None if chosen.name == "kl_div" else -100)
    elif chosen and chosen.details["target"].shape == gradient.shape:
        axis = -1 if gradient.dim() > 2 else None
        targets = chosen.details["target"].float().cpu()
        targets = targets[..., 0] if axis else targets
    elif not chosen and is_softmax_gradient(gradient):  # by hand: the gradient is the probabilities minus the target
        targets = gradient.argmin(-1)
    counted = (gradient != 0) if axis is None else (gradient != 0).any(axis)
    if targets.numel() != counted.numel() or not counted.any():
        return None
    stack = (chosen or graph.operations[-1]).stack
    ignore_index = chosen.details["ignore_index"] if chosen else None
    return Answers(loss, scores, axis, targets.flatten(), counted.flatten(), stack, ignore_index)
