"""第 7 课：解码器——N 个看不到后文的层。

译文是一个词一个词写出来的，每个词都根据前面的词来选，直到写出结束词元 `<end>` 为止。
训练时我们知道完整的目标句，所以可以同时练习每一步。这叫教师强制（teacher forcing）：解码器读的是正确的词，
而不是它自己猜的词。目标句的最前面加上了起始词元 `<start>`，整句因此右移一位；在每个位置上，
它都要预测下一个词：

    读入    <start>  我    在    这里
    预测    我       在    这里  <end>

这样一来，要预测的词就摆在解码器自己的输入里，只往右一格。如果没有因果掩码，解码器就能看到它，这叫信息泄漏。
模型只会学到抄答案：训练时得满分，到了没有答案可抄的时候就一筹莫展。

每一层的交叉注意力看的都是同一样东西：编码器最后的输出。

论文：第 3.1 节。

试一试：
- 不改位置 2，改位置 1 的词元。哪些输出会变？
- 改动源句的一个词元，这个句子每个位置的输出都变了。为什么这不算泄漏？
  再把 `changed[0, 3]` 换成 `changed[1, 3]`（那里是填充）试试。
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, new_figure, save_figure, show
from dm01_input import in_figure, set_up_chinese
from dm02_encoder_element import FeedForward, LayerNorm, MultiHeadAttention, clones, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder, use_encoder
from dm06_decoder_layer import *  # 把前面各课的名字都传给下一课
from dm06_decoder_layer import TARGET_IDS, DecoderLayer, decoder_inputs


class Decoder(nn.Module):
    """N 个解码器层依次相连，最后再做一次归一化。"""

    def __init__(self, layer: "DecoderLayer", N: int) -> None:
        super().__init__()
        self.layers = clones(layer, N)
        self.norm = LayerNorm(layer.d_model)

    def forward(
        self,
        x: torch.Tensor,
        encoder_output: torch.Tensor,
        source_mask: "torch.Tensor | None",
        target_mask: "torch.Tensor | None",
    ) -> torch.Tensor:
        for layer in self.layers:
            x = layer(x, encoder_output, source_mask, target_mask)
        return self.norm(x)  # [batch, target length, d_model]


def use_decoder() -> torch.Tensor:
    """让例子经过编码器和六个解码器层，得到形状 `[2, 4, 512]`。"""
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    decoder = Decoder(layer, N=6)
    x, encoder_output, source_mask, target_mask = decoder_inputs()
    return decoder(x, encoder_output, source_mask, target_mask)


def draw_shift() -> None:
    """用单词画出因果掩码：每一行是一个位置，格子里是它能读到的词，左边是它要预测的词。"""
    sentence = in_figure("<start> 我 在 这里 <end>", "<start> I am here <end>").split()
    reads = sentence[:-1]
    predicts = sentence[1:]
    mask = subsequent_mask(len(reads))[0]
    ticks = range(len(reads))
    figure = new_figure(6, 4)
    axes = figure.subplots()
    axes.imshow(mask.numpy(), cmap="Blues", vmin=0, vmax=2.5, aspect="auto")
    for row in ticks:
        for column in ticks:
            if mask[row, column]:
                axes.text(column, row, reads[column], ha="center")
            else:
                axes.text(column, row, in_figure("遮住", "hidden"), ha="center", color="grey")
    axes.set_title(in_figure("每一行要预测的，是它看不到的第一个词", "Each row predicts the first word that it cannot see"))
    axes.set(xlabel=in_figure("解码器读入", "the decoder reads"), xticks=ticks, xticklabels=reads)
    axes.set(ylabel=in_figure("要预测的词", "and must predict"), yticks=ticks, yticklabels=predicts)
    save_figure(figure, "dm07_shift.png")


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    source = torch.tensor(SOURCE_IDS)
    target = torch.tensor(TARGET_IDS)
    print("形状：")
    show("目标句的编号", target.shape)
    show("解码器的输出", use_decoder().shape)

    print("\n读入的词和要预测的词错开一位（目标句的词表里，1 是起始词元，2 是结束词元）：")
    sentence = TARGET_IDS[0] + [2]
    show("完整的句子", sentence)
    show("解码器读入 [:-1]", sentence[:-1])
    show("要预测的词 [1:]", sentence[1:])

    print("\n改动目标句位置 2 的词元。位置 0 到 3 的输出的最大变化：")
    layer = DecoderLayer(512, MultiHeadAttention(512, 8), MultiHeadAttention(512, 8), FeedForward(512, 2048))
    decoder = Decoder(layer, N=6).eval()
    embed = nn.Sequential(Embedding(1000, 512), PositionEncoding(512)).eval()
    encoder_output = use_encoder()
    source_mask = padding_mask(source)
    target_mask = padding_mask(target) & subsequent_mask(4)
    changed = target.clone()  # 复制一份
    changed[0, 2] = 999
    for label, mask in (("有因果掩码", target_mask), ("没有因果掩码", padding_mask(target))):
        before = decoder(embed(target), encoder_output, source_mask, mask)
        after = decoder(embed(changed), encoder_output, source_mask, mask)
        change = (after - before).abs().amax(dim=-1)  # [2, 4]：取每个词各个特征里最大的变化
        show(label, change[0])
    print("变化为 0，说明这个位置看不到那个词元。有了因果掩码，才不会泄漏。")

    print("\n这次改动句子 0 的一个源词元。位置 0 到 3 的输出的最大变化：")
    # 两次计算要用同一个编码器：use_encoder() 每次调用都会重新生成参数，那样所有输出都会变。
    encoder_layer = EncoderLayer(512, MultiHeadAttention(512, 8), FeedForward(512, 2048))
    encoder = Encoder(encoder_layer, N=6).eval()
    changed = source.clone()
    changed[0, 3] = 999
    before = decoder(embed(target), encoder(embed(source), source_mask), source_mask, target_mask)
    after = decoder(embed(target), encoder(embed(changed), source_mask), source_mask, target_mask)
    change = (after - before).abs().amax(dim=-1)
    show("句子 0", change[0])
    show("句子 1", change[1])
    print("每个位置都会读自己的源句，但不会读别的句子。")
    draw_shift()
