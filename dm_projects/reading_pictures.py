"""Read project 8's pictures. A folder in another layout gets one line. You do not need to read this."""

import gzip
import re
import sys
import zlib
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

from dm01_input import show

FASHION = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]
PARTS = {  # the usual names of the folders of a data set that is already split
    "training": r"train(ing)?|训练集?",
    "validation": r"val(id(ation)?)?|dev|eval|验证集?",
    "test": r"test(ing)?|测试集?",
}
EXPECTED = "a folder of pictures for each of two or more labels, as in FOLDER/cat/1.jpg or FOLDER/train/cat/1.jpg"


def read_idx(folder: Path, name: str) -> torch.Tensor:
    """One of the four files of MNIST or Fashion-MNIST, gzipped or not. Its first bytes give its shape."""
    path = folder / name if (folder / name).is_file() else folder / f"{name}.gz"
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
        return torch.tensor(np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape))
    except (OSError, EOFError, IndexError, ValueError, zlib.error):
        sys.exit(f"{path} is missing or damaged: expected the four files of `python -m dm_labs download fashion`")


def read_mnist(folder: Path, size: int) -> "tuple[torch.Tensor, torch.Tensor, list[str], int]":
    images = [read_idx(folder, f"{part}-images-idx3-ubyte") for part in ("train", "t10k")]
    labels = torch.cat([read_idx(folder, f"{part}-labels-idx1-ubyte") for part in ("train", "t10k")]).long()
    is_fashion = labels[:4].tolist() == [9, 0, 0, 3]  # MNIST's files have the same names, and start with 5, 0, 4, 1
    names = FASHION if is_fashion else [str(number) for number in range(int(labels.max()) + 1)]
    return F.adaptive_avg_pool2d(torch.cat(images).unsqueeze(1) / 255, size), labels, names, len(images[1])


def read_picture(path: Path, size: int) -> torch.Tensor:
    """[3, size, size], upright, with values from 0 to 1. What is transparent becomes white."""
    from PIL import Image, ImageOps  # Pillow comes with matplotlib

    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        sys.exit(f"cannot read {path}: expected a picture, such as a PNG or JPEG file")
    if image.mode.startswith(("I", "F")):  # grey, in 16 bits or in floats
        white = 1 if image.mode == "F" else 65535
        picture = torch.tensor(np.asarray(image, np.float32) / white).expand(3, -1, -1)
        if not 0 <= picture.min() <= picture.max() <= 1:
            sys.exit(f"{path} has values outside 0 to {white}: expected a picture of 8 or 16 bits")
    else:
        channels = torch.tensor(np.asarray(image.convert("RGBA"))).permute(2, 0, 1) / 255
        opacity = channels[3]
        picture = channels[:3] * opacity + (1 - opacity)
    return F.adaptive_avg_pool2d(picture, size)


def visible(folder: Path) -> "list[Path]":
    clutter = r"(?i)\..*|thumbs\.db|desktop\.ini|__macosx"
    return sorted(entry for entry in folder.iterdir() if not re.fullmatch(clutter, entry.name))


def subfolders(folder: Path) -> "list[Path]":
    return [entry for entry in visible(folder) if entry.is_dir()] if folder.is_dir() else []


def part_of(folder: Path) -> str:
    """The part that a folder's name stands for, such as "test" for test1 or seg_test. Otherwise ""."""
    for part, names in PARTS.items():
        if re.fullmatch(rf"(?i)(.*[_ -])?({names})[_ -]?(\d*|set|data|images)", folder.name):
            return part
    return ""


def labelled_files(folder: Path) -> "list[Path]":
    """The files in a folder's subfolders. A subfolder's name is its files' label."""
    files = [file for label in subfolders(folder) for file in visible(label)]
    if not files or any(file.is_dir() for file in files):
        sys.exit(f"{folder} has no folders of labels, or has folders inside them: expected {EXPECTED}")
    return files


def find_pictures(folder: Path) -> "tuple[list[Path], list[Path]]":
    """The files for us to split, and the files that are set aside as the test set."""
    folders = subfolders(folder)
    parts = {part_of(each) for each in folders} - {""}
    if not parts or (len(parts) == 1 and not any(map(subfolders, folders))):  # "train" may be a label, beside "bus"
        return labelled_files(folder), []
    for each in folders:
        if not part_of(each):
            sys.exit(f"{each} is not named train, val or test, as the folders beside it are: expected {EXPECTED}")
    held_out = "test" if "test" in parts else "validation"
    files = [file for each in folders if part_of(each) != held_out for file in labelled_files(each)]
    tests = [file for each in folders if part_of(each) == held_out for file in labelled_files(each)]
    show("folders that are the test set", [each.name for each in folders if part_of(each) == held_out])
    return files, tests


def read_pictures(path: str, size: int) -> "tuple[torch.Tensor, torch.Tensor, list[str], int]":
    """Pictures [count, channels, size, size], their labels, the labels' names, and how many are a final test set."""
    if any(Path(path).glob("*-ubyte*")):
        return read_mnist(Path(path), size)
    files, tests = find_pictures(Path(path))
    names = sorted({file.parent.name for file in files})
    if len(names) < 2 or len(files) < 10:
        sys.exit(f"{path} has under 2 labels, or under 10 pictures to train on: expected {EXPECTED}")
    for file in tests:
        if file.parent.name not in names:
            sys.exit(f"{file.parent} is a label with no training pictures: expected the same labels in each part")
    pictures = torch.stack([read_picture(file, size) for file in files + tests])
    labels = torch.tensor([names.index(file.parent.name) for file in files + tests])
    return pictures, labels, names, len(tests)
