"""Work out what each parameter of a student's function is for.

A name is only a hint for how to call the code, never a ground for a verdict. Where the names say
nothing, every order is offered, the lessons' first.
"""

from __future__ import annotations

import inspect
import itertools
import re
from typing import Any, Callable, Mapping, NamedTuple, Sequence

_SOURCE = r"(source|src|enc|encoder|input|in|memory|mem|cross|x)"
_TARGET = r"(target|tgt|trg|tar|dec|decoder|output|out|y)"
_ATTENTION = r"(attn|atten|attention|att|mha)"

# Matched against the whole name, in lower case and without underscores. The first role on offer that matches wins.
PATTERNS = {
    "source_mask": rf"{_SOURCE}.*mask|(pad|padding)mask",
    "target_mask": rf"(?!.*(enc|src|source|mem|cross))({_TARGET}|self|causal|lookahead|future|subsequent).*mask",
    "mask": r".*mask",
    "dropout": r".*drop.*|p|rate",
    "norm_first": r"normfirst|pre(layer)?(norm|ln)|normalizebefore",
    "eps": r".*eps(ilon)?",
    "pad": r"pad.*|.*pad(id|idx|index)",
    "max_len": r"max.*|(seq|sequence|context)len(gth)?|npositions?",
    "source_vocab": rf"n?{_SOURCE}.*voca.*",
    "target_vocab": rf"n?{_TARGET}.*voca.*",
    "vocab": r".*voca.*|(n|num)(embeddings|tokens?|words|classes)",
    "d_k": r"d[kqv]|headdim|dhead|headsize|dim[kv]",
    "heads": r"h|(n|num|nb)?(attention)?heads?(num|count|n)?",
    "count": r"n|(n|num)(encoder|decoder|enc|dec)?(layers?|blocks?)|layers?(num|count)|depth",
    "d_ff": r"(d|dim)?(ff|ffn|feedforward|inner|intermediate)(hidden)?(dim|size)|(d|dim)(ff|ffn|feedforward|inner)"
    r"|ffn?hidden",
    "width": r"dmodel|dimmodel|model(dim|size)|d?(emb|embed|embedding)(dim|size)|demb(ed)?|nembd|d|dim|width|size"
    r"|(n|num)?features?(size|dim)?|normalizedshape|(in|input)(dim|size|features)|d?hidden(size|dim)?",
    "src_attn": rf"({_SOURCE}|encdec).*{_ATTENTION}(block|layer)?",
    "self_attn": rf"(self|masked|mask).*{_ATTENTION}(block|layer)?",
    "feed_forward": r"(pos|positionwise)?(ff|ffn|feedforward|mlp)(block|layer|net|network)?",
    "layers": r"layers|blocks",
    "layer": r"(encoder|decoder|enc|dec)?(layer|block)|module",
    "source_position": rf"{_SOURCE}(pos.*|pe)",
    "target_position": rf"{_TARGET}(pos.*|pe)",
    "source_embed": rf"{_SOURCE}emb.*",
    "target_embed": rf"{_TARGET}emb.*",
    "encoder": r"enc(oder)?",
    "decoder": r"dec(oder)?",
    "generator": r"gen(erator)?|proj.*|output(layer)?",
    "query": r"q|query|queries|(x|input)q",
    "key": r"k|keys?|(x|input)k",
    "value": r"v|values?|(x|input)v",
    "memory": r"m|mem|memory|context|(enc|encoder|e)(out|outputs?|result|src|hidden|states)?",
    "source": r"(source|src|enc)(x|ids|tokens|seq|inputs?)?",
    "target": r"(target|tgt|trg|dec)(y|ids|tokens|seq|inputs?)?",
    "sublayer": r"sub(layer)?(fn|func)?|f|fn|func",
    "x": r"x|y|inputs?|(input|token)?ids|tokens|seq|data|hidden(states)?|src|tgt|trg|target|(enc|dec)inputs?",
    "device": r"device",
}

Parameter = inspect.Parameter


class Plan(NamedTuple):
    """Which role goes to which parameter."""

    parameters: Sequence[Parameter]
    roles: dict[str, str]  # parameter name -> role
    guessed: bool

    def call(self, function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
        """By position where possible: a wrapper round the function may not know its keywords."""
        args, kwargs, by_position = [], {}, True
        for parameter in self.parameters:
            role = self.roles.get(parameter.name)
            by_position = by_position and role is not None and parameter.kind != Parameter.KEYWORD_ONLY
            if role is not None and by_position:
                args.append(values[role])
            elif role is not None:
                kwargs[parameter.name] = values[role]
        return function(*args, **kwargs)


def role_of(name: str, offered: Sequence[str]) -> str | None:
    plain = name.lower().replace("_", "")
    return next((role for role, pattern in PATTERNS.items() if role in offered and re.fullmatch(pattern, plain)), None)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """Of a class, those of `__init__`. Without `self`, `*args` and `**kwargs`."""
    target = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    parameters = list(inspect.signature(target).parameters.values())
    return [
        parameter
        for parameter in parameters[isinstance(function, type) :]
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    ]


def plans(parameters: Sequence[Parameter], needed: Sequence[str], optional: Sequence[str] = ()) -> list[Plan]:
    """The ways to hand out the roles. None, if a parameter without a default would be left over."""
    roles: dict[str, str] = {}
    unknown = []
    # "hidden" comes last, so that FeedForward(hidden, d_model) finds the width taken.
    for parameter in sorted(parameters, key=lambda parameter: "hidden" in parameter.name):
        role = role_of(parameter.name, [*needed, *optional])
        if role == "width" and role in roles.values() and "d_ff" in [*needed, *optional]:
            role = "d_ff"
        if role and (role not in roles.values() or role in ("dropout", "d_k", "count", "pad")):
            roles[parameter.name] = role
        else:
            unknown.append(parameter)
    unknown.sort(key=list(parameters).index)
    free = [role for role in needed if role not in roles.values()]
    required = [parameter for parameter in unknown if parameter.default is Parameter.empty]
    one_over = len(required) == len(free) + 1 and "dropout" in optional and "dropout" not in roles.values()
    if one_over:
        roles[required.pop().name] = "dropout"
    if len(required) > len(free):
        return []
    spare = [parameter for parameter in unknown if parameter.default is None or type(parameter.default) is int]
    slots = [parameter.name for parameter in [*required, *spare][: len(free)]]
    guessed = bool(free) or one_over  # some role was not found by its name
    orders = itertools.islice(itertools.permutations(free, len(slots)), 24)
    return [Plan(parameters, {**roles, **dict(zip(slots, order))}, guessed) for order in orders]
