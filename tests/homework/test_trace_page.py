"""A trace's page names rows by the right tokens, and shows what the model computed, whatever its style."""

import math
from collections import UserDict, namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
import torch.nn as nn
import torch.nn.functional as F
from pages import cells, data_of, numbers, opened, weights_of

import dm_labs

pytestmark = pytest.mark.skipif(torch.__version__ < "2.2", reason="needs torch 2.2")
SQUARE = torch.arange(25).view(5, 5) * 7 % 25 + 10  # five examples of five different ids
FIRST = list(map(str, SQUARE[0].tolist()))
WORDS = list("vwxyz")


class Model(nn.Module):
    """Its forward pass is the function that it is given."""

    def __init__(self, run):
        super().__init__()
        self.words, self.places = nn.Embedding(40, 12), nn.Embedding(64, 12)
        self.attention = nn.MultiheadAttention(12, 2)
        self.run = run

    def forward(self, *inputs):
        return self.run(self, *inputs)


def traced(folder, run, *inputs, **options):
    model = Model(run)
    dm_labs.trace(model, *inputs, out=folder / "page.html", **options)
    return model, data_of(folder / "page.html")["passes"][0]


def tensor_named(page, name):
    return next(tensor for step in page["steps"] for tensor in step["tensors"] if tensor["name"] == name)


def attend(x):
    return (x @ x.mT).softmax(-1) @ x


def folded_heads(model, x):
    heads = x.view(len(x), -1, 6).transpose(0, 1)
    return torch.bmm(torch.bmm(heads, heads.transpose(1, 2)).softmax(-1), heads)


def with_einsum(model, x):
    return torch.einsum("bqk,kbd->bqd", torch.einsum("qbd,kbd->bqk", x, x).softmax(-1), x)


def rotated(model, x):
    pairs = torch.view_as_complex(x.unflatten(-1, (2, 3, 2)))
    heads = torch.view_as_real(pairs * 1j).flatten(3).permute(1, 2, 0, 3)
    return F.scaled_dot_product_attention(heads, heads, heads)


LENGTH_FIRST = [lambda model, x: model.attention(x, x, x)[0], folded_heads, with_einsum, rotated]


@pytest.mark.parametrize("attention", LENGTH_FIRST)
@pytest.mark.parametrize("is_turned_later", [False, True])
def test_a_square_batch_shows_its_first_example_whichever_axis_is_the_length(tmp_path, attention, is_turned_later):
    def run(model, ids):
        x = model.words(ids)
        return attention(model, x.transpose(0, 1).contiguous() if is_turned_later else x)

    model, page = traced(tmp_path, run, SQUARE if is_turned_later else SQUARE.T)
    x = tensor_named(page, "x")
    assert page["stacks"][0]["queries"] == page["stacks"][0]["keys"] == x["rows"] == FIRST
    assert x["axes"][:2] == (["batch", "length"] if is_turned_later else ["length", "batch"])
    assert torch.equal(numbers(x["numbers"]), model.words(SQUARE[0]).flatten())


def test_a_convolution_keeps_the_axes_and_returned_weights_are_not_taken_for_vectors(tmp_path):
    def run(model, ids):
        x = F.conv1d(model.words(ids).mT, torch.randn(24, 12, 1)).permute(2, 0, 1)[..., :12]
        mixed, weights = model.attention(x, x, x)
        return mixed, weights

    _, page = traced(tmp_path, run, SQUARE)
    assert tensor_named(page, "mixed")["rows"] == FIRST and tensor_named(page, "weights")["index"] == "0, :, :"


def test_square_vectors_that_are_not_looked_up_show_their_first_example_too(tmp_path):
    def run(model, given):
        x = given + 1
        return model.attention(x, x, x)

    vectors = torch.randn(5, 5, 12)
    x = tensor_named(traced(tmp_path, run, vectors, tokens=WORDS)[1], "x")
    assert x["rows"] == WORDS and torch.equal(numbers(x["numbers"]), vectors[:, 0].flatten() + 1)


def test_axes_that_cannot_be_told_apart_get_a_note_and_no_ids(tmp_path):
    _, page = traced(tmp_path, lambda model, ids: attend(torch.einsum("lbd->bld", model.words(ids))), SQUARE.T)
    assert page["stacks"][0]["keys"] == ["#0", "#1", "#2", "#3", "#4"]
    assert "could be [batch, length] or [length, batch]" in page["notes"][0]


POSITIONS = [
    lambda ids: torch.arange(5).expand_as(ids),
    lambda ids: torch.arange(5).to(ids)[None],
    lambda ids: (ids != 0).cumsum(1),
    lambda ids: (ids > 20).long(),  # segments
]


@pytest.mark.parametrize("positions", POSITIONS)
@pytest.mark.parametrize("tokens", [WORDS, None])
def test_positions_that_are_looked_up_first_do_not_take_the_tokens_place(tmp_path, positions, tokens):
    def run(model, ids):
        x = model.places(positions(ids)) + model.words(ids)
        return attend(x)

    _, page = traced(tmp_path, run, SQUARE[:3], tokens=tokens)
    assert page["stacks"][0]["keys"] == tensor_named(page, "x")["rows"] == (tokens or FIRST) and not page["notes"]


@pytest.mark.parametrize("length", [4, 5])
def test_the_source_gets_the_first_tokens_though_the_target_is_looked_up_first(tmp_path, length):
    def run(model, source, target):
        y, x = model.words(target), model.words(source)
        return model.attention(y, x, x)

    target = list("abcde"[:length])
    (stack,) = traced(tmp_path, run, SQUARE[:, :3], SQUARE[:length, 2:], tokens=[WORDS, target])[1]["stacks"]
    assert (stack["keys"], stack["queries"]) == (WORDS, target)


@pytest.mark.slow
def test_in_a_browser_a_square_batch_with_positions_first_has_its_own_tokens(tmp_path):
    def run(model, ids):
        x = model.places(torch.arange(5)[:, None].expand_as(ids)) + model.words(ids)
        return model.attention(x, x, x)

    for tokens in (None, WORDS):
        folder = tmp_path / str(bool(tokens))
        folder.mkdir()
        traced(folder, run, SQUARE.T, tokens=tokens)
        with opened(folder / "page.html", "#view=attention") as tab:
            assert tab.locator("#queries button").all_text_contents() == (tokens or FIRST)


@dataclass
class Scores:
    scores: torch.Tensor


class Slotted:
    __slots__ = ("scores", "never_set")

    def __init__(self, scores):
        self.scores = scores


def circular(scores):
    result = SimpleNamespace(inner=[SimpleNamespace(scores=scores)])
    result.itself = result
    return result


HOLDERS = [Scores, Slotted, circular, namedtuple("Named", "scores"), lambda scores: UserDict(scores=scores)]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_line_is_shown_whatever_holds_its_tensors(tmp_path, holder):
    def run(model, batch):
        return holder(model.words(batch.ids))

    _, page = traced(tmp_path, run, SimpleNamespace(ids=SQUARE[:3]))
    (tensor,) = next(step["tensors"] for step in page["steps"][::-1] if step["code"].startswith("return holder"))
    assert tensor["shape"] == [3, 5, 12] and tensor["name"].endswith("scores")


@pytest.mark.slow
def test_in_a_browser_a_dataclass_shows_its_fields_by_name(tmp_path):
    model, _ = traced(tmp_path, lambda model, ids: Scores(model.words(ids)), SQUARE[:3])
    with opened(tmp_path / "page.html", "#step=99") as tab:
        assert tab.text_content("#step figcaption b") == "scores"
        assert cells(tab, "#step td") == pytest.approx(model.words(SQUARE[0]).flatten().tolist(), abs=0.0051)


@pytest.mark.slow
def test_looks_most_at_ranks_the_keys_that_are_cut_too(tmp_path):
    q, k = torch.randn(2, 1, 3, 200, 6)
    tokens = [f"w{at}" for at in range(200)]
    traced(tmp_path, lambda _, q, k: F.scaled_dot_product_attention(q, k, k), q, k, tokens=tokens)
    weights = (q @ k.mT / math.sqrt(6)).softmax(-1)[0]
    named = []
    with opened(tmp_path / "page.html", "#view=attention") as tab:
        for head, shown in [("all", weights.mean(0)), ("2", weights[1])]:
            tab.select_option("#head", label=head)
            for query in (0, 60, 127):
                tab.click(f"#query-{query}")
                said = [int(part.split("\u2069")[0]) for part in tab.text_content("#status").split("\u2068w")[2:]]
                assert said == shown[query].topk(3).indices.tolist()
                named += said
        assert min(named) < 128 <= max(named) and "128 of 200" in tab.text_content("#help")
        tab.click("#view-layers")
        assert "128 of 200" in tab.text_content("#layers")


HIDDEN = torch.zeros(5, 5).index_fill(0, torch.tensor([1]), -math.inf)  # every key, from query 1


@pytest.mark.parametrize(
    "attention",
    [
        lambda model, x: (x @ x.mT + HIDDEN).softmax(-1) @ x,
        lambda model, x: (x @ x.mT + HIDDEN).softmax(-1).nan_to_num() @ x,
        lambda model, x: torch.where(HIDDEN == 0, (x @ x.mT + HIDDEN).softmax(-1), 0.0) @ x,
        lambda model, x: F.scaled_dot_product_attention(x, x, x, HIDDEN),
        lambda model, x: F.scaled_dot_product_attention(x + HIDDEN[:, :1], x, x),
        lambda model, x: model.attention(x[0], x[0], x[0], attn_mask=HIDDEN)[0][None],
        lambda model, x: model.attention(x[0], x[0], x[0], attn_mask=HIDDEN, need_weights=False)[0][None],
    ],
)
def test_the_weights_are_nan_just_where_the_models_own_were(tmp_path, attention):
    x = torch.randn(1, 5, 12)
    model, page = traced(tmp_path, attention, x)
    is_nan = attention(model, x)[0].isnan().any(-1)
    assert torch.equal(weights_of(page["stacks"][0])[0, 0].isnan().any(-1), is_nan)


@pytest.mark.slow
def test_in_a_browser_nan_is_shown_as_nan_even_outside_the_first_example(tmp_path):
    def run(model, x):
        overflowed = x / torch.tensor([1.0, 0.0])[:, None, None]
        return (x @ x.mT + HIDDEN).softmax(-1) @ x, overflowed

    traced(tmp_path, run, torch.rand(2, 5, 12) + 1)
    with opened(tmp_path / "page.html") as tab:
        assert "∞ in 60 of its numbers" in tab.text_content("#step")
        tab.click("#view-attention")
        tab.click("#query-1")
        assert tab.locator("#keys td").all_text_contents() == ["NaN"] * 5 and "NaN" in tab.text_content("#status")


def test_a_trace_moves_no_running_average():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.LazyBatchNorm1d())
    before = {name: x.clone() for name, x in model[0].state_dict().items()}
    dm_labs.trace(model, torch.randn(4, 3) + 5)
    assert all(torch.equal(x, before[name]) for name, x in model[0].state_dict().items()) and model.training
