"""第 9 课：完整的 Transformer。

所有部件都做好了，这一课把它们连起来。

    源句编号   -> 词嵌入 + 位置编码 -> 编码器 ---+
                                                 v
    目标句编号 -> 词嵌入 + 位置编码 --------> 解码器 -> 输出层 -> 对数概率

`encode` 和 `decode` 是分开的，因为翻译时源句只需编码一次，而每写一个词都要解码一次。

模型还没有训练，所以输出暂时没有意义。参数相同时，
它的编码器和解码器与 PyTorch 自带的 `nn.Transformer` 算出的结果一致，这一点有测试为证。

下一步，看它怎样学习。项目 0（`p0_reverse`）用不到一分钟，训练这个模型把一串数字倒过来。

论文：图 1，以及表 3 中的 base 模型。

试一试：
- 构建 `make_model(N=2, d_model=128, d_ff=512, head=4)`。还剩多少参数？
- 让目标句有 3 个词元，源句有 4 个。输出的长度是多少？
"""

import torch
import torch.nn as nn

from dm01_input import SOURCE_IDS, Embedding, PositionEncoding, show
from dm01_input import set_up_chinese
from dm02_encoder_element import FeedForward, MultiHeadAttention, padding_mask, subsequent_mask
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm06_decoder_layer import TARGET_IDS, DecoderLayer
from dm07_decoder import Decoder
from dm08_output import *  # 把前面各课的名字都传给下一课
from dm08_output import Generator


class EncoderDecoder(nn.Module):
    """读入源句，给出目标句每个位置上下一个词的对数概率。"""

    def __init__(
        self,
        source_embed: nn.Module,
        encoder: nn.Module,
        target_embed: nn.Module,
        decoder: nn.Module,
        generator: nn.Module,
    ) -> None:
        super().__init__()
        self.source_embed = source_embed
        self.encoder = encoder
        self.target_embed = target_embed
        self.decoder = decoder
        self.generator = generator

    def forward(
        self,
        source_x: torch.Tensor,  # [batch, source length]
        target_y: torch.Tensor,  # [batch, target length]
        source_mask: "torch.Tensor | None",
        target_mask: "torch.Tensor | None",
    ) -> torch.Tensor:
        encoder_output = self.encode(source_x, source_mask)
        decoder_output = self.decode(target_y, encoder_output, source_mask, target_mask)
        return self.generator(decoder_output)  # [batch, target length, target_vocab]

    def encode(self, source_x: torch.Tensor, source_mask: "torch.Tensor | None") -> torch.Tensor:
        """[batch, source length] -> [batch, source length, d_model]"""
        return self.encoder(self.source_embed(source_x), source_mask)

    def decode(
        self,
        target_y: torch.Tensor,
        encoder_output: torch.Tensor,
        source_mask: "torch.Tensor | None",
        target_mask: "torch.Tensor | None",
    ) -> torch.Tensor:
        """[batch, target length] -> [batch, target length, d_model]"""
        return self.decoder(self.target_embed(target_y), encoder_output, source_mask, target_mask)


def make_model(
    source_vocab: int = 1000,
    target_vocab: int = 1000,
    N: int = 6,
    d_model: int = 512,
    d_ff: int = 2048,
    head: int = 8,
    dropout: float = 0.1,
    *,
    norm_first: bool = False,
) -> EncoderDecoder:
    """构建一个 Transformer。默认尺寸就是论文里的 base（基础）模型。

    `source_vocab` 和 `target_vocab` 是两个词表的大小。编码器和解码器各有 N 层。
    """

    def attn() -> MultiHeadAttention:  # 每次调用都新建一个，所以各处不会共用参数
        return MultiHeadAttention(d_model, head, dropout)

    def ff() -> FeedForward:
        return FeedForward(d_model, d_ff, dropout)

    source_embed = nn.Sequential(Embedding(source_vocab, d_model), PositionEncoding(d_model, dropout))
    encoder = Encoder(EncoderLayer(d_model, attn(), ff(), dropout, norm_first=norm_first), N)
    target_embed = nn.Sequential(Embedding(target_vocab, d_model), PositionEncoding(d_model, dropout))
    decoder = Decoder(DecoderLayer(d_model, attn(), attn(), ff(), dropout, norm_first=norm_first), N)
    generator = Generator(d_model, target_vocab)
    model = EncoderDecoder(source_embed, encoder, target_embed, decoder, generator)

    # 复制出来的层初始值完全相同，所以要给每个线性层重新取随机数。
    # Xavier 初始化会选好这些数的大小，让一层的输出和输入差不多大。
    for module in model.modules():  # 模型里的每个模块，不论嵌套多深
        if isinstance(module, nn.Linear):
            nn.init.xavier_uniform_(module.weight)
    return model


if __name__ == "__main__":
    set_up_chinese()
    torch.manual_seed(0)
    my_transformer = make_model().eval()
    print("my_transformer:", my_transformer)  # 列出第 1 到 8 课的每个部件
    print("上面是模型的结构。in_features 和 out_features 是输入和输出的宽度，6 x 表示 6 份。")

    print("\n参数量（依次是源句嵌入、编码器、目标句嵌入、解码器、输出层）：")
    parts = dict(my_transformer.named_children())  # 模型的五个部分及其名字
    parts["合计"] = my_transformer
    for name, part in parts.items():
        count = sum(p.numel() for p in part.parameters())
        show(name, f"{count:>10,}")

    source = torch.tensor(SOURCE_IDS)
    target = torch.tensor(TARGET_IDS)
    source_mask = padding_mask(source)
    target_mask = padding_mask(target) & subsequent_mask(target.size(1))
    output = my_transformer(source, target, source_mask, target_mask)
    print("\n下一个词的对数概率。模型还没训练，它们没有意义，大致在 -ln 1000 = -6.9 上下：")
    print(output.detach())

    print("\n形状：2 个句子，目标句的 4 个位置，1000 个候选词。")
    show("源句的编号", source.shape)
    show("目标句的编号", target.shape)
    show("输出", str(output.shape))
