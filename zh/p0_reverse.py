"""项目 0：训练第 9 课的模型把一串数字倒过来，看它怎样学会。

    python p0_reverse.py

模型要把 [5, 9, 4] 变成 [4, 9, 5]。这是一个极小的翻译任务，而且样本要多少有多少。
每个数字本身就是它的词元编号。和第 7 课一样，解码器读入的是右移一位的目标句：

    编码器读入    5        9  4  <end>
    解码器读入    <start>  4  9  5
    要预测的词    4        9  5  <end>

训练就是重复同样的一步（step）：预测一个批次，算出损失，求出梯度，再更新参数。负责更新的是优化器：
它把每个参数朝着让损失变小的方向挪一点。我们用的是最常见的 Adam。学习率决定每次挪多远。
一轮（epoch）通常指把全部训练样本过一遍；我们的样本每次都是新的，所以把 100 步算作一轮。

真正使用模型时，没有目标句可以给解码器读。于是它读自己已经写出的部分，再接上最可能的词元，如此反复，
这叫贪心解码。

没有人告诉模型该看哪里。但从图里可以看到，它的交叉注意力正是从后往前扫过源句的。

接下来，项目 1 把真实的文本变成词元，项目 2 训练这个模型做翻译。它们都在课程的 `dm_projects` 文件夹里。

试一试：
- 复制任务（copy 任务）：把 `make_batch` 里的 `numbers[::-1]` 改成 `numbers`。注意力的图会变成什么样？
- 去掉 `compute_loss` 里的 `& subsequent_mask(...)`。损失会怎样？预测结果呢？
- 不倒序，改成给数字排序。同一个模型也能学会吗？
- 把 `LEARNING_RATE` 改成 0.1，再改成 0.0001（也可以运行时加上 `--lr`）。两条曲线有什么不同？
"""

import argparse
from pathlib import Path

import torch
import torch.nn as nn
import torch.nn.functional as F

from dm01_input import new_figure, save_figure, show
from dm01_input import in_figure, set_up_chinese
from dm02_encoder_element import padding_mask, subsequent_mask
from dm09_transformer import EncoderDecoder, make_model

PAD, START, END = 0, 1, 2
VOCAB = 20  # 所以要倒序的数字是 3 到 19
SHORTEST, LONGEST = 4, 8  # 一个列表里最少和最多有几个数
BATCH_SIZE = 48
STEPS_PER_EPOCH = 100
EPOCHS = 6
LEARNING_RATE = 0.003
WARM_UP = 50  # 预热：在开头这么多步里，学习率从 0 逐渐升高


def make_batch(size: int) -> "tuple[torch.Tensor, torch.Tensor]":
    """生成一批新的随机列表及其倒序。所有列表都按 LONGEST 个数的长度来填充。"""
    sources = []
    targets = []
    for length in torch.randint(SHORTEST, LONGEST + 1, (size,)).tolist():
        numbers = torch.randint(END + 1, VOCAB, (length,)).tolist()  # `length` 个随机整数
        padding = [PAD] * (LONGEST - length)
        sources.append(numbers + [END] + padding)
        targets.append([START] + numbers[::-1] + [END] + padding)
    return torch.tensor(sources), torch.tensor(targets)  # [size, LONGEST + 1], [size, LONGEST + 2]


def compute_loss(model: EncoderDecoder, source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """第 8 课的损失，对所有要预测的词元取平均。填充不计入。"""
    reads = target[:, :-1]  # [batch, length]
    predicts = target[:, 1:]  # [batch, length]
    target_mask = padding_mask(reads) & subsequent_mask(reads.size(1))
    log_probabilities = model(source, reads, padding_mask(source), target_mask)  # [batch, length, VOCAB]
    # nll_loss 是 nn.NLLLoss 的函数写法。它要求每个词元占一行，所以把前两维合并。
    return F.nll_loss(log_probabilities.flatten(0, 1), predicts.flatten(), ignore_index=PAD)


def train(model: EncoderDecoder, epochs: int, learning_rate: float) -> "list[float]":
    """训练模型，返回每一步的损失。"""
    steps = epochs * STEPS_PER_EPOCH
    # Adam 用的是最近一些梯度的平均。betas 决定平均多长一段，这里用的是论文里的值。
    optimiser = torch.optim.Adam(model.parameters(), lr=learning_rate, betas=(0.9, 0.98))

    def share_of_rate(step: int) -> float:
        """学习率的倍数。起初梯度还不可靠，所以从 0 慢慢升高；之后再降到 0，让模型稳定下来。"""
        return min((step + 1) / WARM_UP, 1 - step / steps)

    # 每一步的学习率 = learning_rate * share_of_rate(step)。
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, share_of_rate)
    model.train()
    losses = []
    for epoch in range(1, epochs + 1):
        for _ in range(STEPS_PER_EPOCH):
            source, target = make_batch(BATCH_SIZE)
            loss = compute_loss(model, source, target)
            optimiser.zero_grad()  # 清掉上一步的梯度，否则新的梯度会累加上去
            loss.backward()  # 反向传播：求出每个参数的梯度
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)  # 梯度裁剪：梯度的大小超过 1，就把它缩小
            optimiser.step()  # 更新参数
            schedule.step()  # 设置下一步的学习率
            losses.append(loss.item())
        mean_loss = sum(losses[-STEPS_PER_EPOCH:]) / STEPS_PER_EPOCH
        show(f"第 {epoch} 轮（共 {epochs} 轮）的平均损失", f"{mean_loss:.4f}")
    return losses


@torch.no_grad()  # 这一行让下面的函数不求梯度，可以节省时间和内存
def greedy_decode(model: EncoderDecoder, source: torch.Tensor, max_length: int) -> torch.Tensor:
    """贪心解码：在起始词元后面写出 `max_length` 个词元，每次都选最可能的那个。"""
    model.eval()
    source_mask = padding_mask(source)
    encoder_output = model.encode(source, source_mask)
    written = torch.full((len(source), 1), START)  # [batch, 1]，全部填上 START
    for _ in range(max_length):
        decoder_output = model.decode(written, encoder_output, source_mask, subsequent_mask(written.size(1)))
        log_probabilities = model.generator(decoder_output[:, -1])  # [batch, VOCAB]：只有最后一个位置是新的
        token = log_probabilities.argmax(dim=-1)  # [batch]
        finished = (written == END).any(dim=1)  # [batch]：已经写出结束词元的列表是 True
        token[finished] = PAD  # 只在 `finished` 为 True 的位置写入 PAD
        written = torch.cat([written, token.unsqueeze(1)], dim=1)
    return written  # [batch, 1 + max_length]


def share_right(model: EncoderDecoder, source: torch.Tensor, target: torch.Tensor) -> float:
    """每个词元都写对的列表所占的比例。"""
    written = greedy_decode(model, source, LONGEST + 1)
    is_right = (written == target).all(dim=1)  # [batch]
    return is_right.sum().item() / len(is_right)


def numbers_in(ids: torch.Tensor) -> "list[int]":
    """去掉一个列表里的填充、起始词元和结束词元。"""
    return [token for token in ids.tolist() if token not in (PAD, START, END)]


def name_run() -> str:
    """取一个以前的图没用过的名字：先是 p0_run1，然后是 p0_run2，依此类推。"""
    number = 1
    while list(Path("figures").glob(f"p0_run{number}_*")):
        number += 1
    return f"p0_run{number}"


def draw_curve(losses: "list[float]", name: str) -> None:
    """画出每一步的损失。"""
    figure = new_figure(6, 3.5)
    axes = figure.subplots()
    axes.plot(range(1, len(losses) + 1), losses)
    axes.set_title(in_figure("训练过程中的损失", "The loss during training"))
    axes.set(xlabel=in_figure("步数", "step"), ylabel=in_figure("损失", "loss"), ylim=(0, None))
    save_figure(figure, f"{name}_curve.png")


def draw_attention(model: EncoderDecoder, numbers: "list[int]", name: str) -> None:
    """画出解码器写每个词元时，看的是源句的哪里。"""
    written = greedy_decode(model, torch.tensor([numbers + [END]]), len(numbers) + 1)
    cross_attention = model.decoder.layers[-1].src_attn  # 最后一个解码器层的交叉注意力
    weights = cross_attention.attn[0].mean(dim=0)  # [queries, keys]：各个头的平均
    names = {PAD: "<pad>", START: "<start>", END: "<end>"}
    columns = [names.get(token, token) for token in numbers + [END]]
    rows = [names.get(token, token) for token in written[0, 1:].tolist()]
    figure = new_figure(5.5, 4.5)
    axes = figure.subplots()
    figure.colorbar(axes.imshow(weights.tolist(), cmap="Blues", vmin=0, vmax=1))
    axes.set_title(in_figure("交叉注意力的权重", "Cross-attention weights"))
    axes.set(xlabel=in_figure("它看的源词元", "the source token that it looks at"), xticks=range(len(columns)), xticklabels=columns)
    axes.set(ylabel=in_figure("解码器写出的词元", "the token that the decoder writes"), yticks=range(len(rows)), yticklabels=rows)
    save_figure(figure, f"{name}_attention.png")


if __name__ == "__main__":
    set_up_chinese()
    parser = argparse.ArgumentParser(description="训练一个小 Transformer，把一串数字倒过来。")
    parser.add_argument("--seed", type=int, default=0, help="随机种子：换一个，随机数就不同")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="训练多少轮")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="学习率")
    parser.add_argument("--show", action="store_true", help="弹出窗口显示图")
    options = parser.parse_args()
    if not (options.epochs > 0 and options.lr > 0):
        parser.error("--epochs 和 --lr 必须大于 0")

    torch.manual_seed(options.seed)
    model = make_model(VOCAB, VOCAB, N=2, d_model=48, d_ff=96, head=4, dropout=0.0, norm_first=True)
    source, target = make_batch(500)  # 只用于测试：训练时会另外生成列表
    print("训练之前，在 500 个测试列表上（均匀猜测的损失是 ln 20 = 3.0，比它高一些是正常的）：")
    show("损失", compute_loss(model, source, target))
    show("完全正确的列表", f"{share_right(model, source, target):.1%}")

    print("\n开始训练。损失应当逐渐降到接近 0：")
    losses = train(model, options.epochs, options.lr)

    print("\n训练之后，在同样的 500 个列表上：")
    show("损失", compute_loss(model, source, target))
    show("完全正确的列表", f"{share_right(model, source, target):.1%}")

    print("\n其中的三个列表，以及模型写出的结果：")
    written = greedy_decode(model, source[:3], LONGEST + 1)
    for row in range(3):
        show(str(numbers_in(source[row])), numbers_in(written[row]))

    name = name_run()
    draw_curve(losses, name)
    draw_attention(model, [5, 9, 4, 17, 12, 8, 3], name)
