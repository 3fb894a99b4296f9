"""Work out what each parameter of a student's function is for.

A name is only a hint for how to call the code. Where the names say nothing, the lessons' order is taken.
"""

from __future__ import annotations

import functools
import inspect
import re
from typing import Any, Callable, Container, Mapping, NamedTuple, Sequence

from dm_labs.homework.pieces import plain

_SOURCE = r"(source|src|enc|encoder|input|inp|in|memory|mem|cross|context|x)"
_TARGET = r"(target|tgt|trg|tg|tar|dec|decoder|output|out|y)"
_ATTENTION = r"(attn|atten|attention|att|mha)"
_SIZE = r"(dim|dims|dimensions?|size|features?|channels?|width|units?)"
_TOKENS = r"(x|y|ids?|idx|tokens?|seqs?|sequences?|inp|inputs?|inputids|batch|words?|sent.*|data|tensor|emb.*)?"

# Matched against the whole name, in lower case and without underscores. The first role on offer that matches wins.
PATTERNS = {
    "config": r".*(config|cfg|hparams?)(uration)?|(model)?(args|params?)|opts?|options|hp|conf|settings",
    "source_mask": rf"(?!.*self)({_SOURCE}.*mask|.*(enc|src|source|mem|cross).*mask|mask(pad)?{_SOURCE})"
    r"|(pad|padding|e)mask|(is)?pad(ding)?",
    "target_mask": rf"({_TARGET}|self|slf|causal|lookahead|future|subsequent|d).*mask|mask(tril)?{_TARGET}",
    "mask": r".*mask.*|validlens?|.*(lengths|lens)|(is)?pad(ding)?",
    "dropout": r".*drop.*|p|rate|dp",
    "norm_first": r"normfirst|pre(layer)?(norm|ln)|normalizebefore",
    "eps": r".*(?<!st)eps(ilon)?",
    "pad": r".*pad.*",
    "device": r"device|dev",
    "base": r".*(theta|base).*",
    "scale": r"scal(e|ing)(factor)?|temp(erature)?|divfactor",
    "start": r"start.*|.*offset|i|(layer|block)(id|idx|index)",
    "positions": r"(token|input)?pos(itions?)?(ids?|idx|indices)?",
    "segments": r".*(segment|tokentype).*|segs?(ids?|label)?",
    "labels": r"targets?|labels?|y",
    "as_passed": r".*(freq|rope|rotary|cache|past|complex).*|(cos|sin).*|positionembeddings",
    "flag": r"(is|use|return|need|output)[a-z]+(?<!dim)(?<!size)|train(ing)?|.*bias|.*causal",
    "image_size": r"(img|image|picture)(size|dim|width|height|[hw])|side",
    "patch_size": r"patch(size|len|length|width|height)?",
    "patches": r"(n|num)patch(es)?",
    "colours": r"(in|input|n|num|img|image)?chan(nel)?s?",
    "batch": r"(max)?batchsize",
    "factor": r".*(expan|ratio|mult(?!i)|multipl).*",
    "length": r"(?!.*max)(.*(seq|sequence|sent).*(len|length|size)|numsteps|(src|tgt|trg)len)",
    "max_len": r"max(?!.*(batch|iter|step|epoch|norm|new|vocab)).*|.*max(len|pos).*"
    r"|.*(seq|context|ctx|sent).*(len|size|window).*|n(um)?(pos|positions?|ctx)|blocksize|context",
    "source_vocab": rf"(n|num)?{_SOURCE}.*(voca|dict).*|.*voca.*{_SOURCE}(size)?",
    "target_vocab": rf"(n|num)?{_TARGET}.*(voca|dict).*|.*voca.*{_TARGET}(size)?",
    "vocab": r".*(voca|dictionary).*|(n|num)(embeddings|tokens?|words|class(es)?|labels)|classes",
    "d_k": rf"(d|dim)[kqv]|[kqv]dim|(att.*)?head{_SIZE}|(d|dim)(per)?head"
    rf"|d(key|value|feature|querie|query)s?|qkv.*{_SIZE}",
    "kv_heads": r".*(kv|keyvalue).*(heads?|groups?)",
    "heads": r"n?h|.*heads?(num|count|n)?",
    "count": r"n|nx|(n|num|nb|no).*(layers?|blocks?|coders?|stacks?)|.*(layer|block)s?(num|count)|depth",
    "d_ff": rf"(?!.*(input|output))((d|dim|n)?(ff|ffn|pf|fc|feedforward|inner|intermediate|mlp|filter|linear).*"
    rf"({_SIZE}|hid.*)|(d|dim|n|hidden)(ff|ffn|pf|feedforward|inner|h|mlp).*)",
    "width": rf".*{_SIZE}(?<!batchsize)(?<!kernelsize)|(d|n|num|dim)?(model|emb|embd|embed|embedding|hid|hiddens?)"
    r"|d(in|out|wordvec)?|features?(in|out)|norm.*shape|ffnnum(in|out)puts?",
    "src_attn": rf"({_SOURCE}|encdec).*{_ATTENTION}(block|layer)?",
    "self_attn": rf"(self|masked|mask|multihead)?{_ATTENTION}(block|layer)?|(self|mask).*{_ATTENTION}.*",
    "feed_forward": r"(pos|positionwise)?(ff|ffn|feedforward|mlp)(block|layer|net|network)?",
    "layers": r"(encoder|decoder|enc|dec)?(layers|blocks)",
    "layer": r"(encoder|decoder|enc|dec)?(layer|block)|module",
    "source_position": rf"{_SOURCE}(pos.*|pe)",
    "target_position": rf"{_TARGET}(pos.*|pe)",
    "source_embed": rf"{_SOURCE}emb.*",
    "target_embed": rf"{_TARGET}emb.*",
    "encoder": r"enc(oder)?",
    "decoder": r"dec(oder)?",
    "generator": r"gen(erator)?|proj(ection)?(layer)?|output(layer)?",
    "query": r"x?q|quer(y|ies)(seq.*)?|inputq|q(uery)?(in|inputs?|states?)",
    "key": r"x?k|keys?|inputk|k(ey)?(in|inputs?|states?)",
    "value": r"x?v|values?|inputv|v(alue)?(in|inputs?|states?)",
    "memory": r"z|mem|memory|context|x?kv|keyvalue.*|"
    r"(enc|encoder|encoded|e)(layer)?(outs?|outputs?|result|src|hidden.*|states?)?",
    "source": rf"(source|src|enc|encoder){_TOKENS}",
    "target": rf"(target|tgt|trg|tg|tar|dec|decoder){_TOKENS}",
    "sublayer": r"sub(layer)?(fn|func|out.*)?|f|fn|func",
    "x": rf"(input|in|token|src|source|enc|encoder|tgt|trg|target|dec|decoder)?{_TOKENS}"
    r"|hidden(states?)?|h|(token)?indices",
}
NUMBERS = ["dropout", "eps", "pad", "device", "base", "scale", "start", "batch", "factor", "length", "max_len"]
NUMBERS += ["image_size", "patch_size", "patches", "colours", "source_vocab", "target_vocab", "vocab"]
NUMBERS += ["d_k", "kv_heads", "heads", "count", "d_ff", "width"]
MASKS = ("mask", "source_mask", "target_mask")
IN_ANY_CALL = ["config", "dropout", "pad", "device", "start", "positions", "segments", "as_passed", "flag", "d_k"]
IN_ANY_CALL += ["scale"]
IN_ANY_CONSTRUCTOR = ["config", "norm_first", "as_passed", "flag", *NUMBERS]
PARTS = {  # the roles that are modules themselves
    **dict.fromkeys(["self_attn", "src_attn"], "MultiHeadAttention"),
    **dict.fromkeys(["layer", "layers"], "EncoderLayer"),
    **dict.fromkeys(["source_embed", "target_embed"], "Embedding"),
    **dict.fromkeys(["source_position", "target_position"], "PositionEncoding"),
    **{"feed_forward": "FeedForward", "encoder": "Encoder", "decoder": "Decoder", "generator": "Generator"},
}

Parameter = inspect.Parameter


class Plan(NamedTuple):
    roles: dict[str, str]  # a parameter's name -> its role
    guessed: set[str]  # the roles that no name asked for


@functools.lru_cache(maxsize=None)
def roles_of(name: str) -> list[str]:
    return [role for role, pattern in PATTERNS.items() if re.fullmatch(pattern, plain(name))]


def role_of(name: str, offered: Container[str]) -> str | None:
    return next((role for role in roles_of(name) if role in offered), None)


def parameters_of(function: Callable[..., Any]) -> list[Parameter]:
    """Of a class, those of `__init__`. Without `self`, `*args` and `**kwargs`."""
    target = function.__init__ if isinstance(function, type) else function  # type: ignore[misc]
    parameters = list(inspect.signature(target).parameters.values())
    return [
        parameter
        for parameter in parameters[isinstance(function, type) :]
        if parameter.kind not in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    ]


def roles_by_name(parameters: Sequence[Parameter], needed: Sequence[str], optional: Sequence[str]) -> dict[str, str]:
    roles: dict[str, str] = {}
    for parameter in parameters:
        role = role_of(parameter.name, [*needed, *optional])
        role = role or ("mask" if "mask" in parameter.name and {*MASKS} & {*needed} else None)
        annotation = str(parameter.annotation)
        if re.search("Config|Args|Params", annotation):
            role = "config"
        elif role in PARTS and (type(parameter.default) is int or re.search(r"\bint\b", annotation)):
            role = "count" if role == "layers" else None
        if role != "norm_first" and isinstance(parameter.default, (bool, str)) and role != "device":
            roles[parameter.name] = "as_it_is"
        elif role and (role not in roles.values() or role in (*NUMBERS, *IN_ANY_CALL, *MASKS)):
            roles[parameter.name] = role
    widths = [name for name, role in roles.items() if role == "width"]
    hidden = [name for name in widths if "hid" in name.lower()]
    if hidden and len(widths) > 1 and "d_ff" in needed and "d_ff" not in roles.values():
        roles[hidden[-1]] = "d_ff"  # as in FeedForward(d_model, hidden)
    return roles


def plan(parameters: Sequence[Parameter], forms: str, optional: Sequence[str], masks: Container[str] = ()) -> Plan:
    """Take the form that explains most of the names. Its other roles go, in order, to the parameters that are left.

    `masks` names those that were seen to get a mask.
    """

    def fit(needed: list[str]) -> tuple[int, int, int]:
        named = roles_by_name(parameters, needed, optional)
        unknown = sum(
            one.name not in named and one.name not in masks and one.default is one.empty for one in parameters
        )
        free = set(needed) - set(named.values())
        has_other_mask = any(one.name not in named and (one.name in masks or one.default is None) for one in parameters)
        options = [free - {*MASKS}] if has_other_mask else [free, free - {*MASKS}]
        mismatch = min(abs(len(wanted) - unknown) for wanted in options)
        return len(named), -len(free & {*PARTS}) * bool(named), -mismatch

    needed = max((form.split() for form in forms.split("|")), key=fit)
    roles = roles_by_name(parameters, needed, optional)
    roles.update({one.name: "mask" for one in parameters if one.name in masks and {*MASKS} & {*needed}})
    free = [role for role in needed if role not in roles.values()]
    left = [one.name for one in parameters if one.name not in roles and is_open(one)]
    guessed = dict(zip(left, free))
    return Plan({**roles, **guessed}, set(guessed.values()))


def is_open(parameter: Parameter) -> bool:
    """Whether it may be given a role that its name does not ask for."""
    return parameter.default is parameter.empty or (parameter.default is None and not roles_of(parameter.name))


def invoke(function: Callable[..., Any], signature: Any, arguments: Mapping[str, Any]) -> Any:
    """Call it with arguments by name. They go by position where possible, as a wrapper may not know the names."""
    args = []
    by_name = dict(arguments)
    for parameter in parameters_of(signature):
        if parameter.name not in by_name or parameter.kind == Parameter.KEYWORD_ONLY:
            break
        args.append(by_name.pop(parameter.name))
    return function(*args, **by_name)
