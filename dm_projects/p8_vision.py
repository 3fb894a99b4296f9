"""Project 8: a Vision Transformer (ViT), which classifies pictures with lesson 5's encoder.

    python -m dm_projects.p8_vision [FOLDER] [--seed N] [--epochs N] [--lr RATE]

The encoder needs a sequence of vectors, and it does not care where they come from. So we cut a picture
into square PATCHES, and treat each patch as a word. A linear layer takes the place of the embedding.

    picture [1, 28, 28]  ->  16 patches of 7 x 7 pixels [16, 49]  ->  vectors [16, d_model]

We put one more vector in front, the CLASS TOKEN. It is the same for every picture. Through attention it
collects what it needs from the patches, and the head reads only that token.

A convolutional network (CNN) is built on the idea that nearby pixels belong together. A ViT must learn
that from the data. So on a small data set, a CNN usually does as well or better. We train one to compare.

FOLDER has a folder of pictures for each label, as in FOLDER/cat/1.jpg. If you have a test set, use
FOLDER/train/cat/1.jpg and FOLDER/test/cat/1.jpg. Or FOLDER has the four files of Fashion-MNIST,
from `python -m dm_labs download fashion`. With no folder we draw some shapes.

Paper: "An Image is Worth 16x16 Words" (Dosovitskiy et al., 2021), section 3.1.

Try:
- Set PATCH to 4, then to 14. How many tokens does a picture have, and what happens to the time?
- Delete `+ self.positions`. Which of the shapes can the model no longer tell apart?
"""

import argparse
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.nn as nn
from torch.utils.data import DataLoader, TensorDataset

if not __package__:  # run by its path, as an editor does: the lessons are one folder up
    sys.path.append(str(Path(__file__).resolve().parent.parent))

from dm01_input import new_figure, show
from dm02_encoder_element import FeedForward, MultiHeadAttention
from dm04_encoder_layer import EncoderLayer
from dm05_encoder import Encoder
from dm_projects.drawing import draw_curves, save_new_figure, write_title
from dm_projects.helpers import count_parameters, parse_arguments
from dm_projects.old_models import upgrade_vit
from dm_projects.p2_translate import evaluate, train
from dm_projects.reading_pictures import read_pictures
from dm_projects.saving import check_fingerprint, fingerprint, name_run, open_saved, save

SIDE = 28  # in pixels; your own pictures are resized to this
PATCH = 7  # it must divide SIDE
SIZES: "dict[str, Any]" = dict(N=3, d_model=64, d_ff=128, head=4, dropout=0.0)
EPOCHS = 12
BATCH_SIZE = 128
LEARNING_RATE = 4e-3
SMOOTHING = 0.1


def split_pictures(pictures: torch.Tensor, own_tests: int) -> "list[list[int]]":
    """The indices of the training, validation and test pictures. Copies of one picture stay together."""
    first_test = len(pictures) - own_tests  # Fashion-MNIST has a test set of its own, at the end
    copies: "dict[int, list[int]]" = {}
    for index, picture in enumerate(pictures):
        copies.setdefault(hash(picture.numpy().tobytes()), []).append(index)
    groups = [group for group in copies.values() if group[-1] < first_test]  # leave out copies of those test pictures
    if len(groups) < 10:
        sys.exit(f"expected at least 10 different pictures to split, but found {len(groups)}")
    order = torch.randperm(len(groups), generator=torch.Generator().manual_seed(0))  # the same for every --seed
    groups = [groups[number] for number in order]
    tenth = min(len(copies) // 10, len(groups) // 4)
    if own_tests:
        parts = groups[:-tenth], groups[-tenth:], [list(range(first_test, len(pictures)))]
    else:
        parts = groups[: -2 * tenth], groups[-2 * tenth : -tenth], groups[-tenth:]
    return [[index for group in part for index in group] for part in parts]


def to_patches(pictures: torch.Tensor, patch: int) -> torch.Tensor:
    """[batch, channels, height, width] -> [batch, patches, channels * patch * patch], row by row."""
    batch, channels, height, width = pictures.shape
    if height % patch or width % patch:
        raise ValueError(f"a picture of {height} x {width} cannot be cut into patches of {patch} x {patch}")

    x = pictures.reshape(batch, channels, height // patch, patch, width // patch, patch)
    x = x.permute(0, 2, 4, 1, 3, 5)  # [batch, rows, columns, channels, patch, patch]
    return x.reshape(batch, -1, channels * patch * patch)


class VisionTransformer(nn.Module):
    """Embed the patches, put the class token in front, add positions, encode, and score each label."""

    def __init__(
        self,
        labels: int,
        channels: int,
        side: int,
        patch: int,
        N: int,
        d_model: int,
        d_ff: int,
        head: int,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.patch = patch
        self.embed = nn.Linear(channels * patch * patch, d_model)  # the same as a Conv2d with a stride of `patch`
        self.class_token = nn.Parameter(torch.zeros(1, 1, d_model))
        self.positions = nn.Parameter(torch.randn(1, 1 + (side // patch) ** 2, d_model) * 0.02)
        self.dropout = nn.Dropout(dropout)
        self_attn = MultiHeadAttention(d_model, head, 0.0)
        feed_forward = FeedForward(d_model, d_ff, dropout, activation=nn.GELU())
        self.encoder: "Any" = Encoder(EncoderLayer(d_model, self_attn, feed_forward, dropout, norm_first=True), N)
        for module in self.encoder.modules():  # cloned layers start with equal numbers: draw new ones
            if isinstance(module, nn.Linear):
                module.reset_parameters()
        self.linear = nn.Linear(d_model, labels)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        x = self.embed(to_patches(pictures, self.patch))  # [batch, patches, d_model]
        x = torch.cat([self.class_token.expand(len(x), -1, -1), x], dim=1)  # [batch, 1 + patches, d_model]
        x = self.dropout(x + self.positions)
        x = self.encoder(x)  # no mask: a picture has no padding and no future
        return self.linear(x[:, 0])  # [batch, labels]


def build_model(labels: int, sizes: "dict[str, Any]") -> VisionTransformer:
    """Training and `load` both call this, so they get the same model."""
    return VisionTransformer(labels, **sizes)


def make_cnn(labels: int, channels: int, side: int) -> nn.Module:
    """The baseline: two convolutions, each followed by pooling."""
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(channels, 16, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        nn.Sequential(nn.Conv2d(16, 32, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()),
        nn.Flatten(),
        nn.Linear(32 * (side // 4) ** 2, labels),
    )


def classify(model: nn.Module, pictures: torch.Tensor, labels: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """What `train` needs from a batch. Pixels go from 0 to 1, and the model gets them from -1 to 1."""
    return model(2 * pictures - 1), labels


@torch.no_grad()
def where_it_looks(model: VisionTransformer, pictures: torch.Tensor) -> "tuple[torch.Tensor, torch.Tensor]":
    """Each picture's label, and the class token's weight on each patch in the last layer: [batch, rows, columns]."""
    device = model.positions.device
    scores, _ = classify(model.eval(), pictures.to(device), torch.empty(0))
    weights = model.encoder.layers[-1].self_attn.attn[:, :, 0, 1:].mean(dim=1)  # query 0; the mean of the heads
    return scores.argmax(dim=-1).cpu(), weights.reshape(len(pictures), -1, pictures.size(-1) // model.patch).cpu()


def load(path: "str | Path") -> "tuple[VisionTransformer, list[str]]":
    """For another day: the saved model, and the labels' names. `where_it_looks` gives its predictions."""
    with open_saved(path) as saved:
        model = build_model(len(saved["labels"]), saved["sizes"])
        model.load_state_dict(upgrade_vit(model, saved["weights"]))
        check_fingerprint(classify, model, saved=saved)
    return model.eval(), saved["labels"]


def toy_pictures() -> "tuple[torch.Tensor, torch.Tensor, list[str]]":
    """Four shapes on a noisy ground. Two of them differ only in where they are."""
    rng = random.Random(0)
    generator = torch.Generator().manual_seed(0)
    labels = torch.randint(4, (3000,), generator=generator)
    pictures = 0.3 * torch.rand(len(labels), 1, SIDE, SIDE, generator=generator)
    for picture, label in zip(pictures, labels.tolist()):
        height, width = [(2, 10), (10, 2), (5, 5), (5, 5)][label]
        low, high = [(0, SIDE), (0, SIDE), (0, SIDE // 2), (SIDE // 2, SIDE)][label]
        top = rng.randint(low, high - height)
        left = rng.randint(0, SIDE - width)
        picture[0, top : top + height, left : left + width] = 1.0
    return pictures, labels, ["flat bar", "upright bar", "high square", "low square"]


def draw_attention(model: VisionTransformer, pictures: torch.Tensor, names: "list[str]", name: str) -> None:
    """Draw some pictures, and under each one where the class token looks. It is a hint, not an explanation."""
    choices, weights = where_it_looks(model, pictures)
    figure = new_figure(1.5 * len(pictures) + 1, 3.8)
    figure.suptitle("The model's prediction, and where the class token looks (yellow is more)")
    above, below = figure.subplots(2, len(pictures), squeeze=False, subplot_kw=dict(xticks=[], yticks=[]))
    for n, picture in enumerate(pictures.expand(-1, 3, -1, -1).permute(0, 2, 3, 1).clamp(0, 1).numpy()):
        above[n].imshow(picture)
        write_title(above[n], names[choices[n]], int(choices[n]))
        below[n].imshow(picture, extent=(0, 1, 0, 1))
        below[n].imshow(weights[n].numpy(), alpha=0.7, vmin=0, extent=(0, 1, 0, 1))
    save_new_figure(figure, name)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a Vision Transformer, and a CNN to compare.")
    parser.add_argument("path", nargs="?", default="", metavar="FOLDER", help="a folder of pictures for each label")
    parser.add_argument("--seed", type=int, default=0, help="changes the first weights and the batches' order")
    parser.add_argument("--epochs", type=int, default=EPOCHS, help="passes over the training set")
    parser.add_argument("--lr", type=float, default=LEARNING_RATE, help="the highest learning rate")
    args = parse_arguments(parser)
    torch.manual_seed(args.seed)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    pictures, labels, names, own_tests = read_pictures(args.path, SIDE) if args.path else (*toy_pictures(), 0)
    parts = split_pictures(pictures, own_tests)
    train_set, valid_set, test_set = (TensorDataset(pictures[part], labels[part]) for part in parts)
    train_batches = DataLoader(train_set, BATCH_SIZE, shuffle=True)
    valid_batches = DataLoader(valid_set, BATCH_SIZE)
    test_batches = DataLoader(test_set, BATCH_SIZE)
    show("training, validation, test pictures", [len(part) for part in parts])
    show("labels", names)
    show("a batch of pictures", pictures[:BATCH_SIZE].shape)
    show("  as patches", to_patches(pictures[:BATCH_SIZE], PATCH).shape)

    # Train, and save. This is the slow part.
    _, channels, side, _ = pictures.shape
    sizes = dict(channels=channels, side=side, patch=PATCH, **SIZES)
    vit = build_model(len(names), sizes).to(device)
    cnn = make_cnn(len(names), channels, side).to(device)
    results = {}
    for name, model in (("ViT", vit), ("CNN", cnn)):
        print(f"\nThe {name}, with {count_parameters(model):,} parameters on {device}:")
        started = time.perf_counter()
        history = train(model, classify, train_batches, valid_batches, args.epochs, args.lr, SMOOTHING)
        show("seconds", f"{time.perf_counter() - started:.0f}")
        if model is vit:
            run = name_run("p8", args.path)
            record = fingerprint(classify, vit, examples=train_set[:4])  # `load` must get the same scores
            save(run, sizes=sizes, labels=names, weights=vit.state_dict(), fingerprint=record)
            draw_curves(history, f"{run}_curves.png")
        results[name] = evaluate(model, classify, test_batches)[1]

    print("\nAccuracy on the test set:")
    test_labels = test_set.tensors[1]
    show("majority baseline", f"{test_labels.bincount().max() / len(test_labels):.1%}")
    for name, accuracy in results.items():
        show(name, f"{accuracy:.1%}")
    if results["CNN"] > results["ViT"]:
        print("The CNN wins here. A ViT needs more data, or pretraining, to get ahead.")

    draw_attention(vit, test_set.tensors[0][:8], names, f"{run}_attention.png")
