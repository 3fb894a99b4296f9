"""What holds for all the projects: they run by themselves, show what they claim, and can be copied from."""

import ast
import importlib
import inspect
import itertools
import os
import re
import runpy
import shutil
import subprocess
import sys
import types
import zipfile

import pytest
import torch
from lab_helpers import ROOT
from matplotlib.image import imsave
from pasting import paste
from running_notebooks import assert_notebook_prints
from tiny_llama import save_llama

from dm_projects import helpers, p1_text, p3_sentiment, p4_gpt, p6_lora

LESSONS = sorted(path.stem for path in ROOT.glob("dm0*.py"))
PROJECTS = sorted(path.stem for path in ROOT.glob("dm_projects/p[1-9]*.py"))
HELPERS = ["drawing", "helpers", "hub", "old_models", "reading", "reading_pictures", "reading_series", "saving"]
MODULES = [importlib.import_module(name) for name in LESSONS + [f"dm_projects.{name}" for name in PROJECTS]]
NAMES = {name: value for module in MODULES for name, value in vars(module).items()}
CLASSES = {
    name: v for name, v in NAMES.items() if inspect.isclass(v) and v.__module__[:2] == "dm" and v.__name__ == name
}
HUB_LIBRARIES = {"huggingface_hub", "jinja2", "safetensors", "tokenizers"}

USES = {
    "Vocabulary": "torch.tensor(Vocabulary([['a', 'b', 'b']], 2).encode(['a', 'b']))",
    "MeanPooling": "MeanPooling()(x, torch.tensor([[[1, 1, 0]]]))",
    "Classifier": "Classifier(9, 2, 1, 8, 8, 2, 0.1, 9)(ids)",
    "LearnedPositions": "LearnedPositions(8)(x, 2)",
    "KeyValueCache": "KeyValueCache().extend(x, x)[0]",
    "CachedAttention": "CachedAttention(8, 2)(x, x, x)",
    "GPT": "[(model.use_cache(True), model(ids), model(ids))[-1] for model in [GPT(9, 1, 8, 8, 2, 9)]][0]",
    "RMSNorm": "RMSNorm(8)(x)",
    "RotaryPositions": "RotaryPositions()(x, 2)",
    "GroupedQueryAttention": "GroupedQueryAttention(8, 2, 1)(x, x, x)",
    "SwiGLU": "SwiGLU(8, 4)(x)",
    "Llama": "Llama(9, 1, 8, 8, 2, 9)(ids)",
    "Chat": "torch.tensor(Chat(str, list, str, (2,)).ends)",
    "Bert": "Bert(9, 1, 8, 8, 2, 9, 0.1)(ids)",
    "BertClassifier": "BertClassifier(Bert(9, 1, 8, 8, 2, 9, 0.1), 2)(ids)",
    "VisionTransformer": "VisionTransformer(2, 1, 2, 1, 1, 8, 8, 2)(x[:, None, :2, :2])",
    "Forecaster": "Forecaster(8, 2, 4, 1, 8, 8, 2, 0.1)(x[0])",
    "Recurrent": "Recurrent(2, 4)(x[0])",
    "Centred": "Centred(nn.Linear(8, 2))(x)",
    "Meter": "[(m.add(x[0], ids[0]), torch.tensor(m.loss_and_accuracy()))[1] for m in [Meter()]][0]",
    "RelativeAttention": "RelativeAttention(8, 2)(x, x, x, padding_mask(ids))",
    "NoResidual": "NoResidual(8)(x, torch.sin)",
    "GRUTranslator": "GRUTranslator(9, 9, 8).encode(ids, padding_mask(ids))",
    "AdamW": "[(w.sum().backward(), AdamW([w]).step(), w)[2] for w in [nn.Parameter(x.clone())]][0]",
    "Subwords": "torch.tensor(Subwords([(97, 98)]).encode_word('abc'))",
    "LoRALinear": "LoRALinear(nn.Linear(8, 8), 2, 4).merged()(x)",
}

# Each project's figures, and what its output must show, given the numbers on its labelled lines.
FIGURES = {
    "p1": "padding",
    "p2": "alignment curves",
    "p3": "attention confusion curves",
    "p4": "curves",
    "p6": "curves",
    "p1b": "lengths",
    "p2b": "curves",
    "p2c": "curves",
    "p4b": "curves",
    "p8": "attention curves",
    "p9": "forecast",
}
CLAIMS = {
    "p1b": lambda n, text: n("English: tokens a word")[0] < 2 < n("Chinese: tokens a word")[0] and "True" in text,
    "p2b": lambda n, _: n("a beam of 4")[0] > 80,
    "p2c": lambda _, text: re.search(r"\nno_positions .* worse .* worse ", text),
    "p4b": lambda n, _: (
        n("ours, torch's")[0] == pytest.approx(n("ours, torch's")[1], abs=0.01) and n("\nours") == [1.3133]
    ),
    "p7": lambda n, _: n("\npretrained")[0] > n("not pretrained")[0] > 70,
    "p8": lambda n, _: n("\nViT")[0] > 90,
    "p9": lambda n, _: n("\nTransformer")[0] < n("the last value")[0] / 4,
    "p1": lambda n, _: n("then cut")[0] > n("then cut")[1] / 2 and n("our split")[0] == 0 < n("in validation")[0],
    "p2": lambda n, _: n("test BLEU")[0] > 85,
    "p3": lambda n, _: n("\naccuracy")[0] > n("majority baseline")[0] + 20 and n("a probability by") == [0],
    "p4": lambda n, text: n("best epoch")[1] < 0.4 and re.search("with the cache +True", text),
    "p5": lambda n, _: (
        len(set(n("5 apart, the key at 0, 3 and 10"))) == 1 and n("kv_head=8")[0] == 8 * n("kv_head=1")[0] == 2048
    ),
    "p6": lambda n, text: (
        n("a probability by")[0] < 1e-4
        and re.findall("\nafter +(.*)", text)
        == re.findall("\nreference +(.*)", text)
        != re.findall("\nbefore +(.*)", text)
    ),
}


@pytest.fixture
def course(tmp_path):
    """A folder with the nine lessons and the projects, and no labs."""
    shutil.copytree(ROOT / "dm_projects", tmp_path / "course" / "dm_projects")
    for lesson in LESSONS:
        shutil.copy(ROOT / f"{lesson}.py", tmp_path / "course")
    return tmp_path / "course"


def python(*arguments, cwd, encoding="cp1252"):
    """-S hides an editable install of the course. The default encoding is that of a Western Windows pipe."""
    libraries = os.pathsep.join(path for path in sys.path if path.endswith("-packages"))
    env = {**os.environ, "PYTHONPATH": libraries, "PYTHONIOENCODING": encoding, "HF_HUB_OFFLINE": "1"}
    done = subprocess.run([sys.executable, "-S", *map(str, arguments)], cwd=cwd, env=env, capture_output=True)
    return done.returncode, *(stream.decode(encoding).replace("\r\n", "\n") for stream in (done.stdout, done.stderr))


@pytest.mark.parametrize("project", PROJECTS)
@pytest.mark.slow
def test_a_project_shows_what_it_claims_and_its_notebook_prints_the_same(project, course, tmp_path):
    status, output, errors = python(course / "dm_projects" / f"{project}.py", cwd=tmp_path, encoding="utf-8")

    def numbers(label):
        line = output.split(f"{label}  ")[1].splitlines()[0]
        return [float(number) for number in re.findall(r"-?\d+\.?\d*(?:e[+-]\d+)?", line)]

    assert status == 0, errors
    name = project.split("_")[0]
    assert CLAIMS[name](numbers, output), output
    figures = [f"{name}_toy_{figure}.png" for figure in FIGURES.get(name, "").split()]
    assert sorted(path.name for path in tmp_path.glob("figures/*")) == figures
    (tmp_path / "copy").mkdir()
    assert_notebook_prints(project, output, tmp_path / "copy")


@pytest.mark.parametrize("project", PROJECTS)
@pytest.mark.slow
def test_a_project_runs_as_a_module_on_a_users_chinese_file(project, course):
    rows = {
        "p1": [f"{a}\t猫{b}" for a, b in p1_text.toy_pairs()[:60]] + [f"{n} {'long ' * 99}\t猫" for n in range(30)],
        "p3": ["label,review", *(f"{label},好{text}" for text, label in p3_sentiment.toy_reviews()[:40])],
        "p4": ["猫", p4_gpt.toy_text()[:700]],
        "p6": ["问,答", *(f"{n},猫{n}" for n in range(20))],
    }
    rows.update(p4b=rows["p4"], p7=rows["p3"], p9=["日期,负荷", *(f"{1000 + n}年7月,{n % 7}" for n in range(900))])
    name, files = project.split("_")[0], []
    if name == "p8":
        for number in range(12):
            (course / "数据" / "猫狗"[number % 2]).mkdir(parents=True, exist_ok=True)
            imsave(course / "数据" / "猫狗"[number % 2] / f"{number}.png", torch.rand(5, 9, 3).numpy())
        files.append("数据")
    if name in ("p5", "p6"):
        save_llama(course / "模型")
        files.append("模型")
    if name not in ("p5", "p8"):
        (course / "数据.txt").write_text("\n".join(rows.get(name, rows["p1"])), encoding="utf-8")
        files.append("数据.txt")
    options = {"p2c": ["--seeds", 1, "--epochs", 1], "p4b": ["--epochs", 1]}.get(name, [])
    status, output, errors = python("-m", f"dm_projects.{project}", *files, *options, cwd=course)
    assert status == 0, errors
    assert (course / "runs" / f"{name}_数据.pt").exists() == (name not in ("p1", "p1b", "p2c", "p5"))
    assert name != "p2" or re.search(r"too long, repeated +\[30, ", output)
    assert name != "p3" or "too few test texts" in output
    if name == "p6":  # the saved adapter gives the answer that the script printed
        question, after = (re.search(f"\n{label} +(.*)", output)[1] for label in ("question", "after"))
        again = " ".join(NAMES["reply"](*p6_lora.load(course / "runs" / "p6_数据.pt"), question).split())
        assert again.encode("cp1252", "backslashreplace").decode("cp1252") == after


@pytest.mark.parametrize("project", PROJECTS)
def test_a_file_in_another_format_gets_one_line(project, tmp_path, monkeypatch):
    (tmp_path / "data.json").write_text('[{"text": "fine", "label": 1, "id": 1}]')
    if project == "p5_llama":
        pytest.importorskip("transformers")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [project, *["data.json"] * (2 if project == "p6_lora" else 1)])
    with pytest.raises(SystemExit, match="^.*data.json.*expected.*$"):
        runpy.run_path(str(ROOT / "dm_projects" / f"{project}.py"), run_name="__main__")


@pytest.mark.parametrize(
    "given", ["a", "a b c", "--epochs", "--epochs 0", "--epochs 1.5", "--lr nan", "--lr -1", "--seed -1", "--ep 1"]
)
def test_a_wrong_command_line_gets_one_line(given, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["p6.py", *given.split()])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path(str(ROOT / "dm_projects" / "p6_lora.py"), run_name="__main__")
    assert re.fullmatch(r"[^\n]*\(see --help\)\n", capsys.readouterr().err)


@pytest.mark.parametrize("project", [name for name in PROJECTS if name[1] not in "015"])
def test_a_project_that_trains_offers_a_seed_epochs_and_a_learning_rate(project, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [project, "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "dm_projects" / f"{project}.py"), run_name="__main__")
    output = " ".join(capsys.readouterr().out.split())
    assert all(option in output for option in ("--seed SEED", "--epochs EPOCHS", "--lr LR", "(default: 0)"))


@pytest.mark.parametrize("in_a_terminal", [False, True])
def test_a_slow_epoch_shows_its_progress_on_standard_error_and_a_quick_one_does_not(in_a_terminal, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: in_a_terminal)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    for seconds, first_line in ((0, ""), (6, "epoch 1: 25%, about 18 s left")):
        monkeypatch.setattr(helpers, "time", types.SimpleNamespace(monotonic=itertools.count(0, seconds).__next__))
        assert list(helpers.progress("abcd", "epoch 1")) == list("abcd")
        output, errors = capsys.readouterr()
        assert output == "" and errors.split("\r" if in_a_terminal else "\n")[0] == first_line


@pytest.mark.parametrize(
    "model",
    [
        "Classifier(9, 2, 3, 8, 8, 2, 0.1, 9)",
        "GPT(9, 3, 8, 8, 2, 9)",
        "Llama(9, 3, 8, 8, 2, 9)",
        "Bert(9, 3, 8, 8, 2, 9, 0.1)",
        "VisionTransformer(2, 1, 2, 1, 3, 8, 8, 2)",
        "Forecaster(8, 2, 4, 3, 8, 8, 2, 0.1)",
    ],
)
def test_no_two_layers_start_with_the_same_weights(model):
    matrices = [module.weight for module in eval(model, NAMES).modules() if isinstance(module, torch.nn.Linear)]
    assert len({tuple(matrix.flatten().tolist()) for matrix in matrices}) == len(matrices) > 18


def test_importing_prints_nothing_leaves_the_seed_alone_and_needs_no_other_library(course):
    program = (
        "import sys, torch; state, before = torch.get_rng_state(), set(sys.modules);"
        f"from dm_projects import {', '.join(PROJECTS)};"
        "assert torch.equal(state, torch.get_rng_state());"
        f"assert not (set(sys.modules) - before) & {HUB_LIBRARIES}"
    )
    assert python("-c", program, cwd=course)[:2] == (0, "")


@pytest.mark.parametrize("project", PROJECTS + HELPERS)
def test_a_project_is_built_on_the_lessons_and_earlier_projects(project):
    standard = (
        "argparse collections contextlib copy csv datetime gzip io itertools json math os pathlib pickle random re sys"
    )
    standard += " statistics tempfile time typing unicodedata zlib"
    allowed = {
        *standard.split(),
        *LESSONS,
        "torch",
        "numpy",
        "matplotlib",
        "PIL",
        *(HUB_LIBRARIES if project == "hub" else ()),
    }
    earlier = [
        f"dm_projects.{name}"
        for name in HELPERS + PROJECTS
        if project in PROJECTS and name < project or name in HELPERS
    ]
    text = (ROOT / "dm_projects" / f"{project}.py").read_text(encoding="utf-8")
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for module in [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]:
                assert module in earlier or module.split(".")[0] in allowed


@pytest.mark.parametrize("name", [name for name, value in CLASSES.items() if "projects" in value.__module__])
def test_a_class_works_when_pasted_under_the_usual_imports(name):
    functions = {name: NAMES[name] for name in "padding_mask subsequent_mask attention clones merge to_patches".split()}
    example, results = dict(ids=torch.tensor([[4, 5, 0]]), x=torch.randn(1, 3, 8)), []
    for names in (paste(USES[name], {**functions, **CLASSES}), NAMES):
        torch.manual_seed(1)
        results.append(eval(USES[name], {**names, **example}))
    assert torch.equal(*results)


def test_the_wheel_holds_the_lessons_and_the_projects(course):
    pytest.importorskip("setuptools", "70.1")
    for name in ("pyproject.toml", "requirements.txt", "README.md"):
        shutil.copy(ROOT / name, course)
    program = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", program], cwd=course, check=True, capture_output=True)
    with zipfile.ZipFile(next(course.glob("dist/*.whl"))) as wheel:
        expected = [f"{name}.py" for name in LESSONS] + [f"dm_projects/{name}.py" for name in PROJECTS]
        assert set(expected) <= set(wheel.namelist())
