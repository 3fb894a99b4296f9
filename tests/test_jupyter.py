"""Start Jupyter by the command in the docs, and follow the notebooks' links as a reader does."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pages import browser

from docs.notebooks import make

ROOT = Path(__file__).parent.parent
GUIDES = {"en": "docs/notebooks/README.md", "zh": "docs/zh.md"}
# Jupyter takes this for the reader's browser, and so says which address it opens.
STAND_IN = "import pathlib, sys; pathlib.Path(sys.argv[1]).write_text(sys.argv[2])"


@contextlib.contextmanager
def jupyter(guide, folder):
    """Run the guide's command in a copy of the course, and give the address that it opens."""
    pytest.importorskip("notebook")
    (command,) = re.findall(r"(?m)^python (-m notebook\b.*)", (ROOT / guide).read_text(encoding="utf-8"))
    shutil.copytree(ROOT / "docs", folder / "course" / "docs")
    address = folder / "address.txt"
    stand_in = shlex.join([sys.executable, "-c", STAND_IN, str(address)]) + " %s"
    server = {"ip": "127.0.0.1", "port": 0, "allow_root": True, "browser": stand_in}
    offline = {"news_url": None, "check_for_updates_class": "jupyterlab.NeverCheckForUpdate"}
    (folder / "jupyter_server_config.json").write_text(json.dumps({"ServerApp": server, "LabApp": offline}))
    places = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    environment = {**os.environ, **dict.fromkeys(places, str(folder))}
    with subprocess.Popen([sys.executable, *command.split()], cwd=folder / "course", env=environment) as process:
        try:
            for _ in range(1200):
                if process.poll() is not None or (address.exists() and address.read_text()):
                    break
                time.sleep(0.1)
            yield address.read_text()
        finally:
            process.terminate()


def follow(tab, selector):
    with tab.context.expect_page() as opening:
        tab.click(f".jp-RenderedMarkdown {selector}")
    return opening.value


@pytest.mark.slow
@pytest.mark.parametrize("language, lesson", [("en", "Lesson {}"), ("zh", "第 {} 课")])
def test_the_documented_command_opens_lesson_1_and_its_links_lead_on(tmp_path, language, lesson):
    with browser() as context, jupyter(GUIDES[language], tmp_path) as address:
        tab = context.new_page()
        tab.goto(address)
        tab.wait_for_url(re.compile("^http:"))
        assert f"/{language}/dm01_input.ipynb" in tab.url, f"the command in {GUIDES[language]} opens no lesson"
        for number in (1, 2):
            picture = tab.wait_for_selector(".jp-RenderedMarkdown img[src^='data:']", state="attached")
            assert picture.evaluate("picture => picture.decode().then(() => picture.naturalWidth)")

            page = follow(tab, "a[href*='walkthrough.html']")
            assert page.text_content("#step .lesson") == lesson.format(number)
            page.click("#next")  # Jupyter serves the page in a sandbox, where it must still work
            step = page.text_content("#step")
            page.reload()
            assert page.text_content("#step") == step and page.locator("#step td").count()
            page.close()

            tab = follow(tab, "a[href*='.ipynb']")
            tab.wait_for_url(f"**/{language}/{make.SCRIPTS[number].stem}.ipynb*")


def test_every_link_of_a_notebook_is_of_a_kind_that_is_followed_above():
    for path in make.FOLDER.glob("*/*.ipynb"):
        for cell in (cell for cell in json.loads(path.read_bytes())["cells"] if cell["cell_type"] == "markdown"):
            prose = re.sub(r"(?s)`+.*?`+", "", "".join(cell["source"]))
            for link in re.findall(r"\]\((.*?)\)", prose):
                known = [
                    make.WALK_THROUGH.format(lesson=path.name[3], language=path.parent.name),
                    *(f"attachment:{name}" for name in cell.get("attachments", {})),
                    *(other.name for other in path.parent.glob("*.ipynb")),
                ]
                assert link in known, path
