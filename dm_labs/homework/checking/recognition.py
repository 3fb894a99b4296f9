"""Tell which piece each class or function is, by what it holds and computes. Its name is only a hint.

It goes by the text and not by a trial run, because a buggy piece misbehaves, or does not run at all.
"""

from __future__ import annotations

import ast
import functools
import re

import torch.nn as nn

from dm_labs.homework.checking import roles
from dm_labs.homework.checking.definitions import Definition, said_by
from dm_labs.homework.pieces import BY_NAME, OTHER, piece_called

LINEAR = r"Linear|Conv1[dD]"
PRODUCT = r"MatMult|matmul|bmm|einsum"
ACTIVATION = r"(?i)(new|leaky_?)?(relu|gelu|silu|elu|swish)\d?|act(ivation)?(_fn|_func)?"
CAUSAL = r"(?i)tri[lu]_?|.*(causal|subsequent|look_?ahead|nope[ae]k).*"
NORM = r"(?i)(?!.*normal_?$).*norm.*|ln_?\w?"
RECURRENT = r"(LSTM|GRU|RNN)(Cell)?"
PICTURES = r"Conv[23]d|(?i:.*patch.*)"
ATTENTIONS, NETWORKS = {"attention", "MultiHeadAttention"}, {"FeedForward", "SwiGLU"}
LAYERS = {"EncoderLayer", "DecoderLayer", "CausalLayer"}
ASSEMBLIES = LAYERS | {"Encoder", "Decoder", "EncoderDecoder", "LanguageModel"}


def recognise(definitions: list[Definition]) -> None:
    """Set the `uses` and the `piece` of each."""
    for definition in definitions:
        definition.uses = uses_of(definition, definitions)
    for definition in sorted(definitions, key=lambda definition: len(definition.within())):  # the parts first
        is_class = isinstance(definition.node, ast.ClassDef)
        definition.piece = BY_NAME.get(class_kind(definition) if is_class else function_kind(definition), OTHER)
    assemblies = [definition for definition in definitions if definition.piece.name in ASSEMBLIES]
    translates = any(assembly.piece.name in ("DecoderLayer", "Decoder") for assembly in assemblies)
    for definition in definitions:
        holders = {assembly.piece.name for assembly in assemblies if definition in assembly.within()[1:]}
        kind = definition.piece.name
        is_base = any(definition.value in getattr(other.value, "__mro__", ())[1:] for other in definitions)
        if is_base and definition.first_blank() and not definition.has_lessons_name:
            definition.piece = OTHER  # left blank for its subclasses
        elif kind == "EncoderLayer" and not (definition.name == kind or holders & {"EncoderDecoder", "DecoderLayer"}):
            is_causal = definition.says(CAUSAL, deep=True) and "enc" not in definition.name.lower()
            if "LanguageModel" in holders or (is_causal and not translates):
                definition.piece = BY_NAME["CausalLayer"]
        elif kind in ("FeedForward", "Embedding") and not (holders or piece_called(definition.name)):
            if not (kind == "FeedForward" and assemblies and definition.name.upper() == "MLP"):
                definition.piece = OTHER  # any small network looks like these


def uses_of(user: Definition, definitions: list[Definition]) -> list[Definition]:
    """Those that it names: what its own file means by the name, or else the nearest of that name."""
    found = []
    read = user.globals_read
    for word in user.words:
        named = [other for other in definitions if other.value is user.namespace.get(word)]
        named = [other for other in named if word in read or isinstance(other.value, type)]
        is_redefined = getattr(user.namespace.get(word), "__module__", None) == user.namespace.get("__name__", "")
        if not named and word[0].isupper() and (is_redefined or word not in user.namespace) and word not in vars(nn):
            named = [other for other in definitions if other.name == word]
        found += [other for other in named[-1:] if other is not user]
    return found


def with_helpers(definition: Definition) -> list[Definition]:
    """Itself, its base classes, and what it uses that is no piece: their code counts as its own."""
    found = [definition]
    for one in found:
        bases = getattr(one.value, "__mro__", ())
        found += [other for other in one.uses if (other.piece is OTHER or other.value in bases) and other not in found]
    return found


def parts_of(definition: Definition) -> set[str]:
    """The pieces that it builds or is handed: the student's own, PyTorch's, or the lessons'."""
    own = with_helpers(definition)
    used = [other for one in own for other in one.uses if other not in own]
    known = {other.name for other in [*own, *used]}
    calls = [node.func for one in own for node in ast.walk(one.node) if isinstance(node, ast.Call)]
    bases = [base for one in own for base in getattr(one.node, "bases", [])]
    names = {getattr(node, "attr", getattr(node, "id", "")) for node in [*calls, *bases]} - known
    foreign = [piece_called(name) for name in names if name[:1].isupper() or name.startswith("scaled_dot")]
    asked = [roles.role_of(p.name, roles.PARTS) for p in roles.parameters_of(definition.value) if p.default is p.empty]
    handed = [role for role in asked if role and not (role == "layers" and used)]  # that may be their number
    return {other.piece.name for other in used} | {p.name for p in foreign if p} | {roles.PARTS[r] for r in handed}


def inputs_of(definition: Definition) -> list[str | None]:
    """The roles of what `forward` needs, apart from masks and settings."""
    found = []
    for parameter in roles.parameters_of(definition.value.forward)[1:]:
        role = roles.role_of(parameter.name, ["x", "query", "key", "value", "memory", "mask", *roles.IN_ANY_CALL])
        if role not in ("mask", *roles.IN_ANY_CALL) and (parameter.default is parameter.empty or role == "memory"):
            found.append(role)
    return found


def class_kind(definition: Definition) -> str:
    named = (piece_called(definition.name) or OTHER).name
    if not definition.is_module:
        return named if definition.name in BY_NAME else ""
    if definition.says(RECURRENT, deep=True) or re.search("(?i)add[a-z]*ive|bahdanau|luong", definition.name):
        return ""
    parts = parts_of(definition)
    kind = assembly_kind(definition, parts, named)
    is_attention = kind is None and named in ATTENTIONS and not definition.says("Conv[23]d")
    if (
        definition.says(PICTURES, deep=True) and not is_attention
    ):  # a whole model for pictures is tested, but not how it cuts them up
        return "Encoder" if kind in ("Encoder", "") and parts & ASSEMBLIES else kind if kind in LAYERS else ""
    if kind is None and named in ASSEMBLIES and (definition.first_blank() or not parts or definition.name in BY_NAME):
        kind = named if definition.name in BY_NAME or not definition.says("Embedding") else ""
    kind = element_kind(definition, parts, named) if kind is None else kind
    return kind or (named if named in LAYERS and not definition.says("Conv[123]d") else "")


def assembly_kind(definition: Definition, parts: set[str], named: str) -> str | None:
    """A layer, a stack or a whole model; "" for another model made of these; None for something smaller."""
    says = functools.partial(said_by, with_helpers(definition))
    name = definition.name.lower()
    inputs = inputs_of(definition)
    reads_two = len(inputs) > 1 and ("dec" in name or set(inputs) != {"query", "key", "value"})
    attentions = sum(definition.words[other.name] for other in definition.uses if other.piece.name in ATTENTIONS)
    attentions += definition.words["MultiheadAttention"] if attentions == 0 else 0  # PyTorch's
    if None in inputs and attentions == 1 and not parts & LAYERS and "memory" not in inputs:
        reads_two = False  # one attention reads one sequence, whatever else it is handed
    reads_two = reads_two or (not inputs and named in ("DecoderLayer", "Decoder", "EncoderDecoder"))
    embeds = "Embedding" in parts and named not in LAYERS
    is_attention = re.search("atten|attn", name) and not re.search("block|layer|coder$", name)
    has_network = parts & NETWORKS or (says(ACTIVATION) and says(LINEAR) > 1 and not is_attention)
    has_network = has_network or ("MultiHeadAttention" in parts and says(NORM) and not re.search("att|head|mha", name))
    attends = parts & ATTENTIONS or (says("(?i)softmax") and says(NORM) and says(PRODUCT))
    repeats = says("For|comprehension|ModuleList|Sequential|.*clones?") or definition.first_blank()
    repeats = repeats or any(definition.words[one.name] > 1 for one in definition.uses if one.piece.name in LAYERS)
    decodes = parts & {"Decoder", "DecoderLayer"}
    if "EncoderDecoder" in parts or (decodes and parts & {"Encoder", "EncoderLayer"} and "memory" not in inputs):
        return "EncoderDecoder"
    if (
        parts & (ASSEMBLIES - LAYERS)
        or (parts & LAYERS and repeats)
        or (attends and embeds and (has_network or (says(LINEAR) and not is_attention)))
    ):
        if decodes or (reads_two and ("memory" in inputs or named == "Decoder")):
            return "EncoderDecoder" if "memory" not in inputs and "Encoder" in parts else "Decoder"
        writes = named in ("LanguageModel", "Decoder") or parts & {"CausalLayer", "LanguageModel"} or says("generate")
        if named != "Encoder" and (writes or definition.says(CAUSAL, deep=True)):
            return "" if re.search("classif|bert", name) else "LanguageModel"
        return "Encoder" if parts & LAYERS or named == "Encoder" or definition.says("Embedding", deep=True) else ""
    if parts & LAYERS or (attends and has_network):
        if reads_two and "enc" not in name:
            return "DecoderLayer"
        return "CausalLayer" if named in ("CausalLayer", "DecoderLayer", "Decoder") else "EncoderLayer"
    return None


def element_kind(definition: Definition, parts: set[str], named: str) -> str:
    says = functools.partial(said_by, with_helpers(definition))
    linears = says(LINEAR)
    name = definition.name.lower()
    computes_attention = says("(?i).*softmax.*") and says(PRODUCT)
    is_named_so = named in ATTENTIONS or (re.search("(attention|attn)$", name) and says(PRODUCT))
    if is_named_so or computes_attention or parts & ATTENTIONS:
        if re.search("moe|expert|router|gate|pool", name) or (says("tanh|Tanh") and named not in ATTENTIONS):
            return ""
        has_heads = (
            definition.says(r"(?!.*(size|dim|att.*_head$)).*heads?(_?(num|count))?|n?h")
            or "MultiHeadAttention" in parts
        )
        has_heads = has_heads or (linears > 3 and says("view|reshape|rearrange"))
        has_heads = has_heads or bool(linears and says("view|reshape") and says("transpose|permute") > 2)
        projects = linears or parts & ATTENTIONS or says("Parameter")
        return "MultiHeadAttention" if (has_heads and projects) or re.match("mul?ti", name) else "attention"
    is_gated = says("(?i)silu|swish") and says("Mult|mul") and (linears > 2 or says("chunk"))
    if named in NETWORKS or (not named and linears > 1 and says(ACTIVATION) and "Embedding" not in parts):
        return "SwiGLU" if is_gated or named == "SwiGLU" else "FeedForward"
    if named == "PositionEncoding" and says("(?i).*vocab.*"):
        return "Embedding"
    if named == "Embedding" and not says("(?i).*(voca|token|word).*|Embedding|num_embeddings"):
        named = ""
    if named and named not in ASSEMBLIES:
        return named
    if linears:
        return (
            "Generator" if linears == 1 and (says("(?i).*vocab.*|log_?softmax") or "proj" in name) and not parts else ""
        )
    if "Embedding" in parts:
        return "Embedding"
    if says("sin") and says("cos"):
        return "PositionEncoding"
    if (
        says("(var_|std_)?mean")
        and says("Parameter")
        and says("std.*|var.*|r?sqrt")
        and not re.search("batch|group|instance", name)
    ):
        return "LayerNorm" if says("std.*|var.*|Sub") else "RMSNorm"
    adds = parts & {"LayerNorm", "RMSNorm"} and says("Add") and not parts & NETWORKS
    return "SublayerConnection" if adds and (len(inputs_of(definition)) == 2 or says("sublayer|fn")) else ""


def function_kind(definition: Definition) -> str:
    says = definition.says
    name = definition.name.lower()
    named = (piece_called(name) or OTHER).name
    count = len(roles.parameters_of(definition.value))
    if definition.name in BY_NAME and not BY_NAME[definition.name].is_class:
        return definition.name
    if re.search("(^|_)(test|use|demo|plot|show|draw|vis|train|load|eval|main|run)", name) or not count:
        return ""
    built = {other.piece.name for other in definition.uses}
    if (
        built & {"EncoderDecoder", "make_model"}
        and re.match("make|build|create|get|transformer", name)
        and not says("load.*|backward")
    ):
        return "make_model"
    if "mask" in name and "softmax" not in name and not says("(?i).*softmax.*"):
        pads = says("(?i).*pad.*") or (
            says("eq|ne|NotEq|Eq") and named != "subsequent_mask" and says("BitAnd|BitOr|Add")
        )
        if says(CAUSAL) and (pads or "padding_mask" in built):  # both at once: it is tested for its triangle
            returned = [node.value for node in ast.walk(definition.node) if isinstance(node, ast.Return)]
            return "" if any(isinstance(one, ast.Tuple) for one in returned) else "subsequent_mask"
        if says("tri[lu]_?") or named == "subsequent_mask":
            return "subsequent_mask"
        return "padding_mask" if named == "padding_mask" or "pad" in name else ""
    computes_attention = says("(?i).*softmax.*") and says(PRODUCT) and not says(LINEAR)
    is_numpy = says("np|numpy") and not says("torch|F|nn|masked_fill_?")
    if count > 2 and not is_numpy and (named == "attention" or computes_attention):
        return "attention"
    if named == "PositionEncoding" and says("sin", deep=True):
        return named
    return named if named in ("clones", "RotaryPositions") and not name.startswith(("get_ro", "build", "make")) else ""
