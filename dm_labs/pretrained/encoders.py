"""What the encoders share: they become a `classify` model, with their head if it chooses one label of several."""

from __future__ import annotations

from typing import Any

from dm_labs.pretrained.family import Family
from dm_labs.system.console import some


class EncoderFamily(Family):
    lab = "classify"
    tokenizer_class = "BertTokenizer"
    tokenizer_models = ("WordPiece", "Unigram", "BPE")
    required = {"position_embedding_type": "absolute", "add_cross_attention": False, "is_decoder": False}
    head: dict[str, str]  # like `names`, for a classification head

    def __init__(self, name: str, config: dict[str, Any]) -> None:
        super().__init__(name, config)
        classifies = any(kind.endswith("ForSequenceClassification") for kind in config.get("architectures") or [])
        names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
        one_of_several = len(names) > 1 and config.get("problem_type") in (None, "single_label_classification")
        self.labels = [str(names[key]) for key in sorted(names, key=int)] if classifies and one_of_several else []
        self.names = {**self.names, **(self.head if self.labels else {})}
        self.command = "run" if self.labels else "plot"

    def own_settings(self) -> dict[str, Any]:
        return {"pooling": "cls"} if self.labels else {"head_activation": ""}

    def vocabulary(self, tokens: dict[str, Any]) -> dict[str, Any]:
        return {"words": tokens, "labels": self.labels}

    def description(self) -> str:
        return f"a classify model ({some(self.labels)})" if self.labels else "an encoder"
