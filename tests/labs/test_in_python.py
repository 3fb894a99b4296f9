"""The commands' Python twins, what they show in a notebook, and the attention page."""

import base64
import json
import re
import shutil

import numpy as np
import pytest
from lab_helpers import LABS, ROOT, TINY, untrained
from running_notebooks import executed, outputs

import dm_labs
from dm_labs import page
from dm_labs.cli import make_parsers
from dm_labs.plots import attention_maps
from dm_labs.tasks.base import Task

HOSTILE = 'the </script><img src=x onerror="document.title=1"> <!-- 猫 {DATA} $x$'


def test_every_command_has_a_twin():
    for command in make_parsers()[1]:
        name = "import_" if command == "import" else command
        assert callable(getattr(dm_labs if name in dm_labs.__all__ else Task, name))


def test_run_is_predict_and_outside_a_notebook_gives_a_plain_list():
    task = untrained("translate")[0]
    assert task.run("the cat", beam=1) == task.predict(["the cat"], beam=1) and type(task.run("the cat")) is list


def test_plot_writes_what_the_command_writes_and_names_a_mistake(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    task = untrained("classify")[0]
    assert [path.read_bytes()[:4] for path in task.plot("good soup", head=np.int64(2))] == [b"\x89PNG"]
    mistakes = [({"layer": 2}, "from 1 to 1"), ({"head": "1"}, "takes a number"), ({"out": "a.txt"}, "or .html")]
    for keywords, cause in mistakes:
        with pytest.raises(dm_labs.LabError, match=cause):
            task.plot("good soup", **{"out": "a.html", **keywords})
    monkeypatch.setattr(page, "MOST_WEIGHTS", 5)
    with pytest.raises(dm_labs.LabError, match="too many for one page"):
        task.plot("good soup", "a.html")
    assert [path.name for path in tmp_path.iterdir()] == ["attention.png"]


@pytest.mark.parametrize("lab", LABS)
def test_the_page_holds_the_models_weights_and_the_text_as_data_only(lab, tmp_path):
    task = untrained(lab, layers=2)[0]
    text = task.plot(HOSTILE, tmp_path / "a.html", layer=2)[0].read_text(encoding="utf-8")
    data = json.loads(re.search(r'type="application/json">([^<]*)</script>', text)[1])
    assert data["text"] == HOSTILE and data["layers"] == [2] and not re.search("<img|https?:", text)
    for stack, (weights, queries, keys) in zip(data["stacks"], attention_maps(task, HOSTILE).values()):
        found = np.frombuffer(base64.b64decode(stack["weights"]), "<u2") / 65535
        assert np.allclose(found, weights[1].flatten(), atol=1e-5) and [stack["queries"], stack["keys"]] == [
            queries,
            keys,
        ]


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium and Playwright")
def test_in_a_browser_the_pointer_and_the_keyboard_show_a_tokens_weights(tmp_path):
    task, errors = untrained("translate", layers=2)[0], []
    (path,), weights = task.plot(HOSTILE, tmp_path / "a.html"), attention_maps(task, HOSTILE)["encoder.self_attn"][0]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        tab.on("pageerror", lambda error: errors.append(error))
        tab.goto(path.as_uri())

        def shown():
            return [float(text) for text in tab.locator("#keys td").all_text_contents()]

        tab.select_option("#stack", label="encoder self-attention")
        tab.select_option("#layer", label="2")
        assert shown()[1:3] == pytest.approx(weights[1, :, 0, 0].tolist(), abs=0.006)  # all heads, after their mean
        tab.select_option("#head", label="2")
        tab.focus("#head")
        for key in ("Tab", "ArrowDown", "ArrowDown"):
            tab.keyboard.press(key)
        assert shown() == pytest.approx(weights[1, 1, 2].tolist(), abs=6e-4)
        tab.locator("#queries button").nth(4).hover()
        assert shown() == pytest.approx(weights[1, 1, 4].tolist(), abs=6e-4)
        assert tab.text_content("#text") == HOSTILE and tab.title() == "Attention" and not errors


def test_in_a_notebook_progress_is_one_line_and_results_are_tables_and_figures(tmp_path):
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(f"soup {n},<b>{n % 2}\n" for n in range(40)))
    cells = [
        f"import sys, pickle; sys.path.append({str(ROOT)!r}); import dm_labs",
        f"model = dm_labs.train('classify', data='rows.csv', steps=40, **{TINY})",
        f"model.run([{HOSTILE!r}])",
        "figures = model.score('rows.csv'); assert type(pickle.loads(pickle.dumps(figures))) is dict; figures",
        "model.plot('soup 1')",
        "model.plot('soup 1', 'a.png')",
        "from dm02_encoder_element import LayerNorm; dm_labs.check(LayerNorm, lang='zh')",
        "model.score('absent.csv')",
    ]
    _, trained, ran, scored, paged, drawn, checked, refused = (
        outputs([cell]) for cell in executed([("code", cell) for cell in cells], tmp_path, allow_errors=True)
    )
    assert "\rstep" in trained["stderr"] and "\nstep" not in trained["stderr"]
    assert len(trained["image/png"]) == len(trained["text/html"]) == 2  # curves and confusion; scores and examples
    assert "&lt;img" in ran["text/html"][0] and "<img" not in ran["text/html"][0]
    assert scored["text/html"][0].count("<table>") == 4 and "<b>" not in scored["text/html"][0]
    assert paged["text/html"][0].startswith("<iframe") and len(drawn["image/png"]) == 1
    assert "1 个 ok" in checked["text/html"][0]
    (line,) = refused["error"]
    assert line.startswith("LabError: ") and "absent.csv" in line
