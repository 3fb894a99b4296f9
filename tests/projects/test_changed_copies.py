"""A student changes a copy of a project. Its scores and its saved file are those of the changed model."""

import importlib
import types
from pathlib import Path

import pytest
import torch
from copies import run_copy
from tiny_llama import save_llama

from dm_projects import p6_lora, p9_forecast

OWN_TOKENIZER = {"\n\nSIZES:": "\n\ntokenize = str.split\nSIZES:"}
CHANGES = {
    "p2 mask": ("p2_translate", {" & subsequent_mask(reads.size(1), device=reads.device)": ""}),
    "p2 tokenizer": ("p2_translate", OWN_TOKENIZER),
    "p2b capitals": ("p2b_paper", {"text.lower()": "text"}),
    "p3 pooling": ("p3_sentiment", {"self.pooling(x, mask))": "x.mean(dim=1))"}),
    "p3 tokenizer": ("p3_sentiment", OWN_TOKENIZER),
    "p3 weight names": ("p3_sentiment", {"self.linear": "self.head"}),
    "p4 activation": ("p4_gpt", {"nn.GELU()": "nn.ReLU()"}),
    "p4 tokenizer": ("p4_gpt", {"return list(text)": "return text.split()"}),
    "p4 llama": (
        "p4_gpt",
        {"def tokenize": "from dm_projects.p5_llama import Llama as GPT\ndef tokenize", "head=4": "head=4, kv_head=2"},
    ),
    "p7 segments": ("p7_bert", {" + self.segments(segments)": ""}),
    "p7 head": ("p7_bert", {"nn.Tanh()": "nn.ReLU()"}),
    "p8 pixels": ("p8_vision", {"2 * pictures - 1": "pictures"}),
    "p8 positions": ("p8_vision", {"x + self.positions": "x"}),
    "p9 level": ("p9_forecast", {"level = history.mean(dim=-1, keepdim=True)": "level = 0"}),
}
REFUSAL = "trained with other code.*Use the `load` of the file that trained it"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_translator_that_is_tested_is_the_one_that_was_trained(monkeypatch):
    built = " SIZES).to(device)\n"
    change = "    trained = model\n    model.encoder.layers[0].feed_forward.activation = torch.tanh\n"
    copy = run_copy("p2_translate", monkeypatch, {built: built + change})
    assert copy.model is copy.trained and copy.model.encoder.layers[0].feed_forward.activation is torch.tanh


def saved_file():
    (path,) = Path("runs").iterdir()
    return path


@pytest.mark.parametrize("project", sorted({project for project, _ in CHANGES.values()}))
def test_an_unchanged_copys_model_opens_and_its_figures_carry_its_name(project, monkeypatch):
    run_copy(project, monkeypatch)
    importlib.import_module(f"dm_projects.{project}").load(saved_file())
    assert all(figure.stem.rpartition("_")[0] == saved_file().stem for figure in Path("figures").glob("*"))


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_copys_model_opens_with_its_own_load_and_not_with_ours(change, monkeypatch):
    project, changes = CHANGES[change]
    run_copy(project, monkeypatch, changes).load(saved_file())
    with pytest.raises(ValueError, match=REFUSAL):
        importlib.import_module(f"dm_projects.{project}").load(saved_file())


def test_a_copy_that_changes_its_model_outside_build_model_is_told_to_change_it_there(monkeypatch):
    built = " SIZES).to(device)\n"
    change = "    model.encoder.layers[0].feed_forward.activation = torch.tanh\n"
    with pytest.raises(ValueError, match="make that change in its `build_model`"):
        run_copy("p2_translate", monkeypatch, {built: built + change}).load(saved_file())


def test_a_change_in_build_model_reaches_both_training_and_load(monkeypatch):
    changed = """    model = make_model(source_size, target_size, **sizes)
    model.encoder.layers[0].feed_forward.activation = torch.tanh
    return model"""
    copy = run_copy("p2_translate", monkeypatch, {"    return make_model(source_size, target_size, **sizes)": changed})
    for model in (copy.model, copy.load(saved_file())[0]):
        assert model.encoder.layers[0].feed_forward.activation is torch.tanh


@pytest.mark.parametrize(
    "project, test_data",
    [
        ("p2_translate", lambda copy: copy.test_pairs),
        ("p2b_paper", lambda copy: copy.test_pairs),
        ("p3_sentiment", lambda copy: copy.test_set),
        ("p4_gpt", lambda copy: copy.valid_ids.tolist()),
        ("p7_bert", lambda copy: copy.test_set),
        ("p8_vision", lambda copy: copy.test_set.tensors[0].tolist()),
        ("p9_forecast", lambda copy: copy.test_set.tensors[1].tolist()),
    ],
)
def test_each_option_changes_the_weights_but_not_the_split_and_a_seed_repeats(project, test_data, monkeypatch):
    fewer_steps = {"min(BATCH_SIZE, 1 + len(train_pairs) // 100)": "BATCH_SIZE"} if project == "p2b_paper" else {}

    class Saved(Exception):
        pass

    def run(*arguments):
        """Stop where the model would be saved, and look at the script's names."""

        def save(name, weights, **rest):
            raise Saved(torch.cat([weight.flatten() for weight in weights.values()]))

        monkeypatch.setattr("dm_projects.saving.save", save)
        with pytest.raises(Saved) as stop:
            run_copy(project, monkeypatch, fewer_steps, arguments)
        return stop.value.args[0], test_data(types.SimpleNamespace(**stop.traceback[-2].frame.f_globals))

    weights, tests = run()
    assert torch.equal(run("--seed", 0)[0], weights)
    for option in (["--seed", 1], ["--epochs", 2], ["--lr", 0.01]):
        other_weights, other_tests = run(*option)
        assert not torch.equal(other_weights, weights) and other_tests == tests


def test_an_adapter_is_refused_by_other_lora_code_and_by_another_base_model(monkeypatch):
    save_llama("first")
    save_llama("second")
    Path("a.csv").write_text("question;answer\n" + "".join(f"{n};cat {n}\n" for n in range(20)))
    copy = run_copy("p6_lora", monkeypatch, {"scale = alpha / rank": "scale = alpha"}, ["first", "a.csv"])
    copy.load(saved_file())
    with pytest.raises(ValueError, match=REFUSAL):
        copy.load(saved_file(), "second")
    with pytest.raises(ValueError, match=REFUSAL):
        p6_lora.load(saved_file())


@pytest.mark.parametrize(
    "project, after_training",
    [
        ("p2_translate", "    outputs = translate("),
        ("p2b_paper", '    show("validation perplexity'),
        ("p3_sentiment", "    predictions = predict("),
        ("p4_gpt", "    answers = torch.cat("),
        ("p7_bert", "    for start in ("),
        ("p8_vision", "        results[name] = evaluate("),
        ("p9_forecast", "        states, _ = self.lstm("),
    ],
)
def test_the_model_is_saved_before_any_score_or_baseline_can_fail(project, after_training, monkeypatch):
    indent = after_training[: -len(after_training.lstrip())]
    with pytest.raises(MemoryError):
        run_copy(project, monkeypatch, {after_training: f"{indent}raise MemoryError\n{after_training}"})
    importlib.import_module(f"dm_projects.{project}").load(saved_file())


def test_ctrl_c_in_a_baseline_leaves_the_forecaster_saved(monkeypatch):
    with pytest.raises(SystemExit):
        run_copy("p9_forecast", monkeypatch, {"states, _ = self.lstm(": "raise KeyboardInterrupt("})
    p9_forecast.load(saved_file())


@pytest.mark.parametrize("project", ["p1_text", "p1b_subwords", "p9_forecast"])
def test_a_second_run_has_its_own_figures(project, monkeypatch):
    run_copy(project, monkeypatch)
    (first,) = Path("figures").iterdir()
    first.write_text("the first run's")
    run_copy(project, monkeypatch)
    assert first.read_text() == "the first run's" and first.with_name(first.name.replace("toy", "toy_2")).exists()
