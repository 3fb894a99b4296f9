"""What a script needs to print and draw in Chinese. These two functions are copied into the Chinese lesson 1."""

import sys

import matplotlib.pyplot as plt


def set_up_chinese() -> None:
    """让中文能正常打印和显示。只有中文版有这个函数和下一个函数，它们与 Transformer 无关。"""
    from matplotlib.font_manager import fontManager

    for stream in (sys.stdout, sys.stderr):
        # 在英文版 Windows 上把输出重定向到文件时，默认的编码写不了汉字，要改用 UTF-8。
        if hasattr(stream, "reconfigure") and not "汉".encode(stream.encoding, errors="ignore"):
            stream.reconfigure(encoding="utf-8")
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["Microsoft YaHei", "SimHei", "SimSun"]  # Windows
    fonts += ["PingFang SC", "Hiragino Sans GB", "Heiti TC", "Arial Unicode MS"]  # macOS
    fonts += ["Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Micro Hei", "WenQuanYi Zen Hei"]
    for font in fonts:
        if font in installed:
            plt.rcParams["font.family"] = font
            plt.rcParams["axes.unicode_minus"] = False  # 有些中文字体没有数学里的负号
            break


def in_figure(chinese: str, english: str) -> str:
    """图里的文字：找到了中文字体就用中文，否则用英文，免得汉字显示成方框。"""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    font = get_font(findfont(FontProperties()))
    return chinese if all(font.get_char_index(ord(character)) for character in chinese) else english
