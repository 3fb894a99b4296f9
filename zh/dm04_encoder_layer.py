"""第 4 课：一个编码器层——先让词与词互相看，再单独加工每个词。

    x = AddAndNorm(x, SelfAttention)
    x = AddAndNorm(x, FeedForward)

AddAndNorm 就是第 3 课的 `SublayerConnection`。这里的注意力叫自注意力（SelfAttention），
因为查询、键和值都来自同一个句子。输出和输入的形状相同，所以可以一层一层叠起来。

这一层里没有任何部件知道词的顺序：对它来说，“狗咬人”和“人咬狗”是同一堆词。把输入打乱，得到的还是那些输出，
只是跟着换了顺序。这就是第 1 课要加位置编码的原因。

论文：第 3.1 节，以及图 1 的左半边。

试一试：
- 用 `sum(p.numel() for p in layer.parameters())` 数一数这一层有多少参数。
  再分别数 `layer.self_attn` 和 `layer.feed_forward`，哪个更多？
- 去掉打乱词序的实验里的 `.eval()`。为什么实验不灵了？
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show, use_position
from dm01_input import set_up_chinese
from dm02_encoder_element import FeedForward, MultiHeadAttention, clones, padding_mask
from dm03_encoder_sublayer import *  # 把前面各课的名字都传给下一课
from dm03_encoder_sublayer import SublayerConnection


class EncoderLayer(nn.Module):
    """先做自注意力，再过前馈网络；两个子层各有自己的残差连接和归一化。"""

    def __init__(
        self,
        d_model: int,
        self_attn: nn.Module,
        feed_forward: nn.Module,
        dropout: float = 0.1,
        *,
        norm_first: bool = False,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.self_attn = self_attn
        self.feed_forward = feed_forward
        self.sublayer = clones(SublayerConnection(d_model, dropout, norm_first=norm_first), 2)  # 每个子层一个

    def forward(self, x: torch.Tensor, mask: "torch.Tensor | None" = None) -> torch.Tensor:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, mask))
        return self.sublayer[1](x, self.feed_forward)  # [batch, length, d_model]


def use_encoder_layer() -> torch.Tensor:
    """让例子经过一个编码器层，得到形状 `[2, 4, 512]`。"""
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    return layer(use_position(), padding_mask(torch.tensor(SOURCE_IDS)))


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    print("形状：")
    show("输入", use_position().shape)
    show("一个编码器层之后", use_encoder_layer().shape)

    print("\n比较“先打乱词序再计算”和“先计算再打乱输出”。如果词序不起作用，两者就应该相等：")
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048)).eval()
    embedding = Embedding(1000, 512)
    # nn.Sequential 会依次运行它包含的模块。
    with_positions = nn.Sequential(embedding, PositionEncoding(512, dropout=0.0))
    ids = torch.tensor(SOURCE_IDS)
    order = [2, 0, 3, 1]
    shuffled_ids = ids[:, order]  # 每个句子都按词 2、词 0、词 3、词 1 重排
    for label, embed in (("不加位置编码", embedding), ("加上位置编码", with_positions)):
        shuffled_before = layer(embed(shuffled_ids), padding_mask(shuffled_ids))
        shuffled_after = layer(embed(ids), padding_mask(ids))[:, order]
        show(f"{label}时的最大差值", (shuffled_before - shuffled_after).abs().max())
    print("差值为 0，说明这一层分辨不出词序。加上位置编码，它就能分辨了。")

    print("\n把同样的输入算两遍。因为有 Dropout，训练模式下两次输出不同，评估模式下则相同：")
    x = with_positions(ids)
    mask = padding_mask(ids)
    layer.train()  # 这只是打开 dropout，并不会训练
    show("layer.train() 之后的最大差值", (layer(x, mask) - layer(x, mask)).abs().max())
    layer.eval()
    show("layer.eval() 之后的最大差值", (layer(x, mask) - layer(x, mask)).abs().max())
