"""What the walk-through shows and says at each step. The Chinese is model-translated."""

from __future__ import annotations

from typing import NamedTuple


class Stop(NamedTuple):
    lesson: int
    box: str  # in the diagram
    module: str  # its name in the model
    lines: dict[str, str]  # how each of that module's lines starts, and the name of its tensor; "" shows none
    formula: str  # _{...} is a subscript, and ^{...} is a superscript
    english: tuple[str, str]  # a title, and two sentences
    chinese: tuple[str, str]
    extra: str = ""  # something more to show: see make.py


TITLE = {
    "en": "One sentence through a Transformer",
    "zh": "一个句子怎样走过 Transformer：把“黑猫看见一只鸭子”从英语译成法语",
}

# Each box of the diagram: the box that it lies in, its colour, and its two names.
BOXES = {
    "encoder": (None, "other", "Encoder", "编码器"),
    "source": ("encoder", "input", "Source tokens", "源句的词元"),
    "embedding": ("encoder", "input", "Embedding", "词嵌入"),
    "positions": ("encoder", "input", "+ Positions", "+ 位置编码"),
    "encoder layer": ("encoder", "other", "Encoder layer ×2", "编码器层 ×2"),
    "self-attention": ("encoder layer", "attention", "Self-attention", "自注意力"),
    "norm": ("encoder layer", "norm", "Add and norm", "残差与归一化"),
    "feed-forward": ("encoder layer", "network", "Feed-forward", "前馈网络"),
    "second norm": ("encoder layer", "norm", "Add and norm", "残差与归一化"),
    "memory": ("encoder", "linear", "Encoder output →", "编码器的输出 →"),
    "decoder": (None, "other", "Decoder", "解码器"),
    "target": ("decoder", "input", "Words so far", "已经写出的词"),
    "decoder layer": ("decoder", "other", "Decoder layer ×2", "解码器层 ×2"),
    "masked": ("decoder layer", "attention", "Masked self-attention", "带掩码的自注意力"),
    "masked norm": ("decoder layer", "norm", "Add and norm", "残差与归一化"),
    "cross": ("decoder layer", "attention", "→ Cross-attention", "→ 交叉注意力"),
    "cross norm": ("decoder layer", "norm", "Add and norm", "残差与归一化"),
    "decoder feed-forward": ("decoder layer", "network", "Feed-forward", "前馈网络"),
    "last norm": ("decoder layer", "norm", "Add and norm", "残差与归一化"),
    "decoded": ("decoder", "linear", "Decoder output", "解码器的输出"),
    "generator": ("decoder", "linear", "Generator", "输出层"),
    "choice": ("decoder", "input", "Next word ↺", "下一个词 ↺"),
}

ATTENTION = "Attention(Q, K, V) = softmax(Q K^{T} / √d_{k}) V"
LAYER_NORM = "LayerNorm(s) = γ · (s − mean) / √(variance + ε) + β"
FEED_FORWARD = "FFN({x}) = max(0, {x} W₁ + b₁) W₂ + b₂"
ENCODER, DECODER = "encoder.layers.0", "decoder.layers.0"

# fmt: off
STOPS = [
    Stop(1, "source", "", {}, "sentence → tokens → ids",
         ("Tokens", "A model reads numbers, so we split the sentence into tokens and give each its id in the "
          "vocabulary. <start> and <end> mark the two ends."),
         ("词元", "模型只能读数字，所以先把句子切成词元，再换成它们在词表里的编号。<start> 和 <end> 标出句子的两端。"),
         "ids"),
    Stop(1, "embedding", "source_embed.0", {"return": "x"}, "x = E[id] · √d_{model}",
         ("Embedding", "Each id picks one row of a learnt table. From here on, a token is a vector of 8 numbers; "
          "the paper uses 512."),
         ("词嵌入", "每个编号从一张学出来的表里取出一行。"
          "从这里开始，一个词元就是 8 个数组成的向量；论文里是 512 个。")),
    Stop(1, "positions", "source_embed.1", {"return": "x + PE"},
         "PE(pos, 2i) = sin(pos / 10000^{2i / 8}),    PE(pos, 2i + 1) = cos(pos / 10000^{2i / 8})",
         ("Positions", "Attention does not know the order of the words. So each position adds its own fixed pattern "
          "of sines and cosines."),
         ("位置编码", "注意力本身不知道词的先后顺序。所以每个位置都加上一组固定的正弦和余弦值。"), "positions"),
    Stop(2, "self-attention", f"{ENCODER}.self_attn", {"query =": "Q", "key =": "K", "value =": "V"},
         "Q = x W_{Q},    K = x W_{K},    V = x W_{V}",
         ("Queries, keys and values", "Three linear layers give each token a query (what it seeks), a key (what it "
          "offers) and a value (what it hands over). A head is one attention by itself; "
          "each of our 2 heads gets half of these numbers, and here is head 1's half."),
         ("查询、键和值", "三个线性层为每个词元算出查询（它要找什么）、键（它有什么）和值（它交出什么）。"
          "一个头就是一份独立的注意力；2 个头各分到一半的数，这里是第 1 个头的那一半。")),
    Stop(2, "self-attention", f"{ENCODER}.self_attn", {"context, weights =": ""}, ATTENTION,
         ("Attention", "One token's query is multiplied by every key, and then by 1 / √4 = 0.5; the encoder has "
          "nothing to mask here. Softmax turns these scores into weights that sum to 1, which mix the values."),
         ("注意力", "一个词元的查询和每个键做点积，再乘以 1 / √4 = 0.5；这里的编码器没有要遮住的词。"
          "softmax 把这些分数变成总和为 1 的权重，用来混合各个值。"),
         "attention"),
    Stop(2, "self-attention", f"{ENCODER}.self_attn", {"context, weights =": "head₁", "return": "MultiHead(x)"},
         "MultiHead(x) = Concat(head₁, head₂) W_{O}",
         ("Join the heads", "Each head has gathered 4 numbers for every token. We put them side by side, and one more "
          "linear layer mixes them."),
         ("合并各个头", "每个头都为每个词元收集到了 4 个数。把它们拼在一起，再用一个线性层混合。")),
    Stop(3, "norm", f"{ENCODER}.sublayer.0", {"return": ""},
         f"s = x + Sublayer(x),    {LAYER_NORM}",
         ("Add and norm", "The attention's output is added to its input, so a token keeps what it knew. LayerNorm "
          "then gives each row a mean of 0 and a variance of 1, and applies a learnt scale γ and shift β."),
         ("残差与归一化", "把注意力的输出加回它的输入，词元就不会丢掉原有的信息。"
          "LayerNorm 再把每一行变成均值 0、方差 1，然后乘以学出来的缩放 γ，加上平移 β。"), "norm"),
    Stop(2, "feed-forward", f"{ENCODER}.feed_forward", {"hidden =": "hidden", "return": "FFN(x)"},
         FEED_FORWARD.format(x="x"),
         ("Feed-forward", "Each token now passes through a small network by itself. It widens to 16 numbers, ReLU "
          "sets the negative ones to 0, and it narrows to 8 again."),
         ("前馈网络", "现在每个词元单独通过一个小网络。它先变宽到 16 个数，ReLU 把负数变成 0，然后再变回 8 个。")),
    Stop(4, "second norm", ENCODER, {"return": ""}, "x = LayerNorm(x + FFN(x))",
         ("One encoder layer", "A second add and norm completes the layer. Its output has the shape of its input, so "
          "layers can be stacked."),
         ("一个编码器层", "再做一次残差与归一化，这一层就完成了。输出和输入的形状相同，所以层可以叠起来。"),
         "norm"),
    Stop(5, "memory", "encoder", {"x = layer": "", "return": "encoder_output"},
         "encoder_output = LayerNorm(Layer₂(Layer₁(x)))",
         ("The encoder's output", "The second layer does the same with weights of its own. Each row now describes one "
          "word in the light of the whole sentence."),
         ("编码器的输出", "第二层用自己的权重再做一遍。现在每一行描述的是一个词在整个句子里的意思。")),
    Stop(7, "target", "target_embed.1", {"return": "y"}, "y = E[<start>, words so far] · √d_{model} + PE",
         ("The words so far", "The decoder reads what it has written, beginning with <start>. These tokens get an "
          "embedding and positions, as the source did."),
         ("已经写出的词", "解码器从 <start> 开始，读自己已经写出的词。这些词元和源句一样，要经过词嵌入和位置编码。")),
    Stop(7, "masked", f"{DECODER}.self_attn", {"context, weights =": ""}, "softmax(Q K^{T} / √d_{k} + mask) V",
         ("Masked self-attention", "A word may look at itself and at earlier words, but not at later ones. To see "
          "that, choose word 4 at the top and an early query below: later scores become -∞, and their weights 0."),
         ("带掩码的自注意力", "一个词可以看自己和前面的词，但不能看后面的词。"
          "在页面上方选第 4 个词，再选一个靠前的查询：掩码把后面的分数变成 -∞，权重也就成了 0。"), "attention"),
    Stop(3, "masked norm", DECODER, {"x = self.sublayer[0]": ""}, "y = LayerNorm(y + MaskedAttention(y))",
         ("Add and norm, after self-attention", "What each word gathered from the words so far is added to its own "
          "vector. The sum is normalised as in the encoder, but with this sublayer's own scale and shift."),
         ("自注意力之后的残差与归一化", "每个词从已写出的词里收集到的信息，加回它自己的向量。"
          "归一化的做法和编码器一样，但缩放和平移是这个子层自己的。"), "norm"),
    Stop(6, "cross", f"{DECODER}.src_attn", {"context, weights =": ""},
         "Q = y W_{Q},    K = encoder_output W_{K},    V = encoder_output W_{V}",
         ("Cross-attention", "The queries come from the decoder, and the keys and values from the encoder. This is "
          "the only place where the translation reads the source."),
         ("交叉注意力", "查询来自解码器，键和值来自编码器。译文只有在这里才能读到源句。"), "attention"),
    Stop(3, "cross norm", DECODER, {"x = self.sublayer[1]": ""},
         "y = LayerNorm(y + CrossAttention(y, encoder_output))",
         ("Add and norm, after cross-attention", "Cross-attention gave one row for each word so far, however long the "
          "source is. So it can be added to y, and each row now holds something of both sentences."),
         ("交叉注意力之后的残差与归一化", "不管源句有多长，交叉注意力都为每个已写出的词给出一行。"
          "所以它可以和 y 相加，现在每一行都含有两个句子的信息。"), "norm"),
    Stop(2, "decoder feed-forward", f"{DECODER}.feed_forward", {"hidden =": "hidden", "return": "FFN(y)"},
         FEED_FORWARD.format(x="y"),
         ("The decoder's feed-forward", "Each word passes through a small network by itself, as in the encoder. No row "
          "reads another, so this needs no mask."),
         ("解码器的前馈网络", "和编码器一样，每个词单独通过一个小网络。各行互不读取，所以这里不需要掩码。")),
    Stop(6, "last norm", DECODER, {"return": ""}, "y = LayerNorm(y + FFN(y))",
         ("One decoder layer", "A third add and norm completes the layer. Its output has the shape of its input, so "
          "the second layer can read it."),
         ("一个解码器层", "第三次残差与归一化之后，这一层就完成了。输出和输入的形状相同，可以直接交给第二层。"),
         "norm"),
    Stop(7, "decoded", "decoder", {"x = layer": "", "return": "decoder_output"},
         "decoder_output = LayerNorm(Layer₂(Layer₁(y)))",
         ("The decoder's output", "After the second layer, each row holds what is needed to guess the word that "
          "follows it. To go on writing, we need only the last row."),
         ("解码器的输出", "经过第二层，每一行都含有猜出下一个词所需的信息。要接着写，只需要最后一行。")),
    Stop(8, "generator", "generator", {"scores =": "", "return": ""}, "P(next word) = softmax(y W + b)",
         ("Probabilities", "A linear layer gives every word of the vocabulary a score, and softmax turns the scores "
          "into probabilities. The code returns their logarithms; here are the last row's likeliest words."),
         ("概率", "线性层给词表里的每个词打分，softmax 把分数变成概率。"
          "代码返回的是概率的对数；这里是最后一行最可能的几个词。"), "bars"),
    Stop(9, "choice", "", {"decoder_output =": "", "return": ""}, "next word = argmax P(next word)",
         ("Choose, and go round again", "We add the likeliest word to the translation, and run the decoder again. "
          "The sentence is finished when that word is <end>."),
         ("选一个词，再来一遍", "把最可能的词接到译文后面，再运行一次解码器。选到 <end> 时，句子就写完了。"),
         "written"),
]
# fmt: on
