"""What holds for all nine lessons: they run, import quietly, and can be copied from."""

import ast
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from pasting import paste
from running_notebooks import assert_notebook_prints

ROOT = Path(__file__).parent.parent
LESSONS = sorted(path.stem for path in ROOT.glob("dm0*.py"))
NAMES = {name: value for lesson in LESSONS for name, value in vars(importlib.import_module(lesson)).items()}

# Each public piece, with an expression that uses it.
USES = {
    "Embedding": "Embedding(9, 8)(ids)",
    "PositionEncoding": "PositionEncoding(8)(x)",
    "padding_mask": "padding_mask(ids)",
    "subsequent_mask": "subsequent_mask(3)",
    "attention": "attention(x, x, x, mask)[0]",
    "clones": "clones(nn.Linear(8, 8), 2)[1](x)",
    "MultiHeadAttention": "MultiHeadAttention(8, 2)(x, x, x, mask)",
    "FeedForward": "FeedForward(8, 4)(x)",
    "LayerNorm": "LayerNorm(8)(x)",
    "SublayerConnection": "SublayerConnection(8)(x, torch.sin)",
    "EncoderLayer": "EncoderLayer(8, MultiHeadAttention(8, 2), nn.Tanh())(x, mask)",
    "Encoder": "Encoder(EncoderLayer(8, MultiHeadAttention(8, 2), nn.Tanh()), 2)(x, mask)",
    "DecoderLayer": "DecoderLayer(8, *clones(MultiHeadAttention(8, 2), 2), nn.Tanh())(x, x, mask, mask)",
    "Decoder": "Decoder(DecoderLayer(8, *clones(MultiHeadAttention(8, 2), 2), nn.Tanh()), 2)(x, x, mask, mask)",
    "Generator": "Generator(8, 5)(x)",
    "EncoderDecoder": "EncoderDecoder(*make_model(9, 9, 1, 8, 8, 2).children())(ids, ids, mask, mask)",
    "make_model": "make_model(9, 9, 1, 8, 8, 2)(ids, ids, mask, mask)",
}

# What each lesson's experiment must show, given the numbers on its labelled lines.
CLAIMS = {
    "dm01": lambda n: (
        n("position 0, embedded") == n("position 1, embedded") and n("0, + position") != n("1, + position")
    ),
    "dm02": lambda n: (
        n("river=[3.0, 0.0]") == n("loan=[0.0, 3.0]")[::-1] == [2.3395, 0.3302]
        and n("unscaled")[0] > 0.8 > 0.4 > n("/ sqrt(64)")[0]
        and n("word 1: weights -> output")[4] == 4.3395
    ),
    "dm03": lambda n: n("vanishes")[0] < 1e-9 < 1 < n("survives")[0] and n("with LayerNorm") == [0] != n("BatchNorm"),
    "dm04": lambda n: n("without positions") == n("eval()") == [0] and min(n("with positions") + n("train()")) > 0.1,
    "dm05": lambda n: n("with the mask") == [0] and n("without it")[0] > 0.1,
    "dm06": lambda n: n("cross-attention weights") == [64, 6, 12, 10] and n("on padding") == [0],
    "dm07": lambda n: (
        n("causal mask")[:2] + n("sentence 1") == [0] * 6
        and min(n("causal mask")[2:] + n("without it") + n("sentence 0")) > 0
    ),
    "dm08": lambda n: n("their sum") == [1] * 4 and 0 < n("this model")[0] - n("ln 1000")[0] < 0.5,
    "dm09": lambda n: n("total") == [45, 677, 544],
}


def python(*arguments, cwd):
    env = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    done = subprocess.run([sys.executable, *map(str, arguments)], cwd=cwd, env=env, capture_output=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode("ascii").replace("\r\n", "\n")


@pytest.fixture(scope="module", params=LESSONS)
def run(request, tmp_path_factory):
    """A lesson's name, the empty folder that it was run from, and its output."""
    folder = tmp_path_factory.mktemp("run")
    return request.param, folder, python(ROOT / f"{request.param}.py", cwd=folder)


def test_a_lesson_runs_from_any_folder_and_its_numbers_show_what_it_claims(run):
    lesson, folder, output = run

    def numbers(label):
        line = output.split(f"{label}  ")[1].splitlines()[0]
        return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e[+-]\d+)?", line)]

    assert CLAIMS[lesson[:4]](numbers), output
    figures = list(folder.glob("figures/*.png"))
    assert len(figures) == (lesson[:4] in ("dm01", "dm02", "dm03", "dm07"))
    assert all(str(figure.relative_to(folder)) in output for figure in figures)
    if lesson == "dm09_transformer":
        assert output.startswith("my_transformer: EncoderDecoder(") and output.endswith("torch.Size([2, 4, 1000])\n")


@pytest.mark.slow
def test_a_lessons_notebook_prints_what_its_script_prints_and_shows_its_figures(run, tmp_path):
    lesson, _, output = run
    assert_notebook_prints(lesson, output, tmp_path, "en")


def test_an_unwritable_folder_costs_one_line(tmp_path):
    (tmp_path / "figures").write_text("a file is in the way")
    assert python(ROOT / "dm01_input.py", cwd=tmp_path).count("figure not saved") == 1


def test_importing_prints_nothing_writes_nothing_and_leaves_the_seed_alone(tmp_path):
    program = (
        f"import sys, torch; sys.path.insert(0, {str(ROOT)!r}); state = torch.get_rng_state();"
        f"import {', '.join(LESSONS)};"
        "assert torch.equal(state, torch.get_rng_state())"
    )
    assert python("-c", program, cwd=tmp_path) == "" and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("use_")])
def test_a_use_function_silently_returns_the_example(name, capsys):
    assert NAMES[name]().shape == (2, 4, 1000 if name == "use_generator" else 512)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("piece", USES)
def test_a_piece_works_when_pasted_under_the_usual_imports(piece):
    pasted = paste(USES[piece], {name: NAMES[name] for name in USES})
    example = dict(ids=torch.tensor([[4, 5, 0]]), x=torch.randn(1, 3, 8), mask=torch.tensor([[[1, 1, 0]]]))
    results = []
    for names in (pasted, NAMES):
        torch.manual_seed(1)
        results.append(eval(USES[piece], {**names, **example}))
    assert torch.equal(*results)


@pytest.mark.parametrize("lesson", LESSONS)
def test_a_lesson_is_written_by_hand_from_earlier_lessons(lesson):
    allowed = {"copy", "math", "sys", "pathlib", "typing", "torch", "numpy", "matplotlib"}
    allowed |= set(LESSONS[: LESSONS.index(lesson)])
    for node in ast.walk(ast.parse((ROOT / f"{lesson}.py").read_text(encoding="ascii"))):
        if isinstance(node, ast.Attribute):
            assert not re.match("Transformer|MultiheadAttention|LayerNorm|layer_norm|scaled_dot", node.attr)
        elif isinstance(node, ast.Import):
            assert {alias.name.split(".")[0] for alias in node.names} <= allowed
        elif isinstance(node, ast.ImportFrom):
            assert node.module in allowed


@pytest.mark.parametrize("number", range(1, 10))
def test_a_star_import_gives_all_the_lessons_so_far_and_the_usual_libraries(number):
    given = {}
    exec(f"from {LESSONS[number - 1]} import *", given)
    modules = {name: given[name].__name__ for name in ("torch", "nn", "F", "np", "plt", "math", "copy")}
    assert list(modules.values()) == "torch torch.nn torch.nn.functional numpy matplotlib.pyplot math copy".split()
    so_far = {name: value for name, value in NAMES.items() if getattr(value, "__module__", "") in LESSONS[:number]}
    assert "Embeddings" in so_far and so_far.items() <= given.items()
