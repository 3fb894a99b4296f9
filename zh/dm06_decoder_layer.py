"""第 6 课：一个解码器层——先看已经写出的部分，再看源句。

编码器读完了源句，接下来由解码器一个词一个词地写出目标句。它的输入 x 是目标句已经写出的部分。
解码器层比编码器层多一个子层，叫交叉注意力（CrossAttention），代码里叫 `src_attn`。
它的查询来自目标句（“写下一个词，我需要什么？”），键和值来自编码器的输出。

    x = AddAndNorm(x, SelfAttention)    target_mask 遮住目标句的填充和后面的词
    x = AddAndNorm(x, CrossAttention)   source_mask 遮住源句的填充
    x = AddAndNorm(x, FeedForward)

注意力为每个查询给出一个输出，所以两个句子不必一样长。

自注意力和交叉注意力要各建一个对象。`DecoderLayer(512, attn, attn, ff)` 也能运行，但两个子层会共用一组参数：
在 Python 里，两个名字指向同一个对象时总是这样。

论文：第 3.1 和 3.2.3 节，以及图 1 的右半边。

试一试：
- 在最后的实验里，把 `source` 和 `source_ids` 都改成 25 个词元。哪些形状变了？
- 在最后的实验里交换两个掩码，读一读报错。为什么两个句子一样长时就不报错？
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show
from dm01_input import set_up_chinese
from dm02_encoder_element import FeedForward, MultiHeadAttention, clones, padding_mask, subsequent_mask
from dm03_encoder_sublayer import SublayerConnection
from dm05_encoder import *  # 把前面各课的名字都传给下一课
from dm05_encoder import use_encoder


class DecoderLayer(nn.Module):
    """带掩码的自注意力，对编码器输出的交叉注意力，然后是前馈网络。"""

    def __init__(
        self,
        d_model: int,
        self_attn: nn.Module,
        src_attn: nn.Module,
        feed_forward: nn.Module,
        dropout: float = 0.1,
        *,
        norm_first: bool = False,
    ) -> None:
        super().__init__()
        self.d_model = d_model
        self.self_attn = self_attn
        self.src_attn = src_attn
        self.feed_forward = feed_forward
        self.sublayer = clones(SublayerConnection(d_model, dropout, norm_first=norm_first), 3)  # 每个子层一个

    def forward(
        self,
        x: torch.Tensor,  # [batch, target length, d_model]
        encoder_output: torch.Tensor,  # [batch, source length, d_model]
        source_mask: "torch.Tensor | None",  # [batch, 1, source length]
        target_mask: "torch.Tensor | None",  # [batch, target length, target length]
    ) -> torch.Tensor:
        x = self.sublayer[0](x, lambda x: self.self_attn(x, x, x, target_mask))
        x = self.sublayer[1](x, lambda x: self.src_attn(x, encoder_output, encoder_output, source_mask))
        return self.sublayer[2](x, self.feed_forward)  # [batch, target length, d_model]


# 这是例子里解码器读入的内容。编号 0 是填充。
# 编号 1 是起始词元：解码器一个词都还没写的时候，就从它读起。
TARGET_IDS = [[1, 57, 640, 33], [1, 805, 12, 0]]


def decoder_inputs() -> "tuple[torch.Tensor, torch.Tensor, torch.Tensor, torch.Tensor]":
    """把例子整理成解码器需要的四样东西：嵌入后的目标句、编码器的输出、源掩码、目标掩码。"""
    source = torch.tensor(SOURCE_IDS)
    target = torch.tensor(TARGET_IDS)
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512))
    source_mask = padding_mask(source)  # [2, 1, 4]
    # & 的意思是：两个掩码都允许的位置才可以看。
    target_mask = padding_mask(target) & subsequent_mask(4)  # [2, 1, 4] & [1, 4, 4] -> [2, 4, 4]
    return embed(target), use_encoder(), source_mask, target_mask


def use_decoder_layer() -> torch.Tensor:
    """让例子经过编码器和一个解码器层，得到形状 `[2, 4, 512]`。"""
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    x, encoder_output, source_mask, target_mask = decoder_inputs()
    return layer(x, encoder_output, source_mask, target_mask)


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    x, encoder_output, source_mask, target_mask = decoder_inputs()
    print("形状：")
    show("嵌入后的目标句", x.shape)
    show("编码器的输出", encoder_output.shape)
    show("源掩码", source_mask.shape)
    show("目标掩码", target_mask.shape)
    show("一个解码器层之后", use_decoder_layer().shape)

    print("\n长度不同：12 个目标词看 10 个源词（64 个句子，宽度 300，6 个头）。形状：")
    self_attn = MultiHeadAttention(300, 6)
    src_attn = MultiHeadAttention(300, 6)
    layer = DecoderLayer(300, self_attn, src_attn, FeedForward(300, 1200))
    target = torch.randn(64, 12, 300)  # 用随机数代替词向量
    source = torch.randn(64, 10, 300)
    source_ids = torch.tensor([[5] * 8 + [0] * 2] * 64)  # 只用来生成掩码：8 个真实的词，2 个填充
    output = layer(target, source, padding_mask(source_ids), subsequent_mask(12))
    show("目标句（查询）", target.shape)
    show("源句（键和值）", source.shape)
    show("自注意力的权重", self_attn.attn.shape)
    show("交叉注意力的权重", src_attn.attn.shape)
    show("输出：和目标句一样长", output.shape)

    print("\n有了源掩码，一个查询的权重全都落在真实的词上：")
    weights = src_attn.attn[0, 0, 0]  # [10]：句子 0，头 0，查询 0
    show("真实的词分到的权重之和", weights[:-2].sum())
    show("填充分到的权重之和", weights[-2:].sum())
