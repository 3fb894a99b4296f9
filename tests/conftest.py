import gc
import os

import pytest
import torch
from hypothesis import settings

os.environ["LANGUAGE"] = "en"  # on a Chinese system too
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Each core has a process of its own. With one thread in each, the tests are nearly twice as fast."""
    if getattr(config.option, "numprocesses", None):
        os.environ["OMP_NUM_THREADS"] = "1"


def pytest_make_parametrize_id(val, argname):
    """A gzip file's bytes hold the time, and parallel processes must agree on the tests' names."""
    return argname if isinstance(val, bytes) else None


def pytest_collection_finish():
    """Spare the garbage collector from going through the imported libraries again and again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a dm_labs command in an empty folder. Returns its exit status, output and progress."""
    from dm_labs.cli import main

    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        return (main([str(argument) for argument in arguments]), *capsys.readouterr())

    return run


@pytest.fixture
def read_back(tmp_path):
    """Save some text or bytes as a file, and read it as a lab does."""
    from lab_helpers import read

    def run(content, lab="classify", **options):
        (tmp_path / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read(lab, tmp_path / "data.csv", **options)

    return run
