"""第 1 课：把词元编号变成向量，说明它是哪个词、在什么位置。

Transformer 读入一个句子（源句，source），写出另一个句子（目标句，target），比如它的译文。
负责读的是编码器（第 1 到 5 课），负责写的是解码器（第 6 到 8 课）。

文本先要切成词元（token）：一个词、一个字或一个标点。我们也常把词元简称为“词”。词表列出了所有已知的词元，
词元在词表里的序号就是它的编号（id）。放在一起计算的几个句子叫一个批次（batch）。同一批的句子必须一样长，
所以要在短句后面补上编号 0，这叫填充（padding）。

PyTorch 用张量（tensor）存放数字。张量和矩阵类似，但可以有任意多个维度。各个维度的大小合起来叫形状（shape），
注释里用方括号表示。`[batch, length, d_model]` 的意思是：有 `batch` 个句子，每句有 `length` 个词元，
每个词元用 `d_model` 个数表示。这些数是词元的特征；`d_model` 也叫宽度。张量的下标用逗号隔开，每一维一个：
`x[0, :3]` 是句子 0 的前 3 个词元。写整数，就只取一项并去掉这一维；只写 `:` 表示全取，末尾没写的维度也全取。

Transformer 是一种神经网络，也叫模型：一个带有大量可调数字的函数。这些数叫参数（也叫权重），起初是随机的；
训练就是根据样本不断改进它们，所以说参数是“可学习”的。模型的每个部件叫一个模块，
是继承 `nn.Module` 的类（`nn` 是 PyTorch 的神经网络工具包）。模块的 `__init__` 创建参数。
像 `embedding(ids)` 这样调用一个模块，就会运行它的 `forward`（前向传播）。
`x: torch.Tensor` 这类写法是类型提示，只是告诉你该传入什么。

神经网络只会算向量，不认识词，所以 `Embedding`（词嵌入）保存着一张表，每个词对应一个可学习的向量。
Transformer 一次读入所有的词，所以必须把顺序写进向量本身。
`PositionEncoding`（位置编码，PE）给向量加上一组波长各不相同的波，就像钟表的几根指针：走得快的区分相邻的位置，
走得慢的区分句首和句尾。第 i 对波（sin 和 cos）占特征 2i 和 2i + 1。下面的 sqrt 是平方根，^ 是乘方，
position 是词的位置。

    x = embed(id) * sqrt(d_model) + PE(position)
    PE(position, 2i)     = sin(position / 10000^(2i / d_model))
    PE(position, 2i + 1) = cos(position / 10000^(2i / d_model))

为什么要乘以 sqrt(d_model)？和一般的权重一样，表里的初始值很小，大约是 1 / sqrt(d_model)。
波的取值在 -1 和 1 之间，会把它们淹没。乘以 sqrt(d_model) 之后，词向量和波的大小就差不多了。

张量的 `+` 和 `*` 是把对应位置的数相加、相乘。广播（broadcasting）让形状不同的张量也能这样算：
把两个形状从右边对齐，缺少的维度和大小为 1 的维度会自动重复。
所以 `[2, 4, 512] + [1, 4, 512]` 会给两个句子加上同一份位置编码。
`unsqueeze(n)` 就是在第 n 维（从 0 数起）插入这样一个大小为 1 的维度。

Dropout（随机失活）在训练时随机把十分之一的数置为 0，再把其余的数相应放大，模型就没法依赖其中任何一个。
这样可以减轻过拟合：模型只是背下了训练数据，却没学到对新数据也成立的规律。新建的模块处于训练模式；
调用 `.eval()` 会切换到评估模式，这时 Dropout 不起作用。

论文：《Attention Is All You Need》（Vaswani 等，2017）第 3.4、3.5 和 5.4 节。

试一试（各课的答案和示意图在课程的 docs/notebooks/zh 里）：
- 运行后打开 figures/dm01_positions.png。右图为什么越往右颜色越淡？
- 把 10000 改成 100。那些慢的波会怎样？
- 删掉 `nn.init.normal_` 那一行。现在词向量和位置编码相比有多大？
"""

# copy 和 F 是后面的课才用到的。在这里导入，是为了让 `from dm01_input import *` 带上所有常用的名字。
import copy
import math
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import torch
import torch.nn as nn
import torch.nn.functional as F


class Embedding(nn.Module):
    """词嵌入：按词元编号查表，取出对应的可学习向量。"""

    def __init__(self, vocab_size: int, d_model: int) -> None:
        super().__init__()
        self.vocab_size = vocab_size
        self.d_model = d_model
        self.embed = nn.Embedding(vocab_size, d_model)  # 词嵌入表：每个编号占一行
        # 初始值要小：取标准差（std，可以理解为数值的典型大小）为 1 / sqrt(d_model) 的随机数。
        nn.init.normal_(self.embed.weight, std=d_model**-0.5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.look_up(x) * math.sqrt(self.d_model)  # [batch, length] -> [batch, length, d_model]

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        """就是 `self.embed(ids)`，只是编号有误时，报错更清楚。"""
        try:
            return self.embed(ids)
        except (IndexError, RuntimeError):
            if ids.dtype not in (torch.int64, torch.int32):  # dtype 是张量里数字的类型
                raise TypeError(f"词元编号的类型必须是 torch.long，不能是 {ids.dtype}：请用 ids.long()") from None
            for token in ids.flatten().tolist():
                if not 0 <= token < self.vocab_size:
                    message = f"词元编号 {token} 超出了词表的范围：词表大小是 {self.vocab_size}，编号从 0 开始"
                    raise IndexError(message) from None
            raise


class PositionEncoding(nn.Module):
    """位置编码：加上一组固定的正弦值和余弦值。每个位置的都不一样，最多有 `max_len` 个位置。"""

    def __init__(self, d_model: int, dropout: float = 0.1, max_len: int = 5000) -> None:
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        position = torch.arange(max_len).unsqueeze(1)  # [max_len, 1]：arange 和 range 一样，生成 0, 1, 2, ...
        frequency = 10000 ** (-torch.arange(0, d_model, 2) / d_model)  # [d_model / 2]：每对波一个频率，即公式里的 1 / 10000^(2i / d_model)
        angle = position * frequency  # [max_len, d_model / 2]，这里用到了广播
        pe = torch.zeros(max_len, d_model)  # [max_len, d_model]
        pe[:, 0::2] = torch.sin(angle)  # 所有行的第 0、2、4…… 列
        pe[:, 1::2] = torch.cos(angle[:, : d_model // 2])  # 第 1、3、5…… 列；宽度为奇数时要少一列
        # 这一行创建 self.pe。缓冲区（buffer）和参数一样随模型保存，但不参与训练。
        self.register_buffer("pe", pe.unsqueeze(0))  # [1, max_len, d_model]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        length = x.size(1)  # 第 1 维的大小（从 0 数起）
        max_len = self.pe.size(1)
        if length > max_len:
            raise ValueError(f"句子有 {length} 个词元，超过了位置表的长度 max_len={max_len}")
        return self.dropout(x + self.pe[:, :length])  # [batch, length, d_model]


# 别的课程里，`Embedding` 和 `PositionEncoding` 也写作下面的名字。
Embeddings = Embedding
PositionalEncoding = PositionEncoding

# 九课共用这一个例子：2 个句子，每句 4 个词元。较短的句子在末尾补上编号 0 来凑齐长度，这叫填充（padding）。
SOURCE_IDS = [[100, 2, 421, 508], [491, 998, 221, 0]]


def use_position() -> torch.Tensor:
    """对例子做词嵌入，再加上位置编码，得到形状 `[2, 4, 512]`。"""
    embedding = Embedding(vocab_size=1000, d_model=512)
    positions = PositionEncoding(d_model=512)
    words = embedding(torch.tensor(SOURCE_IDS))
    return positions(words)


# 下面的函数只负责打印和画图，可以跳过，直接看 `__main__` 里的实验。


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


def show(label: str, value: object) -> None:
    """打印一行带标签的结果。形状写成列表，张量保留 4 位小数。"""
    if isinstance(value, torch.Size):
        value = list(value)
    if isinstance(value, torch.Tensor):
        rounded = np.round(value.tolist(), 4) + 0.0  # 加 0 是为了把 -0.0 变成 0.0
        value = rounded.tolist()
    width = 35 - sum(not character.isascii() for character in label)  # 一个汉字占两列，所以要少补一个空格
    print(f"{label:<{width}} {value}")


def new_figure(width: float, height: float) -> Any:
    """新建一张图，尺寸的单位是英寸。"""
    if "--show" in sys.argv:
        return plt.figure(figsize=(width, height), constrained_layout=True)  # 这种图可以弹出窗口
    return plt.Figure(figsize=(width, height), constrained_layout=True)  # 这种图不需要屏幕


def save_figure(figure: Any, name: str) -> None:
    """把图保存到 figures/ 下；运行时带上 `--show`，还会弹出窗口。"""
    path = Path("figures") / name
    try:
        path.parent.mkdir(exist_ok=True)
        figure.savefig(path, dpi=120)
        print(f"\n图已保存到 {path}")
    except OSError as error:
        print(f"\n图没有保存：无法写入 {path}（{type(error).__name__}）")
    if "--show" in sys.argv:
        plt.show()


def draw_positions() -> None:
    """左图把位置表的四列画成曲线：每个特征是一条波，越靠后的特征变化越慢。右图用颜色画出前 100 行的正弦值：
    每个位置（每一行）的图案都不一样。
    """
    table = PositionEncoding(512).pe[0, :100].numpy()  # [100, 512]
    figure = new_figure(11, 4)
    curves, picture = figure.subplots(1, 2)
    for feature in (100, 101, 160, 240):
        curves.plot(table[:, feature], label=in_figure(f"特征 {feature}", f"feature {feature}"))
    curves.set_title(in_figure("每个特征是一条波，越靠后的特征变化越慢", "Each feature is a wave; later ones are slower"))
    curves.set(xlabel=in_figure("位置", "position"), ylabel=in_figure("取值", "value"), ylim=(-1.6, 1.1))
    curves.legend(loc="lower center", ncol=2)
    figure.colorbar(picture.imshow(table[:, 0::2], aspect="auto", cmap="RdBu_r"))
    picture.set_title(in_figure("每个位置（每一行）的图案都不一样", "Each position (row) has its own pattern"))
    picture.set_xlabel(in_figure("i（颜色是特征 2i 的正弦值）", "i (the colour is feature 2i, a sine)"))
    picture.set_ylabel(in_figure("位置", "position"))
    save_figure(figure, "dm01_positions.png")


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)  # 固定随机种子，让每次运行的随机数都一样
    embedding = Embedding(1000, 512)
    positions = PositionEncoding(512, dropout=0.0)
    ids = torch.tensor(SOURCE_IDS)
    print("各步的形状（2 个句子，每句 4 个词元，宽度 512）：")
    show("词元编号", ids.shape)
    show("词嵌入之后", embedding(ids).shape)
    show("位置表", positions.pe.shape)
    show("加上位置编码之后", use_position().shape)

    print("\n同一个词在句子里出现两次（只显示 512 个特征中的前 4 个）。加上位置编码，才能区分它们：")
    words = embedding(torch.tensor([[7, 7]]))  # [1, 2, 512]
    show("位置 0 的词 7，词嵌入之后", words[0, 0, :4])
    show("位置 1 的词 7，词嵌入之后", words[0, 1, :4])
    show("位置 0 的词 7，加上位置编码", positions(words)[0, 0, :4])
    show("位置 1 的词 7，加上位置编码", positions(words)[0, 1, :4])

    print("\n词向量和位置编码的大小相当，谁也不会淹没谁：")
    show("词向量的标准差", embedding(torch.arange(1000)).std())
    show("位置编码的标准差", positions.pe.std())
    draw_positions()
