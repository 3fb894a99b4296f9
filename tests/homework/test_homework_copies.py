"""Which pieces are the course's or torch's, and which stay the student's own."""

import ast
import re
from pathlib import Path

import pytest
import torch.nn.functional as F
from homework_samples import CORRECT, IMPORTS, TAUGHT, check_text, source_of

from dm_labs.homework.checking.command import CheckReport
from dm_labs.homework.checking.copies import copied_from
from dm_labs.homework.checking.definitions import Definition
from dm_labs.homework.course.scripts import EXERCISE_MARK, definitions_in, script_text
from dm_labs.homework.pieces import BY_NAME
from dm_labs.homework.running.sources import Chunk

LONG = {"PositionEncoding", "attention", "MultiHeadAttention", "LayerNorm", "make_model"}


def source_in(text, name, piece=None, namespace=None):
    node = next(node for node in definitions_in(text) if node.name == name)
    chunk = Chunk(Path("hw.py"), "hw.py", text)
    namespace = namespace or {}
    return copied_from(Definition(namespace.get(name), node, chunk, namespace, BY_NAME[piece or name]))


@pytest.mark.parametrize("language", ["en", "zh"])
def test_every_piece_of_a_lesson_that_was_given_whole_is_a_copy(language):
    texts = {name: script_text(piece.module, language).rstrip() for name, piece in TAUGHT.items()}  # as an editor may
    assert {source_in(text, name) for name, text in texts.items()} == {"course"}


@pytest.mark.parametrize("language", ["en", "zh"])
def test_an_exercise_filled_in_with_our_very_lines_is_a_copy_only_where_they_are_many(language):
    texts = {name: script_text(piece.module, language) + EXERCISE_MARK for name, piece in TAUGHT.items()}
    assert {name for name, text in texts.items() if source_in(text, name)} == LONG


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("name", ["RMSNorm", "RotaryPositions", "SwiGLU"])
def test_a_projects_piece_is_a_copy_in_any_file(language, name):
    assert source_in(script_text("dm_projects.p5_llama", language) + "# mine\n", name) == "course"


def test_other_names_and_no_comments_or_input_checks_do_not_hide_a_copy():
    text = re.sub(r"(?m)^    if mask\.d.*\n        raise .*\n", "", source_of(2, "attention"))
    text = re.sub(r'(?s)""".*?"""|  # [^\n]*', "", text).replace("scores", "s").replace("query", "q")
    assert "raise" not in text and source_in(IMPORTS + text.replace("def attention", "def f"), "f", "attention")


def module(name, init, forward, base="nn.Module"):
    return f"class {name}({base}):\n def __init__(self):\n  {init}\n def forward(self, x):\n  return {forward}\n"


@pytest.mark.parametrize(
    "text, expected",
    [
        (module("LayerNorm", "self.w = 1", "F.layer_norm(x, x.shape[-1:]) * self.w"), "torch"),
        ("from torch.nn import LayerNorm as N\n" + module("LayerNorm", "self.n = N(4)", "self.n(x)"), "torch"),
        ("class LayerNorm(nn.LayerNorm): pass", "torch"),
        (module("LayerNorm", "self.n = 1", "super().forward(x)", "nn.LayerNorm"), "torch"),
        (module("MultiHeadAttention", "self.a = nn.MultiheadAttention(4, 2)", "self.a(x, x, x)[0]"), "torch"),
        (module("EncoderLayer", "self.a = nn.TransformerEncoderLayer(4, 2)", "self.a(x)"), "torch"),
        ("def attention(q, k, v): return F.scaled_dot_product_attention(q, k, v)", "torch"),
        ("import dm02_encoder_element as dm\nclass LayerNorm(dm.LayerNorm): pass", "course"),
        ("import dm02_encoder_element as dm\ndef attention(q, k, v): return dm.attention(q, k, v)", "course"),
        (module("LayerNorm", "pass", "(x - x.mean(-1)) / x.std(-1)", "nn.LayerNorm"), ""),
        (module("LayerNorm", "pass", "F.layer_norm(x) if self.fast else (x - x.mean(-1)) / x.std(-1)"), ""),
        (module("MultiHeadAttention", "self.q = nn.Linear(4, 4)", "F.scaled_dot_product_attention(x, x, x)"), ""),
        (module("EncoderLayer", "self.n, self.a = nn.LayerNorm(4), nn.MultiheadAttention(4, 2)", "self.n(x)"), ""),
        (module("Encoder", "self.layers = [nn.TransformerEncoderLayer(4, 2)]", "self.layers[0](x)"), ""),
        (module("Embedding", "self.table = nn.Embedding(4, 2)", "self.table(x) * 2"), ""),
    ],
)
def test_a_piece_is_not_ones_own_if_it_hands_its_whole_job_on(text, expected):
    if not hasattr(F, "scaled_dot_product_attention") and "scaled" in text:
        pytest.skip("needs torch 2")
    namespace = {"__name__": "homework"}
    exec(IMPORTS + text, namespace)
    assert source_in(text, ast.parse(text).body[-1].name, namespace=namespace) == expected


def test_no_other_correct_version_has_our_text():
    for file in CORRECT.rglob("*.py"):
        text = file.read_text(encoding="utf-8")
        assert [node.name for node in definitions_in(text) if source_in(text, node.name, "clones")] == []


def test_a_copy_keeps_its_verdict_and_the_report_says_whose_it_is(tmp_path):
    norm = check_text(tmp_path, IMPORTS + source_of(2, "LayerNorm"))["LayerNorm"]
    assert (norm.verdict, norm.copied) == ("ok", "course")
    assert "hw.py:4 (It is the course's own code.)" in repr(CheckReport([norm]))
