"""A lab that writes only the ten methods of `Lab` works with the commands."""

import json
from pathlib import Path

import torch

from dm_labs.models.networks import Classifier
from dm_labs.settings.options import Options
from dm_labs.tasks import LABS
from dm_labs.tasks.base import Task
from dm_labs.tasks.lab import Item, Lab
from dm_labs.tokenization.batching import pad


class LastDigit(Task):
    """Is a number even or odd?"""

    lab = "last_digit"

    def __init__(self, settings, vocabulary):
        super().__init__(settings, vocabulary)
        self.model = Classifier(settings, vocab_size=11, labels=2)

    @staticmethod
    def read(paths, options):
        return [tuple(line.split()) for line in Path(paths[0]).read_text().splitlines()]

    @staticmethod
    def built_in():
        return [(str(number), str(number % 2)) for number in range(100)]

    @classmethod
    def defaults(cls, run):
        return Options(width=8, layers=1, precision="float32")

    @classmethod
    def new(cls, examples, settings, config):
        return cls(settings, {})

    def encode(self, examples):
        return [Item([1 + int(digit) for digit in text], int(answer or 0)) for text, answer in examples]

    def unknown_share(self, examples):
        return 0.0

    def logits(self, batch, word_dropout=0.0):
        inputs, targets = zip(*batch)
        return self.model(pad(inputs, 0, self.device)), torch.tensor(targets, device=self.device)

    def answers(self, texts, options):
        logits, _ = self.logits(self.encode([(text, "") for text in texts]))
        return [{"text": str(choice)} for choice in logits.argmax(-1).tolist()]

    def evaluate_with_mistakes(self, examples, options):
        return {"examples": len(examples), "loss": self.evaluate(examples).loss}, []

    def run_for_attention(self, text):
        self.logits(self.encode([(text, "")]))
        return {"encoder.self_attn": (list(text), list(text))}


def test_lab_has_ten_methods_and_the_new_lab_writes_no_other():
    for kind in (Lab, LastDigit):
        methods = {name for name in vars(kind) if not name.startswith("_") and callable(getattr(kind, name))}
        assert methods == Lab.__abstractmethods__ and len(methods) == 10


def test_the_new_lab_trains_resumes_runs_scores_and_plots(cli, monkeypatch):
    monkeypatch.setitem(LABS, "last_digit", f"{__name__}:LastDigit")
    Path("test.txt").write_text("12 0\n13 1\n")
    assert cli("train", "last_digit", "--steps", 2, "--out", "a")[0] == 0
    assert "resuming at step 2" in cli("train", "last_digit", "--steps", 3, "--out", "a", "--resume")[2]
    assert cli("train", "last_digit", "--steps", 1, "--out", "b", "--start-from", "a")[0] == 0
    assert cli("run", "b", "13")[1] in ("0\n", "1\n")
    assert json.loads(cli("score", "b", "--data", "test.txt", "--json")[1])["examples"] == 2
    assert cli("plot", "b", "13", "--out", "attention.html")[0] == 0
