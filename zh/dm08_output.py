"""第 8 课：从解码器的向量，到每个词的概率。

一个线性层给词表里的每个词打分，softmax 再把分数变成概率。我们返回的是概率的自然对数（log，也写作 ln），
因为很小的概率会被舍入成 0。

损失（loss）用一个数表示模型的误差，训练就是要让它变小。正确的词的概率为 1 时，损失是 0；这个概率越小，
损失越大。这种损失叫交叉熵。

    log_probabilities = log(softmax(x W + b))
    loss = -log_probabilities[正确的词]

在 PyTorch 里，`nn.NLLLoss` 根据对数概率算出这个损失。`nn.CrossEntropyLoss` 自己会做 softmax 和 log，
所以要传入分数，不要传入概率。

在 1000 个词里均匀地猜，损失是 -ln(1 / 1000) = ln 1000 = 6.91。没训练过的模型会毫无根据地偏向某些词，
损失要再高一点。如果你的第一个损失值离这个数很远，就该找找 bug 了。

论文：第 3.4 节。

试一试：
- 在 `use_generator` 里，把词表大小改成 30000。先估计训练前的损失，再运行。
- 在 `use_generator` 里，把解码器的输出乘以 10。最大的概率会怎样？损失呢？
"""

import math

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import show
from dm01_input import set_up_chinese
from dm07_decoder import *  # 把前面各课的名字都传给下一课
from dm07_decoder import use_decoder


class Generator(nn.Module):
    """`Generator` 就是输出层：给词表里的每个词打分，返回对数概率。"""

    def __init__(self, d_model: int, vocab_size: int) -> None:
        super().__init__()
        self.linear = nn.Linear(d_model, vocab_size)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scores = self.linear(x)  # [batch, length, vocab_size]
        return F.log_softmax(scores, dim=-1)  # [batch, length, vocab_size]


def use_generator() -> torch.Tensor:
    """让例子一路走到对数概率，得到形状 `[2, 4, 1000]`。"""
    generator = Generator(d_model=512, vocab_size=1000)
    return generator(use_decoder())


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    print("形状：")
    show("解码器的输出", use_decoder().shape)
    log_probabilities = use_generator()
    show("对数概率", log_probabilities.shape)

    print("\n句子的 4 个位置上，各有下一个词的 1000 个概率：")
    probabilities = log_probabilities[0].exp()  # [4, 1000]：exp 把对数还原成概率
    show("概率之和", probabilities.sum(dim=-1))
    show("最可能的词的编号", probabilities.argmax(dim=-1).tolist())  # argmax 给出最大值所在的位置
    show("这个词的概率", probabilities.amax(dim=-1))

    print("\n训练之前的损失，和均匀地猜差不多：")
    show("正确的词是 57 时，位置 0 的损失", -log_probabilities[0, 0, 57])
    # 单个词的损失全凭运气，所以让每个词轮流当正确的词，再把损失取平均。
    show("这个模型的平均损失", -log_probabilities.mean())
    vocab_size = log_probabilities.size(-1)
    show(f"均匀猜测的损失：ln {vocab_size}", round(math.log(vocab_size), 4))
