"""Draw the diagrams of docs/images, in English and Chinese. It needs Chromium, Playwright and a Chinese font.

python -m docs.diagrams
"""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Iterator

import torch
from playwright.sync_api import sync_playwright

from dm02_encoder_element import attention

IMAGES = Path(__file__).with_name("images")
RED, BLUE, GREEN, YELLOW, GREY = "#fde2e4", "#dbeafe", "#dcfce7", "#fef3c7", "#eeeeee"
CHINESE = {  # a whole label, and its model-made translation
    "source ids [2, 4]": "源句的编号 [2, 4]",
    "target ids, shifted right [2, 4]": "右移一位的目标句编号 [2, 4]",
    "Embedding": "词嵌入",
    "+ Position encoding": "+ 位置编码",
    "Self-attention": "自注意力",
    "Masked self-attention": "带掩码的自注意力",
    "Cross-attention": "交叉注意力",
    "Add &amp; Norm": "残差连接与归一化",
    "Feed-forward": "前馈网络",
    "Final norm": "最后的归一化",
    "keys,": "键、",
    "values": "值",
    "Linear + log-softmax": "线性层 + log-softmax",
    "log-probabilities [2, 4, 1000]": "对数概率 [2, 4, 1000]",
    "joins all the blocks": "把所有部件连起来",
    "query": "查询 query",
    "key": "键 key",
    "value": "值 value",
    "score": "分数",
    "weight": "权重",
    "output": "输出",
    "what I look for": "我在找什么",
    "what I am found by": "凭什么找到我",
    "what I hand over": "我能给出什么",
    "sum of weight × value": "权重 × 值，再求和",
    "bank, beside river": "“吃”旁边的“苹果”",
    "bank [1, 1]": "苹果 [1, 1]",
    "river [3, 0]": "吃 [3, 0]",
    "one vector for each word": "每个词一个向量",
    "cut each vector": "切开每个向量",
    "each head attends by itself": "每个头各自做注意力",
    "join them again": "再拼回去",
    "head 0": "头 0",
    "head 1": "头 1",
}


def label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y + 5}" {style}>{text}</text>'


def box(x: float, y: float, text: str, colour: str, width: int = 96, height: int = 34) -> str:
    """`x` and `y` are its centre."""
    place = f'x="{x - width / 2}" y="{y - height / 2}" width="{width}" height="{height}"'
    return f'<rect {place} rx="4" fill="{colour}" stroke="#333"/>{label(x, y, text)}'


def arrow(x: float, y: float, to_x: float, to_y: float) -> str:
    return f'<path d="M{x} {y}L{to_x} {to_y}" stroke="#333" stroke-width="1.4" marker-end="url(#a)"/>'


def picture(width: int, height: int, parts: Iterator[str]) -> str:
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="14" text-anchor="middle"'
    marker = 'id="a" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="6" markerHeight="6" orient="auto"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    return f'{opening}<marker {marker}><path d="M0 0L8 4L0 8z" fill="#333"/></marker>{"".join(parts)}</svg>'


def query_key_value() -> Iterator[str]:
    """Lesson 2's "bank" beside "river"."""
    vectors = torch.tensor([[1.0, 1.0], [3.0, 0.0]])
    output, weights = attention(vectors, vectors, vectors)
    columns = [(70, "query", "what I look for"), (225, "key", "what I am found by"), (365, "score", "q · k / √2")]
    columns += [
        (470, "weight", "softmax"),
        (600, "value", "what I hand over"),
        (770, "output", "sum of weight × value"),
    ]
    for x, title, note in columns:
        yield label(x, 20, title, 'font-weight="bold"') + label(x, 42, note, 'fill="#555" font-size="13"')
    yield box(70, 125, "bank [1, 1]", RED)
    for row, word in enumerate(["bank [1, 1]", "river [3, 0]"]):
        y = 90 + 70 * row
        yield arrow(118, 125, 177, y) + box(225, y, word, BLUE) + arrow(273, y, 335, y)
        yield box(365, y, f"{vectors[0] @ vectors[row] / 2**0.5:.2f}", GREY, 60) + arrow(395, y, 440, y)
        yield box(470, y, f"{weights[0, row]:.2f}", YELLOW, 60) + label(526, y, "×")
        yield box(600, y, word, GREEN) + arrow(648, y, 718, 118 + 14 * row)
    yield box(770, 125, "[{:.2f}, {:.2f}]".format(*output[0]), GREEN, 104) + label(770, 160, "bank, beside river")


def heads() -> Iterator[str]:
    """Three words of width 4, in two heads."""
    steps = [("one vector for each word", "[3, 4]"), ("cut each vector", "[3, 2, 2]")]
    steps += [("each head attends by itself", "[2, 3, 2]"), ("join them again", "[3, 4]")]
    for step, (title, shape) in enumerate(steps):
        x = 110 + 215 * step
        yield label(x, 20, title, 'font-weight="bold"') + label(x, 42, shape, 'fill="#555"')
        for word in range(3):
            for feature in range(4):
                head = feature // 2
                left = x + 32 * (feature - 1.5) + (14 * head - 7) * (step == 1)
                top = 142 + 28 * word
                if step == 2:
                    left = x + 32 * (feature % 2 - 0.5)
                    top = 86 + 28 * word + 112 * head
                text = f"{'abc'[word]}{feature}" + "′" * (step == 3)
                yield box(left, top, text, [BLUE, YELLOW][head] if step else GREY, 32, 28)
        if step < 3:
            yield arrow(x + 84, 170, x + 131, 170)
            yield label(x + 107, 152, ["reshape", "transpose", "merge"][step], 'font-size="12"')
    yield label(604, 114, "head 0") + label(604, 226, "head 1")


if __name__ == "__main__":
    drawings = {
        "architecture": (IMAGES / "architecture.svg").read_text(encoding="utf-8"),
        "attention": picture(860, 195, query_key_value()),
        "split_heads": picture(860, 285, heads()),
    }
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        for name, english in drawings.items():
            chinese = english
            for text, translation in CHINESE.items():
                chinese = chinese.replace(f">{text}<", f">{translation}<")
            for language, svg in (("en", english), ("zh", chinese)):
                tab.set_content(svg)
                tab.locator("svg").screenshot(path=IMAGES / f"{name}.{language}.png")
