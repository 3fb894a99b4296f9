"""第 3 课：包在每个子层外面的残差连接和归一化（Add & Norm）。

一个注意力或一个前馈网络，就叫一个子层（sublayer）；Transformer 要叠几十个子层。
这里的“归一化”（norm）指的是第 2 课的层归一化。

梯度是从最后一个子层往前算的。每经过一个子层 f，它就要乘上一个系数：f 的输入变一点，输出会变多少。
许多很小的系数乘在一起就接近 0，最前面的几层什么也学不到，这就是梯度消失。解决办法是残差连接：x + f(x)。
这样 x 的变化还能直接到达输出，系数变成 1 加上原来那个小系数，梯度就保住了。数值会越加越大，所以还需要归一化。
它可以放在相加之后，也可以放在子层之前：

    后归一化（论文）：            LayerNorm(x + Dropout(Sublayer(x)))
    前归一化（后来的多数模型）：  x + Dropout(Sublayer(LayerNorm(x)))

前归一化（pre-norm）把 x 原样加到输出上，不对这个 x 做归一化，所以很深的模型用它，
比用后归一化（post-norm）更容易训练。

（选读）为什么不用图像模型里常用的批归一化（BatchNorm）？它对每个特征在整个批次上求平均，
一个词的结果就会受到其他句子及其填充的影响。层归一化每次只看一个词。

论文：第 3.1 和 5.4 节。

试一试：
- 在梯度实验里改用 5 个子层，再改用 60 个。两种梯度各会怎样？
- 把 `forward` 的最后一行改成 `return x + self.norm(sublayer(x))`，这是一种常见的错误写法。
  输出的方差还是 1 吗？
"""

from typing import Callable

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, new_figure, save_figure, show, use_position
from dm01_input import in_figure, set_up_chinese
from dm02_encoder_element import *  # 把前面各课的名字都传给下一课
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, padding_mask


class SublayerConnection(nn.Module):
    """子层连接：运行一个子层，把它的输入加回来，再做归一化。`norm_first=True` 表示用前归一化。"""

    def __init__(self, d_model: int, dropout: float = 0.1, *, norm_first: bool = False) -> None:
        super().__init__()
        self.norm = LayerNorm(d_model)
        self.dropout = nn.Dropout(dropout)
        self.norm_first = norm_first

    def forward(self, x: torch.Tensor, sublayer: "Callable") -> torch.Tensor:
        """`sublayer` 可以是任何函数或模块，只要它接受 x，并返回形状相同的张量。"""
        if self.norm_first:
            return x + self.dropout(sublayer(self.norm(x)))
        return self.norm(x + self.dropout(sublayer(x)))  # [batch, length, d_model]


def use_sublayer() -> torch.Tensor:
    """给例子的注意力套上残差连接和归一化，得到形状 [2, 4, 512]。"""
    mha = MultiHeadAttention(512, 8)
    mask = padding_mask(torch.tensor(SOURCE_IDS))
    add_and_norm = SublayerConnection(512)
    # 子层只接受一个实参，注意力却要四个。`lambda x: ...` 相当于 `def f(x): return ...`。
    return add_and_norm(use_position(), lambda x: mha(x, x, x, mask))


def gradient_sizes(x: torch.Tensor, sublayers: "list[FeedForward]", residual: bool) -> "list[float]":
    """让 x 依次经过各个子层，测量每一层的梯度大小。第一个结果是输入处的梯度。"""
    results = [x.clone().requires_grad_()]  # 复制 x，并让 PyTorch 为它计算梯度
    for f in sublayers:
        x = results[-1]
        results.append(x + f(x) if residual else f(x))
    error = results[-1].sum()  # 求梯度需要一个最终的数；这里用总和代替真实模型的误差
    gradients = torch.autograd.grad(error, results)  # 这个数随每一层的结果变化多少
    # 张量里每个数各有一个梯度；把它们平方、求和、再开方，就是梯度的大小。double() 转成 64 位浮点数，
    # 才存得下极小的数。
    return [gradient.double().square().sum().sqrt().item() for gradient in gradients]  # item() 取出普通的 Python 数字


def draw_gradients(curves: "dict[str, list[float]]") -> None:
    """用对数坐标画出每一层的梯度大小。横轴的 0 是输入；梯度从右往左传。"""
    figure = new_figure(7, 4)
    axes = figure.subplots()
    for label, sizes in curves.items():
        axes.semilogy(range(len(sizes)), sizes, "o-", label=label)
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.set_title(in_figure("梯度从右往左传回输入", "The gradient on its way back, from right to left"))
    axes.set_xlabel(in_figure("深度（0 是输入）", "depth (0 is the input)"))
    axes.set_ylabel(in_figure("梯度的大小", "size of the gradient"))
    axes.legend()
    save_figure(figure, "dm03_gradient.png")


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    x = use_position().detach()
    output = use_sublayer()
    print("形状：")
    show("输入", x.shape)
    show("注意力、相加和归一化之后", output.shape)

    print("\n归一化之后，句子里的 4 个词各自都是均值 0、方差 1：")
    show("一份输入的均值", x[0].mean(dim=-1))
    show("一份输入的方差", x[0].var(dim=-1, unbiased=False))  # unbiased=False 表示除以 n，与层归一化一致
    show("输出的均值", output[0].mean(dim=-1))
    show("输出的方差", output[0].var(dim=-1, unbiased=False))

    print("\n为什么不用批归一化？把句子 1 乘以 3。句子 0 的结果不该受任何影响：")
    words = torch.cat([x[0], x[1]])  # [8, 512]：cat 拼接张量，因为批归一化要求每行一个词
    changed = torch.cat([x[0], 3 * x[1]])
    for name, norm in (("层归一化", LayerNorm(512)), ("批归一化", nn.BatchNorm1d(512))):
        change = norm(words)[:4] - norm(changed)[:4]  # 句子 0 的 4 个词
        show(f"用{name}时的最大变化", change.abs().max())

    sublayers = [FeedForward(512, 512, dropout_p=0.0) for _ in range(30)]
    print(f"\n梯度在输出处的大小，以及往回经过 {len(sublayers)} 个子层 f（没有归一化）后，在输入处的大小：")
    plain = gradient_sizes(x, sublayers, residual=False)
    residual = gradient_sizes(x, sublayers, residual=True)
    show("起点（输出处）的大小", f"{plain[-1]:.1e}")  # 6.4e+01 表示 6.4 乘以 10 的 1 次方
    show("f(x)：梯度消失了", f"{plain[0]:.1e}")
    show("x + f(x)：梯度保住了", f"{residual[0]:.1e}")

    print("\n归一化放在两个位置，输出是不同的。取 x = [1, 2, 3, 4]，f(x) = x * x：")
    small = torch.tensor([1.0, 2, 3, 4])
    post_norm = SublayerConnection(4, dropout=0.0)
    pre_norm = SublayerConnection(4, dropout=0.0, norm_first=True)
    show("后归一化：norm(x + f(x))", post_norm(small, torch.square))
    show("前归一化：x + f(norm(x))", pre_norm(small, torch.square))
    draw_gradients({"f(x)": plain, "x + f(x)": residual})
