"""What a user calls on a trained model. lab.py has what each lab fills in."""

from __future__ import annotations

import copy
import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterable, Mapping, Sequence

from dm_labs.data.corpora import Example
from dm_labs.data.pairs import are_halves
from dm_labs.data.questions import read_questions
from dm_labs.reporting import notebook, reports
from dm_labs.settings.options import (
    READING,
    SCORING,
    Checked,
    Options,
    ReadOptions,
    RunOptions,
    ScoreOptions,
    flag,
    from_keywords,
    switch,
)
from dm_labs.system.console import counted, say
from dm_labs.system.errors import LabError
from dm_labs.system.folders import user_path
from dm_labs.tasks import LABS, lab_class, plotting
from dm_labs.tasks.describing import describe_model
from dm_labs.tasks.lab import EVALUATION_TOKENS
from dm_labs.tasks.losses import Evaluation, evaluate
from dm_labs.tasks.standard import StandardLab


class Task(StandardLab):
    """A trained model, as `dm_labs.train` and `dm_labs.load` return it. Every lab is a subclass."""

    def run(self, texts: Any = None, **options: Any) -> list[dict[str, Any]]:
        """Answer a text, a list of texts, or the file `input`. The keywords are the command's options, as in beam=1."""
        path, column = options.pop("input", None), options.pop("column", None)
        reading = ReadOptions(**{name: options.pop(name, None) for name in READING})
        chosen = from_keywords(RunOptions, options)
        self.check_takes(chosen)
        if (texts is None) == (not path) or not path and (column or reading.given()):
            raise LabError('give either texts, or a file to read them from, as in input="reviews.csv", column="text"')
        if path:
            texts = self.read_questions(path, column, reading)
        if hasattr(texts, "columns") or isinstance(texts, Mapping):  # Python would walk through its names
            raise LabError('give the texts, and not a whole table: one column, as in model.run(table["text"])')
        if self.takes_pairs and not path and isinstance(texts, (tuple, list)) and are_halves(texts):
            texts = [texts]
        texts = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, (str, bytes)) else [texts]
        texts = [self.as_input(text, number) for number, text in enumerate(texts, start=1)]
        if self.takes_pairs and (halves := sum(any(pair) and not all(pair) for pair in texts)):
            say(f"{counted(halves, 'pair')} with one text empty: the prediction rests on the other alone")
        self.say_if_unknown([(text, "") for text in texts])
        with self.inferring(chosen):
            answers = self.answers(texts, chosen)
        return notebook.shown(
            answers, functools.partial(notebook.answers_table, dict(zip(map(id, answers), map(str, texts))))
        )

    predict = run

    def plot(
        self, text: str, out: Any = None, *, layer: Any = None, head: Any = None, overwrite: bool = False
    ) -> list[Path] | None:
        """Draw the attention on a text, and return the files. In a notebook it is shown, and needs no `out`."""
        return plotting.plot(self, text, out, layer, head, switch("overwrite", overwrite))

    def score(self, data: str | os.PathLike[str] | Sequence[Any], **options: Any) -> dict[str, Any]:
        """Score the model on a file or two, as `score --json` does."""
        running = from_keywords(RunOptions, {name: options.pop(name, None) for name in SCORING})
        scoring = from_keywords(ScoreOptions, options)
        for each in (running, scoring):
            self.check_takes(each)
        paths = from_keywords(Options, {"data": data}).data or []
        table = scoring.mistakes and reports.mistakes_table(user_path(scoring.mistakes), bool(scoring.overwrite))
        if table:
            table.check(paths)
        examples = self.read_later(paths, scoring, self.vocabulary)
        self.say_if_unknown(examples)
        with self.inferring(running):
            figures, mistakes = self.evaluate_with_mistakes(examples, running)
            if table:
                reports.write_mistakes(mistakes, self.mistake_columns, table)
        return notebook.shown(figures, notebook.figures_tables)

    def describe(self) -> str:
        """One line that lists all that the model has."""
        return describe_model(self)

    def forward(self, *inputs: Any, **keywords: Any) -> None:
        raise LabError("to answer a text, call model.run(text); the network itself is model.model")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(f"a {self.lab} model: {self.describe()}")

    # The commands use these too.

    @classmethod
    def check_takes(cls, options: Checked) -> None:
        for name in options.given(own=True):
            if name not in cls.own_options:
                labs = [lab for lab in LABS if name in lab_class(lab).own_options]
                raise LabError(f"{flag(name)} is for {' and '.join(labs)}, not for {cls.lab}")

    @property
    def takes_pairs(self) -> bool:
        return bool(self.vocabulary.get("pairs"))

    def read_questions(self, path: Any, columns: Any, options: ReadOptions) -> list[Any]:
        return read_questions(path, columns, options, self.vocabulary)

    def with_max_length(self, max_length: int) -> Task:
        """The same model and vocabulary, cutting its examples shorter."""
        view = copy.copy(self)
        view.settings = replace(self.settings, max_length=max_length)
        return view

    def evaluate(self, examples: list[Example]) -> Evaluation:
        return evaluate(self, self.batches(self.encode(examples), EVALUATION_TOKENS))

    def score_examples(self, examples: list[Example], options: RunOptions) -> dict[str, Any]:
        with self.inferring(options):
            return self.evaluate_with_mistakes(examples, options)[0]
