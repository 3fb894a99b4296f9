"""The projects' file readers. A file in another format gets one line. You do not need to read this."""

import csv
import gzip
import io
import math
import re
import sys
import zlib
from pathlib import Path
from typing import Callable

import numpy as np
import torch
import torch.nn.functional as F

from dm01_input import show

FASHION = ["T-shirt", "trousers", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


def read_text(path: str, expected: str) -> str:
    """The text of a UTF-8 file, or else one line that says what was expected."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")  # Windows has another default; "-sig" skips Excel's mark
    except OSError as error:
        sys.exit(f"cannot read {path} ({error.strerror}): expected {expected}")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        sys.exit(f"{path} is not UTF-8 text (save it again as UTF-8): expected {expected}")
    return text


def unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if cell.startswith('"') else cell


def read_pairs(path: str) -> "list[tuple[str, str]]":
    expected = "two sentences on each line, as in: The cat sleeps.<TAB>Le chat dort."
    pairs = []
    for number, line in enumerate(read_text(path, expected).split("\n"), start=1):
        cells = [cell.strip() for cell in line.split("\tCC-BY")[0].strip().split("\t")]
        if len(cells) == 2:
            pairs.append((cells[0], cells[1]))
        elif line.strip():
            sys.exit(f"{path}, line {number}: expected {expected}")
    if len({target for _, target in pairs}) < 10:  # a column of labels, perhaps
        sys.exit(f"{path} has fewer than 10 different translations: expected {expected}")
    if all(re.fullmatch('[^"]*|"([^"]|"")*"', cell) for pair in pairs for cell in pair):  # a spreadsheet's quotes
        pairs = [(unquoted(source), unquoted(target)) for source, target in pairs]
    return pairs


def short_pairs(pairs: "list[tuple[str, str]]", tokenize: Callable, max_length: int) -> "list[tuple[str, str]]":
    """Leave out the pairs with too many tokens, and say how many they are."""
    short = [(a, b) for a, b in pairs if max(len(tokenize(a)), len(tokenize(b))) <= max_length]
    if not short:
        sys.exit(f"every pair is longer than MAX_LENGTH={max_length}: expected one sentence and its translation a line")
    show("left out: too long, repeated", [len(pairs) - len(short), len(short) - len(set(short))])
    return short


def read_csv(path: str, expected: str) -> "list[tuple[str, str]]":
    """The rows of a CSV file of two columns, its header included."""
    reader = csv.reader(io.StringIO(read_text(path, expected)), strict=True)
    rows = []
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                first, second = cells
                rows.append((first.strip(), second.strip()))
            line = reader.line_num + 1
    except ValueError:
        sys.exit(f"{path}, line {line}: {len(cells)} cells (a text with a comma needs quotes): expected {expected}")
    except csv.Error:
        sys.exit(f"{path}, line {line}: a quote is not closed, or this is no CSV file: expected {expected}")
    if len(rows) < 2:
        sys.exit(f"{path} has no examples: expected {expected}")
    return rows


def read_reviews(path: str) -> "list[tuple[str, str]]":
    """Pairs of (text, label)."""
    expected = 'two columns: a header such as label,review and then rows such as 1,"Hot, fresh and quick."'
    header, *rows = read_csv(path, expected)
    if "label" not in [name.lower() for name in header]:
        sys.exit(f"{path} has no column named label: expected {expected}")
    reviews = [row[::-1] if header[0].lower() == "label" else row for row in rows]
    for number, (text, label) in enumerate(reviews, start=1):
        if not label:
            sys.exit(f"{path}: example {number}, {text[:20]!r}, has no label: expected {expected}")
    labels = sorted({label for _, label in reviews})
    spelt_twice = len({re.sub(r"\.0+$", "", label.lower()) for label in labels}) < len(labels)  # 1 and 1.0
    if spelt_twice or not 2 <= len(labels) <= len(reviews) / 2:
        found = [label[:12] for label in labels[:6]]
        sys.exit(f"{path} has the labels {found}: expected two or more that repeat, each spelt one way, in {expected}")
    if any(label.lstrip("\ufeff") in header for _, label in reviews):
        sys.exit(f"{path} has its header twice: delete the second. We expected {expected}")
    return reviews


def read_series(path: str) -> "tuple[list[str], torch.Tensor]":
    """The names of a CSV file's columns, and their numbers: [steps, series]. A first column of times is left out."""
    expected = "a header, then a row for each step in time, with commas, such as: 2016-07-01 00:00,5.8,30.5"
    try:
        lines = enumerate(csv.reader(io.StringIO(read_text(path, expected))), start=1)
        rows = [(number, cells) for number, cells in lines if "".join(cells).strip()]
    except csv.Error:
        sys.exit(f"{path} is not a CSV file: expected {expected}")
    if len(rows) < 3 or all(map(is_number, rows[0][1][1:] or rows[0][1])):
        sys.exit(f"{path} has no header, or too few rows: expected {expected}")
    (_, header), *rows = rows
    is_time = re.fullmatch(
        r"(?i)\s*(date|time|date_?time|timestamp|step|index|id|t|year|month|week|day|hour|日期|时间|年份|月份|)\s*",
        header[0],
    )
    first = 1 if is_time or not any(is_number(cells[0]) for _, cells in rows) else 0
    for number, cells in rows:
        if len(cells) != len(header) or len(cells) == first or not all(map(is_number, cells[first:])):
            sys.exit(f"{path}, line {number}: a cell is missing or is not a number: expected {expected}")
    times = [[int(part) for part in re.findall(r"\d+", cells[0])] for _, cells in rows] if first else []
    if times and times[0] and not times[-1]:
        sys.exit(f"{path}, line {rows[-1][0]} has no time, and may be a total: expected only {expected}")
    if sum(earlier > later for earlier, later in zip(times, times[1:])) > len(times) / 2:
        sys.exit(f"{path} starts with its newest row: expected the oldest first, under {expected}")
    return header[first:], torch.tensor([[float(cell) for cell in cells[first:]] for _, cells in rows])


def is_number(cell: str) -> bool:
    try:
        return math.isfinite(float(cell))
    except ValueError:
        return False


def read_idx(folder: Path, name: str) -> torch.Tensor:
    """One of the four files of MNIST or Fashion-MNIST, gzipped or not. Its first bytes give its shape."""
    path = folder / name if (folder / name).is_file() else folder / f"{name}.gz"
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
        return torch.tensor(np.frombuffer(data, np.uint8, offset=4 + 4 * len(shape)).reshape(shape))
    except (OSError, EOFError, IndexError, ValueError, zlib.error):
        sys.exit(f"{path} is missing or damaged: expected the four files of `python -m dm_labs download fashion`")


def read_picture(path: Path, size: int) -> torch.Tensor:
    """[3, size, size], with values from 0 to 1. What is transparent becomes white."""
    from matplotlib.image import imread

    try:
        with open(path, "rb") as file:
            pixels = imread(file, "png" if file.peek(4).startswith(b"\x89PNG") else "jpg")
    except (OSError, SyntaxError, ValueError):
        sys.exit(f"cannot read {path}: expected a picture, such as a PNG or JPEG file")
    picture = torch.tensor(np.atleast_3d(pixels / 255 if pixels.dtype == np.uint8 else pixels)).float().permute(2, 0, 1)
    if len(picture) == 4:
        picture = picture[:3] * picture[3] + 1 - picture[3]
    return F.adaptive_avg_pool2d(picture.expand(3, -1, -1), size)


def read_pictures(path: str, size: int) -> "tuple[torch.Tensor, torch.Tensor, list[str], int]":
    """Pictures [count, channels, size, size], their labels, the labels' names, and how many are a final test set."""
    if any(Path(path).glob("*-ubyte*")):
        images = [read_idx(Path(path), f"{part}-images-idx3-ubyte") for part in ("train", "t10k")]
        labels = torch.cat([read_idx(Path(path), f"{part}-labels-idx1-ubyte") for part in ("train", "t10k")]).long()
        is_fashion = labels[:4].tolist() == [9, 0, 0, 3]  # MNIST's files have the same names, and start with 5, 0, 4, 1
        names = FASHION if is_fashion else [str(number) for number in range(int(labels.max()) + 1)]
        return F.adaptive_avg_pool2d(torch.cat(images).unsqueeze(1) / 255, size), labels, names, len(images[1])

    def visible(folder: Path) -> "list[Path]":
        clutter = r"(?i)\..*|thumbs\.db|desktop\.ini|__macosx"
        return sorted(entry for entry in folder.iterdir() if not re.fullmatch(clutter, entry.name))

    expected = "a folder of pictures for each of two or more labels, as in FOLDER/cat/1.jpg and FOLDER/dog/1.jpg"
    folders = [entry for entry in visible(Path(path)) if entry.is_dir()] if Path(path).is_dir() else []
    files = [(file, number) for number, folder in enumerate(folders) for file in visible(folder)]
    if len(folders) < 2 or len(files) < 10 or any(file.is_dir() for file, _ in files):
        sys.exit(f"{path} has another layout, or under 10 pictures: expected {expected}")
    pictures = torch.stack([read_picture(file, size) for file, _ in files])
    return pictures, torch.tensor([number for _, number in files]), [folder.name for folder in folders], 0
