"""A student changes a copy of a project. Its scores and its saved file are those of the changed model."""

import pytest
import torch
from copies import run_copy


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_translator_that_is_tested_is_the_one_that_was_trained(monkeypatch):
    built = "**SIZES).to(device)\n"
    change = "    trained = model\n    model.encoder.layers[0].feed_forward.activation = torch.tanh\n"
    copy = run_copy("p2_translate", monkeypatch, {built: built + change})
    assert copy.model is copy.trained and copy.model.encoder.layers[0].feed_forward.activation is torch.tanh
