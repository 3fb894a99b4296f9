"""A model's other methods, such as `generate` or `decode`, must compute what `forward` computes."""

from __future__ import annotations

import contextlib
import inspect
import re
from typing import Any, Callable, Iterator

import torch
from torch import Tensor

from dm_labs.homework.checking import crashes, roles
from dm_labs.homework.checking.call import in_two_steps, method_of
from dm_labs.homework.checking.outcomes import Miswired, Wrong
from dm_labs.homework.checking.rules.masking import patterns
from dm_labs.homework.checking.rules.numbers import close, sums_to_one
from dm_labs.homework.checking.run import Mixing, Run
from dm_labs.homework.checking.trial import Trial
from dm_labs.homework.language import tr
from dm_labs.recording.holders import tensors_held

PROMPT, STEPS = 4, 3  # the tokens that a method is given, and is asked to write


class EnoughSteps(BaseException):
    """Ends a method that writes on and on."""


class ShortRun(Run):
    most_mixings = 0

    def see_mixing(self, *seen: Any) -> None:
        super().see_mixing(*seen)
        if len(self.all_mixings) > self.most_mixings:
            raise EnoughSteps


def other_methods(trial: Trial) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Those that use the model, and that no other method uses."""
    for node in trial.subject.functions if trial.subject.is_module else []:
        is_spare = trial.subject.words[node.name] == 1 or node.name == "generate"
        if is_spare and not node.name.startswith("_") and node.name not in ("forward", "encode", "decode", "project"):
            method = inspect.getattr_static(trial.module, node.name, None)
            if inspect.isfunction(method):
                yield node.name, inspect.unwrap(method).__get__(trial.module)


def arguments_for(trial: Trial, method: Callable[..., Any]) -> dict[str, Any] | None:
    """None unless it takes the model's input first, and each other name tells what it wants."""
    prompt = trial.turn(trial.inputs.get("memory", trial.x)[:1, :PROMPT]).clone()
    numbers = {"new|step": STEPS, "max": PROMPT + STEPS, "start|[bs]os": 1, "end|eos": 2, "pad": 0, "device": "cpu"}
    parameters = roles.parameters_of(method)
    if not parameters or not roles.role_of(parameters[0].name, ["x", "source"]):
        return None
    arguments: dict[str, Any] = {parameters[0].name: prompt}
    for parameter in parameters[1:]:
        known = [value for pattern, value in numbers.items() if re.search(pattern, parameter.name)]
        if parameter.default is parameter.empty and not known:
            return None
        if parameter.default is parameter.empty or (known and known[0] in (STEPS, PROMPT + STEPS)):
            arguments[parameter.name] = known[0]
    return arguments


def hides_future(mixing: Mixing) -> bool:
    return not mixing.weights.triu(1).any()


def methods_agree(trial: Trial) -> None:
    run = trial.run(patterns(trial, is_causal=True))
    causal = list(filter(hides_future, run.all_mixings))
    for name, method in other_methods(trial):
        arguments = arguments_for(trial, method)
        if arguments is None:
            continue
        other = ShortRun({}, trial.is_norm)
        other.most_mixings = (STEPS + 2) * len(run.all_mixings)
        result = None
        try:
            with contextlib.suppress(EnoughSteps), torch.enable_grad(), other.observing():
                result = method(**arguments)
        except Exception as error:
            if crashes.plain_bug(error, trial.submission) or (
                isinstance(other.latest, tuple) and isinstance(error, TypeError)
            ):
                raise Miswired(
                    tr("`{name}` fails on any input ({error})", name=name, error=crashes.text_of(error)),
                    crashes.stack_of(error),
                ) from None
            continue
        several = [one for one in other.all_mixings if one.weights.size(-1) == one.weights.size(-2) > 1]
        is_decoded = len(several) >= len(run.all_mixings)
        if causal and is_decoded and not any(map(hides_future, several)):
            message = tr(
                "`{name}` runs the decoder without the causal mask that `forward` uses, "
                "so it decodes with another model than it trained",
                name=name,
            )
            raise Wrong(message, several[-1].stack)
        prompt = next(x for x in arguments.values() if torch.is_tensor(x))
        if (
            name == "generate"
            and len(trial.inputs) == 1
            and isinstance(result, Tensor)
            and not trial.subject.says("Break")
        ):
            if torch.equal(result, trial.turn(trial.x[:1, :PROMPT])) and result.shape == prompt.shape:
                raise Wrong(tr("`generate` returned its prompt with nothing added: is the longer sequence kept?"))


def two_steps_agree(trial: Trial) -> None:
    """Decoding uses `encode` and `decode`, and training `forward`. With one target word, no mask can matter."""
    model = trial.module
    if (
        not (hasattr(model, "encode") and hasattr(model, "decode"))
        or method_of(model).__name__ != type(model).forward.__name__
    ):
        return
    first = trial.x[:, :1]
    try:
        run = trial.run(given=dict.fromkeys(trial.call.named(*roles.MASKS)), x=first)
        in_two = in_two_steps(model)(trial.turn(trial.inputs["memory"]), trial.turn(first), None, None)
    except Exception:
        return  # they may take other arguments than ours
    results = tensors_held([run.result, *(part.result for part in run.parts)])
    alike = [x for x in results if torch.is_tensor(in_two) and x.shape == in_two.shape]
    if alike and not any(
        close(in_two.log_softmax(-1), x.log_softmax(-1)) or close(in_two, x.softmax(-1)) for x in alike
    ):
        raise Wrong(
            tr(
                "`encode` and then `decode` give other numbers than `forward`, "
                "so it decodes with another model than it trained"
            )
        )


def scores_are_raw(trial: Trial) -> None:
    output = trial.base.output
    if sums_to_one(output) and float(output.detach().min()) >= 0:
        if trial.submission.says("CrossEntropyLoss|cross_entropy"):
            raise Wrong(
                tr("returns probabilities, on which cross-entropy takes a second softmax: return the raw scores")
            )
        trial.cautions.append(tr("returns probabilities, on which NLLLoss and CrossEntropyLoss hardly learn"))
