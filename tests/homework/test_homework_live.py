"""`dm_labs.check` on a class or a model, as in a notebook."""

import linecache

import pytest
import torch
import torch.nn as nn
from homework_samples import CORRECT, IMPORTS, source_of

import dm_labs
from dm09_transformer import make_model


def run_cell(text, name):
    """As IPython does: the source is in linecache, and in no file."""
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    namespace = {"__name__": "__main__"}
    exec(compile(text, name, "exec"), namespace)
    return namespace


def test_a_class_from_a_cell_is_judged_and_shown_as_the_command_prints_it():
    cell = run_cell(IMPORTS + source_of(2, "LayerNorm").replace("dim=-1", "dim=1"), "<cell-1>")
    results = dm_labs.check(cell["LayerNorm"])
    assert [(result.name, result.verdict, result.line) for result in results] == [("LayerNorm", "wrong", 4)]
    assert repr(results).startswith("wrong      LayerNorm  <cell-1>:17: changing one word")


def test_a_model_is_tested_as_it_was_wired_and_is_left_as_it_was():
    model = make_model(30, 30, N=1, d_model=16, d_ff=20, head=2).train()
    weights, random_state = {name: w.clone() for name, w in model.state_dict().items()}, torch.get_rng_state()
    assert {result.verdict for result in dm_labs.check(model)} == {"ok"}
    assert model.training and all(torch.equal(w, weights[name]) for name, w in model.state_dict().items())
    assert torch.equal(torch.get_rng_state(), random_state)
    model.source_embed = model.source_embed[0]
    (failed,) = [result for result in dm_labs.check(model) if result.failed]
    assert failed.piece == "EncoderDecoder" and "no positions" in failed.message


def test_a_cells_variables_are_put_back_and_the_buggy_part_alone_is_blamed():
    text = (CORRECT / "gpt.py").read_text().replace('len(set(open("poems.txt").read()))', "40")
    text = text.replace('"cuda"', '"cpu"').replace(".cuda()", "").replace("fit = fit.masked", "fit.masked")
    cell = run_cell(text, "<cell-2>")
    before = dict(cell)
    assert [result.name for result in dm_labs.check(cell["Poet"](1)) if result.failed] == ["Looker"]
    assert [result.name for result in dm_labs.check(cell["Lookers"]) if result.failed] == ["Looker"]
    assert cell == before


@pytest.mark.parametrize("thing", [3, None, nn.Linear, nn.Linear(2, 2), print])
def test_anything_else_is_the_users_mistake(thing):
    with pytest.raises(dm_labs.LabError, match="check takes a path"):
        dm_labs.check(thing)


def test_a_model_is_judged_on_the_inputs_that_it_is_given():
    cell = run_cell((CORRECT / "own_names.py").read_text(), "<cell-3>")
    network = cell["FeedForward"](20, 12)
    x = torch.randn(2, 5, 12)
    before = x.clone()
    assert [result.verdict for result in dm_labs.check(network, x)] == ["ok"] and torch.equal(x, before)
    (crashed,) = dm_labs.check(network, torch.randn(2, 5, 7))
    assert crashed.verdict == "wrong" and "in the call at" in crashed.message


@pytest.mark.parametrize("thing", ["hw.py", nn.Linear])
def test_inputs_go_only_with_a_model_or_a_function(thing):
    with pytest.raises(dm_labs.LabError, match="inputs go with"):
        dm_labs.check(thing, torch.ones(2))


def test_a_model_is_judged_by_its_own_classes_after_a_cell_has_defined_them_anew():
    text = (CORRECT / "fused.py").read_text()
    cell = run_cell(text.replace("hidden_states = hidden_states + update", "hidden_states = update"), "<cell-4>")
    model = cell["Encoder"](2, 12, 2, 20)
    linecache.cache["<cell-5>"] = (len(text), None, text.splitlines(True), "<cell-5>")
    exec(compile(text, "<cell-5>", "exec"), cell)
    assert [(result.piece, result.file) for result in dm_labs.check(model) if result.failed] == [
        ("EncoderLayer", "<cell-4>")
    ]
