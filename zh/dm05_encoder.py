"""第 5 课：编码器——把 N 个层叠起来。

经过一层，每个词就了解了其他的词。经过两层，它还能知道其他的词互相了解到了什么，依此类推。各层的结构相同，
但各有各的参数。

    encoder_output = LayerNorm(Layer_N(... Layer_2(Layer_1(x))))

前归一化的层从不对自己的输出做归一化，所以需要最后这一次。对后归一化的层来说，它的作用不大；
我们和 PyTorch 自带的 `nn.Transformer` 一样，两种情况都保留它。

同一批里的句子会被填充到相同的长度。每一层都拿到填充掩码，所以不管后面跟着多少填充，句子的意思都不变。

论文：第 3.1 节。

试一试：
- 多补一些填充：把 `ids` 改成 `torch.tensor([row + [0] * 10 for row in SOURCE_IDS])`。结果会变吗？
- 用 `nn.ModuleList([layer] * N)` 代替 `clones`，再数一次参数。
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show, use_position
from dm01_input import set_up_chinese
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, clones, padding_mask
from dm04_encoder_layer import *  # 把前面各课的名字都传给下一课
from dm04_encoder_layer import EncoderLayer


class Encoder(nn.Module):
    """N 个编码器层依次相连，最后再做一次归一化。"""

    def __init__(self, layer: "EncoderLayer", N: int) -> None:
        super().__init__()
        self.layers = clones(layer, N)
        self.norm = LayerNorm(layer.d_model)

    def forward(self, x: torch.Tensor, mask: "torch.Tensor | None" = None) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x, mask)
        return self.norm(x)  # [batch, length, d_model]


def use_encoder() -> torch.Tensor:
    """让例子经过六个编码器层，得到形状 `[2, 4, 512]`。"""
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    encoder = Encoder(layer, N=6)
    return encoder(use_position(), padding_mask(torch.tensor(SOURCE_IDS)))


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    encoder = Encoder(layer, N=6).eval()
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512)).eval()
    ids = torch.tensor(SOURCE_IDS)
    x = embed(ids)
    print("经过每一层，形状都不变：")
    show("输入", x.shape)
    for number, layer in enumerate(encoder.layers, start=1):
        x = layer(x, padding_mask(ids))
        show(f"第 {number} 层之后", x.shape)
    show("编码器的输出", use_encoder().shape)
    count = sum(p.numel() for p in encoder.parameters())  # numel() 是张量里数字的个数
    show("参数量", f"{count:,}")

    short = ids[1:, :3]  # [1, 3]：去掉填充的句子 1
    print(f"\n分别编码 {short[0].tolist()} 和填充后的 {ids[1].tolist()}。有填充掩码时，两者应该相等：")
    alone = encoder(embed(short))[0]  # [3, 512]
    masked = encoder(embed(ids), padding_mask(ids))[1, :3]  # 同样的 3 个词，取自带填充的批次
    unmasked = encoder(embed(ids))[1, :3]
    show("有填充掩码时的最大差值", (masked - alone).abs().max())
    show("没有填充掩码时的最大差值", (unmasked - alone).abs().max())
