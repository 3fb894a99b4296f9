"""Read a page's data, or open it in a real browser."""

import base64
import contextlib
import json
import re
import shutil

import numpy as np
import pytest
import torch

HOSTILE = 'the </script><img src=x onerror="document.title=1"> <!-- 猫 {DATA} $x$'
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
DATA = r'(?<=type="application/json">)[^<]*(?=</script>)'


def data_of(path):
    return json.loads(re.search(DATA, path.read_text(encoding="utf-8"))[0])


def numbers(text, kind="<f4"):
    return torch.tensor(np.frombuffer(base64.b64decode(text), kind).astype("f4"))


def weights_of(stack):
    flat = numbers(stack["weights"]) if stack.get("hasFloatWeights") else numbers(stack["weights"], "<u2") / 65535
    return flat.view([len(stack[name]) for name in ("layers", "heads", "queries", "keys")])


@contextlib.contextmanager
def browser(**options):
    if not shutil.which("chromium"):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_context(**options)
        context.set_default_timeout(120_000)
        yield context


@contextlib.contextmanager
def opened(path, anchor="", **options):
    """The page must raise no error, and ask for nothing from elsewhere. `path` may be an address."""
    address = path if isinstance(path, str) else path.as_uri()
    with browser(**options) as context:
        tab = context.new_page()
        errors, requests = [], []
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("request", lambda request: requests.append(request.url))
        tab.goto(address + anchor)
        yield tab
    assert not errors and not [url for url in requests if not url.startswith(address)]


def is_on_screen(tab, selector):
    box = tab.locator(selector).first.bounding_box()
    return 0 <= box["y"] and box["y"] + box["height"] <= tab.viewport_size["height"]


def cells(within, selector="td"):
    texts = within.locator(selector).all_text_contents()
    return [float(text.replace("∞", "inf")) for text in texts if re.fullmatch(r"-?([\d.e]+|∞)", text)]
