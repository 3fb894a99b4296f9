"""Names that earlier releases gave a loaded model. The labs no longer use them, but programs may."""

from __future__ import annotations

import inspect
from typing import Any

from dm_labs.settings import tuning
from dm_labs.settings.config import Config
from dm_labs.settings.design import Settings
from dm_labs.settings.options import Options
from dm_labs.system.errors import LabError
from dm_labs.tasks import losses
from dm_labs.tasks.adapting import adapt

RENAMED = {
    "suggested": "suggested_options",
    "refined": "refine_options",
    "for_imported": "options_for_imported",
    "habits": "dataset_info",
    "examined": "evaluate_with_mistakes",
    "look_at": "run_for_attention",
    "parts": "describe_parts",
    "shown": "example_row",
    "augmented": "augment",
    "pairs": "label_pairs",
    "reading_at_most": "with_max_length",
    "computing": "in_precision",
    "fitted": "fit_to_context",
    "writing": "new_completion",
    "numbered": "label_ids",
    "names": "label_names",
    "compared": "count_pairs",
    "counted": "accuracy_and_pairs",
    "shortened": "truncate",
    "continued": "continue_text",
}


class ReleasedNames:
    smoothing = word_dropout = 0.0  # for `forward`
    learns_by_heart = False

    def __init_subclass__(cls) -> None:
        """Give each renamed method both its names. A lab of a user's own may still define the old one."""
        super().__init_subclass__()
        for old, new in RENAMED.items():
            if old in vars(cls):
                setattr(cls, new, vars(cls)[old])
            elif hasattr(cls, new):
                setattr(cls, old, inspect.getattr_static(cls, new))

    def evaluate_with_mistakes(self: Any, examples: Any, options: Any) -> Any:
        """A lab did not have to write this."""
        result = self.evaluate(examples)
        return {"examples": len(examples), "loss": result.loss, "accuracy": result.accuracy}, []

    def forward(self: Any, batch: Any) -> Any:
        if isinstance(batch, str) or any(isinstance(item, str) for item in batch):
            raise LabError("to answer a text, call model.run(text); the network itself is model.model")
        return losses.TrainingLoss(self, self.smoothing, self.word_dropout)(batch)

    def judged(self: Any, batches: Any) -> Any:
        return losses.predictions(self, batches)

    def totals(self: Any, batches: Any) -> Any:
        result = losses.evaluate(self, list(batches))
        return result.total_loss, result.known, result.right, result.asked

    @property
    def published(self: Any) -> bool:
        return self.settings.imported

    @classmethod
    def defaults(cls: Any, characters: int, minutes: float) -> dict[str, Any]:
        return cls.suggested_options(characters, minutes).given()

    @classmethod
    def create(cls: Any, examples: Any, options: Options) -> Any:
        return cls.new(examples, Config(options, Settings.of(options)))

    def tuning_defaults(self: Any, fresh: dict[str, Any]) -> dict[str, Any]:
        changes = tuning.suggested_options(self.settings, Options(**fresh)).given()
        return changes if self.settings.imported else {**fresh, **changes}

    def adapted(self: Any, examples: Any, options: Options) -> Any:
        tuning.check_design(self.settings, Options(max_length=options.max_length))
        return adapt(self, examples, Config(options, tuning.design(self.settings, options, options)))
