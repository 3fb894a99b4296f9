"""Names that earlier releases gave a loaded model. The labs no longer use them, but programs may."""

from __future__ import annotations

from typing import Any

from dm_labs import losses, tuning
from dm_labs.config import Config
from dm_labs.errors import LabError
from dm_labs.models.networks import Settings
from dm_labs.options import Options


class ReleasedNames:
    smoothing = word_dropout = 0.0  # for `forward`
    learns_by_heart = False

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
        return cls.suggested(characters, minutes).given()

    @classmethod
    def create(cls: Any, examples: Any, options: Options) -> Any:
        return cls.new(examples, Config.of(options, Settings.of(options)))

    def tuning_defaults(self: Any, fresh: dict[str, Any]) -> dict[str, Any]:
        changes = tuning.suggested(self.settings, Options(**fresh)).given()
        return changes if self.settings.imported else {**fresh, **changes}

    def adapted(self: Any, examples: Any, options: Options) -> Any:
        tuning.check_design(self.settings, Options(max_length=options.max_length))
        return tuning.adapted(self, examples, Config.of(options, tuning.design(self.settings, options, options)))
