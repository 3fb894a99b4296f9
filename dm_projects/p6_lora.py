"""Project 6: teach a chat model a new task with LoRA, training a small share of its weights.

    python -m dm_projects.p6_lora [HUB_NAME_OR_FOLDER CSV] [--seed N] [--epochs N] [--lr RATE]

Each weight that Adam trains needs a gradient and two running averages: four times the memory. LoRA (low-rank
adaptation) FREEZES each matrix W, and trains two thin matrices beside it. Together they are the ADAPTER:

    y = x W + x A B * alpha / rank          A is [inputs, rank], B is [rank, outputs]

B starts at zero, so the model starts unchanged. Afterwards we MERGE: W + A B * alpha / rank is an
ordinary matrix, so the tuned model is no slower. We want the model to write answers, not questions, so
the loss counts the answer's tokens alone.

The model is one that project 5 can load, such as HuggingFaceTB/SmolLM2-135M-Instruct. CSV is a UTF-8
file with a header, then a question and its answer in each row. The labs read other formats.
With no arguments, we first train a tiny Llama of our own.

    question,answer
    "name[Aromi], food[Chinese]",Aromi serves Chinese food.

Paper: "LoRA" (Hu et al., 2021), section 4.1.

Try:
- Set RANK to 1. What share of the weights is trained, and are the answers still right?
- Start `A` at zero too. Why does the loss stay where it is?
"""

import argparse
import copy
import random
import re
import sys
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn
from torch.utils.data import DataLoader, RandomSampler

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import show
from dm_projects.drawing import draw_curves
from dm_projects.helpers import count_parameters, parse_arguments, trained_weights
from dm_projects.p1_text import Vocabulary, make_loader, pad_batch, split
from dm_projects.p2_translate import evaluate, train
from dm_projects.p4_gpt import GPT
from dm_projects.p5_llama import Chat, Llama, chat_template, load_pretrained, reply
from dm_projects.reading import read_csv
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

RANK = 8
ALPHA = 16
EPOCHS = 4
EXAMPLES = 40  # an epoch is this many examples, taken at random: a real model is slow on a CPU
VALID_EXAMPLES = 16
BATCH_SIZE = 2
LEARNING_RATE = 1.5e-3
MAX_LENGTH = 256  # in tokens, of a question and its answer together; longer examples are left out


class LoRALinear(nn.Module):
    """A frozen linear layer, plus a trained correction of low rank."""

    def __init__(self, base: nn.Linear, rank: int, alpha: float) -> None:
        super().__init__()
        self.base = base.requires_grad_(False)
        self.A = nn.Linear(base.in_features, rank, bias=False).to(base.weight)  # on the base's device
        self.B = nn.Linear(rank, base.out_features, bias=False).to(base.weight)
        nn.init.zeros_(self.B.weight)
        self.scale = alpha / rank

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.base(x) + self.B(self.A(x)) * self.scale  # [..., inputs] -> [..., rank] -> [..., outputs]

    @torch.no_grad()
    def merged(self) -> nn.Linear:
        """One plain layer that computes the same. nn.Linear stores its matrix transposed, hence B @ A."""
        linear = copy.deepcopy(self.base)
        linear.weight += self.B.weight @ self.A.weight * self.scale
        return linear


def add_lora(model: GPT, rank: int, alpha: float) -> None:
    """Freeze the model, and wrap every linear layer of its stack. Training and `load` both call this."""
    model.requires_grad_(False)
    for parent in list(model.stack.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, nn.Linear):
                setattr(parent, name, LoRALinear(child, rank, alpha))


def merge_lora(model: GPT) -> None:
    """Replace every wrapped layer with its merged one."""
    for parent in list(model.stack.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, LoRALinear):
                setattr(parent, name, child.merged())


def encode(chat: Chat, question: str, answer: str) -> "tuple[list[int], list[int]]":
    """The ids of a whole exchange, and a 1 under each token of its answer. The end token teaches it to stop."""
    asked = chat.encode(chat.template(question))
    answered = chat.encode(answer) + [chat.ends[-1]]
    return asked + answered, [0] * len(asked) + [1] * len(answered)


def answer_tokens(model: GPT, ids: torch.Tensor, is_answer: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """What `train` needs from a batch: the scores for the answers' tokens alone, and those tokens."""
    hidden = model.hidden(ids[:, :-1])  # padding comes last, so the causal mask hides it
    counted = is_answer[:, 1:] == 1  # position i predicts token i + 1
    return model.generator(hidden[counted]), ids[:, 1:][counted]  # [tokens, vocab_size], [tokens]


def score_pairs(model: GPT, chat: Chat, *pairs: Any) -> tuple:
    """From texts to scores. A few are saved as the model's fingerprint, so `load` notices if the code has changed."""
    return answer_tokens(model, *pad_batch([encode(chat, question, answer) for question, answer in pairs]))


def load(path: "str | Path", name: str = "") -> "tuple[Llama, Chat]":
    """Merge a saved adapter into the model that it was trained on. Give `name` if that model has moved."""
    with open_saved(path) as saved:
        model, chat = load_pretrained(name or saved["model"])
        add_lora(model, saved["rank"], saved["alpha"])
        model.load_state_dict({**model.state_dict(), **saved["adapter"]})
        check_fingerprint(score_pairs, model, chat, saved=saved)
    merge_lora(model)
    return model, chat


def toy_task() -> "tuple[Llama, Chat, list[tuple[str, str]]]":
    """A tiny model that has learnt to repeat three words, and a new task for it: say them backwards."""
    rng = random.Random(0)
    words = "cat dog fox hen owl pig rat cow bee ant".split()
    questions = [rng.sample(words, 3) for _ in range(1000)]
    vocab = Vocabulary([[*words, "<|im_start|>", "<|im_end|>", "user", "assistant"]])
    chat = Chat(
        chat_template,
        lambda text: vocab.encode(re.findall(r"<\|\w+\|>|\w+", text)),
        lambda ids: " ".join(vocab.decode(ids)),
        (vocab.ids["<|im_end|>"],),
    )
    model = Llama(len(vocab), N=2, d_model=128, d_ff=256, head=4, context=32, kv_head=2)
    examples = [encode(chat, " ".join(question), " ".join(question)) for question in questions]
    valid = examples[:100]
    training = [example for example in examples[100:] if example not in valid]
    print("With no published model, we train a tiny one to repeat three words. LoRA will teach it to reverse them.")
    train(model, answer_tokens, make_loader(training, 16, True), make_loader(valid, 16), 3, 1e-3)
    print()
    return model, chat, [(" ".join(question), " ".join(question[::-1])) for question in questions]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Tune a chat model with LoRA.")
    parser.add_argument("name", nargs="?", default="", metavar="HUB_NAME_OR_FOLDER", help="a published Llama")
    parser.add_argument("path", nargs="?", default="", metavar="CSV", help="a question and its answer in each row")
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="each is EXAMPLES examples")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    if args.name and not args.path:
        parser.error("give a CSV file after the model's name")
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    if args.name:
        expected = "two columns: a header such as question,answer and then rows such as Hi!,Hello."
        header, *pairs = read_csv(args.path, expected)
        show("question and answer columns", header)
        if header in pairs:
            sys.exit(f"{args.path} has its header twice: delete the second")
        model, chat = load_pretrained(args.name)
    else:
        model, chat, pairs = toy_task()
    short = [pair for pair in pairs if len(encode(chat, *pair)[0]) <= min(MAX_LENGTH, model.context)]
    show("examples, and those too long", [len(pairs), len(pairs) - len(short)])
    show("repeated rows left out", len(short) - len(set(short)))
    train_pairs, valid_pairs, test_pairs = split(short)
    examples: Any = [encode(chat, *pair) for pair in train_pairs]
    sampler = RandomSampler(examples, replacement=True, num_samples=EXAMPLES if args.name else 12 * EXAMPLES)
    train_batches = DataLoader(examples, BATCH_SIZE, sampler=sampler, collate_fn=pad_batch)
    valid_pairs = random.Random(0).sample(valid_pairs, min(VALID_EXAMPLES, len(valid_pairs)))
    valid_batches = make_loader([encode(chat, *pair) for pair in valid_pairs], BATCH_SIZE)

    add_lora(model.to(device), RANK, ALPHA)
    trained = sum(p.numel() for p in trained_weights(model).values())
    total = count_parameters(model)
    show("weights trained", f"{trained:,} of {total:,} ({trained / total:.1%})")
    show("validation loss before", f"{evaluate(model, answer_tokens, valid_batches)[0]:.4f}")
    shown = list(dict(test_pairs).items())[:3]  # three different questions, which training never sees
    before = [reply(model, chat, question) for question, _ in shown]

    history = train(model, answer_tokens, train_batches, valid_batches, args.epochs, args.lr)
    run = name_run("p6", args.path)
    if args.name:  # the adapter alone is small; `load` finds the rest by its name
        source = str(Path(args.name).resolve()) if Path(args.name).exists() else args.name
        record = fingerprint(score_pairs, model, chat, examples=train_pairs[:BATCH_SIZE])
        save(run, model=source, rank=RANK, alpha=ALPHA, adapter=trained_weights(model), fingerprint=record)

    ids = torch.tensor([encode(chat, *shown[0])[0]], device=device)
    with torch.no_grad():
        unmerged = model(ids).exp()
        merge_lora(model)
        show("merging moves a probability by", f"{(model(ids).exp() - unmerged).abs().max():.1e} at most")
    for (question, answer), old in zip(shown, before):
        print(f"\nquestion   {question}\nreference  {answer}")
        print(f"before     {' '.join(old.split())}\nafter      {' '.join(reply(model, chat, question).split())}")
    draw_curves(history, f"{run}_curves.png")
