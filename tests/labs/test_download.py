import functools
import hashlib
import io
import tarfile
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from lab_helpers import SHARED, needs_shared

from dm_labs.data.download import CORPORA


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@pytest.fixture
def serve(tmp_path_factory, monkeypatch):
    """Put a corpus's one file on a loopback server."""
    folder = tmp_path_factory.mktemp("served")
    server = HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=str(folder)))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    monkeypatch.setenv("no_proxy", "127.0.0.1")

    def put(name, content):
        (file,) = CORPORA[name].files
        (folder / file).write_bytes(content)
        changes = dict(
            address=f"http://127.0.0.1:{server.server_port}/", files={file: hashlib.sha256(content).hexdigest()}
        )
        monkeypatch.setitem(CORPORA, name, CORPORA[name]._replace(**changes))
        return folder / file

    yield put
    server.shutdown()
    server.server_close()


def test_a_download_prints_a_command_that_works_and_is_not_fetched_twice(cli, serve):
    served = serve("shakespeare", b"To be, or not to be. " * 20)
    status, output, _ = cli("download", "shakespeare")
    assert status == 0 and cli(*output.replace("--minutes 3", "--steps 1").split()[3:])[0] == 0
    served.unlink()
    assert cli("download", "shakespeare")[0] == 0


def test_a_cut_or_missing_download_leaves_no_file(cli, serve):
    served = serve("waimai", b"label,review\n1,good\n")
    served.write_bytes(b"label,rev")
    status, _, progress = cli("download", "waimai", "--out", "here")
    assert status == 2 and "wrong checksum" in progress and not list(Path("here").iterdir())
    served.unlink()
    status, _, progress = cli("download", "waimai", "--out", "here")
    assert status == 2 and "404" in progress and not list(Path("here").iterdir())


def test_a_users_own_file_is_not_replaced(cli, serve):
    serve("shakespeare", b"theirs")
    Path("input.txt").write_text("mine")
    assert cli("download", "shakespeare", "--out", ".")[0] == 2 and Path("input.txt").read_text() == "mine"


def test_imdb_unpacks_to_its_labelled_reviews_alone(cli, serve):
    kept, archive = ["test/neg/1_2.txt", "train/pos/0_9.txt"], io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name in [*kept, "train/unsup/0_0.txt", "train/urls_pos.txt", "train/pos/../../../out.txt"]:
            tar.addfile(tarfile.TarInfo(f"aclImdb/{name}"), io.BytesIO())
    serve("imdb", archive.getvalue())
    assert cli("download", "imdb", "--out", "imdb")[0] == 0
    assert sorted(path.as_posix() for path in Path().rglob("*.txt")) == [f"imdb/{name}" for name in kept]


@needs_shared
def test_the_checksums_are_those_of_the_real_files():
    for name in CORPORA.keys() - {"imdb", "fashion"}:  # the local copies of these two are repacks
        for file, checksum in CORPORA[name].files.items():
            assert hashlib.sha256(next((SHARED / "data").glob(f"*/{file}")).read_bytes()).hexdigest() == checksum


def test_an_md5_is_checked_too_and_a_projects_data_prints_the_projects_command(cli, serve, monkeypatch):
    served = serve("ett", b"date,load")
    files = {"ETTh1.csv": hashlib.md5(b"date,load").hexdigest()}
    monkeypatch.setitem(CORPORA, "ett", CORPORA["ett"]._replace(files=files))
    assert cli("download", "ett")[1].split() == [
        "python",
        "-m",
        "dm_projects.p9_forecast",
        str(Path("data/ett/ETTh1.csv")),
    ]
    served.write_bytes(b"date")
    assert cli("download", "ett", "--out", "other")[0] == 2
