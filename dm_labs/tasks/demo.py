"""Serve a page on this computer where anyone can type into a model. demo_page.py says what the page shows."""

from __future__ import annotations

import json
import os
from contextlib import contextmanager
from typing import Any, Iterator

from dm_labs.system.console import answer, in_notebook, ipython, say
from dm_labs.system.errors import LabError, extra
from dm_labs.tasks.base import Task
from dm_labs.tasks.demo_page import STYLE, make_page
from dm_labs.tasks.examples import example_for

FONTS = ["system-ui", "Microsoft YaHei", "sans-serif"]  # Gradio's own would be fetched from the internet
PRIVATE = dict(server_name="127.0.0.1", share=False, enable_monitoring=False, mcp_server=False, ssr_mode=False)


class NoPage:
    """Stands for the app where no page can be shown, so that the rest of a notebook still runs."""

    def close(self) -> None:
        pass


def serve(task: Task, port: int | None, wait: bool | None) -> Any:
    if port is not None and not (isinstance(port, int) and 0 < port < 2**16):
        raise LabError(f"--port must be from 1 to 65535, not {port!r}")
    if getattr(task, "labels", None) == [] and not task.settings.fills_masks:
        task.answer_one("")  # it says what the model lacks
    if os.environ.get("KAGGLE_KERNEL_RUN_TYPE"):  # before Colab, whose variables Kaggle has too
        return instead_of_a_page(task)
    is_colab = "google.colab" in type(ipython()).__module__
    if os.environ.get("COLAB_RELEASE_TAG") and not is_colab:
        raise LabError('Colab shows the page only under a Python cell. Run: import dm_labs; dm_labs.demo("DIR")')
    with no_proxy():
        app = launch(task, port)
    if not is_colab:  # there Gradio shows an address that only this user's browser can open
        answer(app.local_url)
    if not in_notebook() if wait is None else wait:
        say("open that address in a browser on this computer; Ctrl-C ends")
        app.block_thread()
    return app


def launch(task: Task, port: int | None) -> Any:
    gradio = extra("gradio", "demo")
    if int(gradio.__version__.split(".")[0]) < 6:
        raise LabError(f'gradio {gradio.__version__} is too old. Run: python -m pip install "gradio>=6,<7"')
    app = make_page(gradio, task)
    theme = gradio.themes.Default(font=FONTS, font_mono=["monospace"])
    looks = dict(theme=theme, css=STYLE, footer_links=[], height=700)
    try:
        app.launch(server_port=port, prevent_thread_lock=True, quiet=True, inline=in_notebook(), **PRIVATE, **looks)
    except OSError as error:
        raise LabError(f"port {port or 7860} is in use, or not allowed. Give another --port") from error
    return app


@contextmanager
def no_proxy() -> Iterator[None]:
    """As it starts, Gradio asks for its own page, and would send that to a proxy. The demo needs no network at all.

    Leaving out only 127.0.0.1 is not enough: Gradio cannot even be imported while it sees a SOCKS proxy.
    """
    before = os.environ.get("no_proxy")  # this spelling wins over NO_PROXY, and over the system's settings
    os.environ["no_proxy"] = "*"
    try:
        yield
    finally:
        if before is None:
            del os.environ["no_proxy"]
        else:
            os.environ["no_proxy"] = before


def instead_of_a_page(task: Task) -> NoPage:
    example = " ||| ".join(example_for(task))
    say(
        "Kaggle can show a page only through a public link, so none is opened. For the page, download model.pt "
        "and run `demo` on your own computer. Here, try the model in a cell:\n"
        f'model = dm_labs.load("DIR")\nmodel.run({json.dumps(example, ensure_ascii=False)})'
    )
    answer(task.as_line(task.predict([example])[0]))
    return NoPage()
