"""Fetch the public corpora, and check them against their checksums."""

from __future__ import annotations

import hashlib
import http.client
import os
import re
import tarfile
import tempfile
import urllib.request
from pathlib import Path
from typing import Iterator, NamedTuple

from dm_labs.system.atomic import replacing
from dm_labs.system.console import answer, progress_line, quoted, say
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path


class Corpus(NamedTuple):
    address: str
    files: dict[str, str]  # name: SHA-256, or MD5 where the publisher gives only that
    command: str  # a lab with its options, or a project; {} stands for the folder
    credit: str


GITHUB = "https://raw.githubusercontent.com/"
REMOTE_NAMES = {"test2016.de.gz": "test_2016_flickr.de.gz", "test2016.en.gz": "test_2016_flickr.en.gz"}
CORPORA = {
    "multi30k": Corpus(
        GITHUB + "multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/",
        {
            "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
            "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
            "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
            "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
            "test2016.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
            "test2016.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
        },
        "translate --data {}/train.de.gz {}/train.en.gz --valid {}/val.de.gz {}/val.en.gz --minutes 10",
        "Elliott, Frank, Sima'an and Specia, 2016",
    ),
    "shakespeare": Corpus(
        GITHUB + "karpathy/char-rnn/6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/",
        {"input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed"},
        "generate --data {}/input.txt --minutes 3",
        "public domain; collected by A. Karpathy",
    ),
    "ud-ewt": Corpus(
        GITHUB + "UniversalDependencies/UD_English-EWT/15d613d8447b3478787d4c278730a1e48a945efb/",
        {
            "en_ewt-ud-dev.conllu": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
            "en_ewt-ud-test.conllu": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
        },
        "tag --data {}/en_ewt-ud-dev.conllu --minutes 2",
        "Silveira et al., 2014; CC BY-SA 4.0",
    ),
    "waimai": Corpus(
        GITHUB + "SophonPlus/ChineseNlpCorpus/a0b781d72158bde242c0626c9e354d2b328865ff/datasets/waimai_10k/",
        {"waimai_10k.csv": "b8b5c11c00b51578d35937fca56e03a126b45381f1ea4b22893237cb377a26fe"},
        "classify --data {}/waimai_10k.csv --minutes 2",
        "SophonPlus/ChineseNlpCorpus",
    ),
    "e2e": Corpus(
        GITHUB + "tuetschek/e2e-dataset/ab0d967dd5729ce455ef14ba9ffafc456a335264/",
        {
            "devset.csv": "fc26b78cdb849c80545f513b223d1e051138b43882eeb79e3eb153e689c864f9",
            "testset_w_refs.csv": "edc8db685e39bb9824d5bd70c18b1c9b0412d14b527aa960e2d1c8251ee15ccd",
        },
        "chat --start-from runs/smol --data {}/devset.csv --minutes 10",
        "Novikova, Dušek and Rieser, 2017; CC BY-SA 4.0",
    ),
    "ett": Corpus(
        GITHUB + "zhouhaoyi/ETDataset/1d16c8f4f943005d613b5bc962e9eeb06058cf07/ETT-small/",
        {"ETTh1.csv": "f18de3ad269cef59bb07b5438d79bb3042d3be49bdeecf01c1cd6d29695ee066"},
        "dm_projects.p9_forecast {}/ETTh1.csv",
        "Zhou et al., 2021; CC BY-ND 4.0",
    ),
    "fashion": Corpus(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
        "dm_projects.p8_vision {}",
        "Xiao, Rasul and Vollgraf, 2017; MIT licence",
    ),
    "imdb": Corpus(
        "https://ai.stanford.edu/~amaas/data/sentiment/",
        {"aclImdb_v1.tar.gz": "c40f74a18d3b61f90feba1e17730e0d38e8b97c05fde7008942e91923d1658fe"},
        "classify --data {}/train --minutes 5",
        "Maas et al., 2011",
    ),
}


def download(name: str, out: str | os.PathLike[str] | None = None) -> Path:
    if name not in CORPORA:
        raise LabError(f"there is no data set {name!r}; choose from {', '.join(CORPORA)}")
    corpus = CORPORA[name]
    folder = user_path(out or f"data/{name}")
    for file, checksum in corpus.files.items():
        path = folder / file
        if not path.exists():
            fetch(corpus.address + REMOTE_NAMES.get(file, file), path, checksum)
        elif hashlib.new(algorithm(checksum), path.read_bytes()).hexdigest() != checksum:
            raise LabError(f"{path} exists and has another checksum; move it away, or choose another --out")
        say(f"{path}: checksum ok")
        if file.endswith(".tar.gz"):
            unpack_reviews(path)
    say(f"Credit: {corpus.credit}. To train on it:")
    words = [quoted(folder / word[3:]) if word.startswith("{}") else word for word in corpus.command.split()]
    command = " ".join(words)
    is_project = command.startswith("dm_projects.")
    answer(f"python -m {command}" if is_project else f"python -m dm_labs train {command} --out runs/{name}")
    return folder


def algorithm(checksum: str) -> str:
    return "md5" if len(checksum) == 32 else "sha256"


def blocks(address: str, path: Path) -> Iterator[bytes]:
    try:
        with urllib.request.urlopen(address, timeout=30) as response:
            total = int(response.headers.get("Content-Length") or 0)
            form = "{desc}: {n_fmt}B" + (" of {total_fmt}B" if total else "")
            with progress_line(form, desc=path.name, total=total, unit_scale=True) as line:
                while block := response.read(2**16):
                    line.update(len(block))
                    yield block
    except (OSError, http.client.HTTPException) as error:
        raise LabError(
            f"cannot download {address}: {error}\nCheck the network, or fetch it by hand as {path}"
        ) from error


def fetch(address: str, path: Path, checksum: str) -> None:
    say(f"downloading {address}")
    digest = hashlib.new(algorithm(checksum))
    with replacing(path) as file:
        for block in blocks(address, path):
            digest.update(block)
            file.write(block)
        if digest.hexdigest() != checksum:
            raise LabError(f"{address} arrived cut or changed (wrong checksum), and was not kept. Try again")


def unpack_reviews(archive: Path) -> None:
    """Unpack the labelled reviews, and nothing else, into train/ and test/ beside the archive."""
    missing = [part for part in ("train", "test") if not (archive.parent / part).exists()]
    if not missing:
        return
    say(f"unpacking {archive}")
    with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".unpacking") as scratch, tarfile.open(archive) as tar:
        for member in tar:
            found = re.fullmatch(r"aclImdb/((?:train|test)/(?:pos|neg)/\w+\.txt)", member.name)
            content = tar.extractfile(member) if found and member.isfile() else None
            if found and content:
                path = Path(scratch, found[1])
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content.read())
        for part in missing:
            Path(scratch, part).rename(archive.parent / part)
