"""What the encoders share: with its head, one becomes a `classify` or a `tag` model."""

from __future__ import annotations

from typing import Any

import torch

from dm_labs.pretrained.family import Family
from dm_labs.system.console import some

# How a model reads its files and texts. An exported config.json keeps these.
NOTES = ("pairs", "columns", "column_numbers", "as_is", "unlabelled", "whole_words", "by_character", "inside_starts")
MULTI_LABEL = "multi_label_classification"


class EncoderFamily(Family):
    lab = "classify"
    tokenizer_class = "BertTokenizer"
    tokenizer_models = ("WordPiece", "Unigram", "BPE")
    required = {"position_embedding_type": "absolute", "add_cross_attention": False, "is_decoder": False}
    class_name: str  # how the names of its classes start
    head: dict[str, str]  # like `names`, for a classification head
    word_head: dict[str, str]  # and for the head that fills in masked words

    def __init__(self, name: str, config: dict[str, Any]) -> None:
        super().__init__(name, config)
        kinds = {str(kind).rpartition("For")[2] for kind in config.get("architectures") or []}
        names = config.get("id2label") or {str(i): f"LABEL_{i}" for i in range(config.get("num_labels", 2))}
        has_head = len(names) > 1 and config.get("problem_type") != "regression"
        head: dict[str, str] = {}
        if has_head and "SequenceClassification" in kinds:
            head = self.head
        elif has_head and "TokenClassification" in kinds:
            head = {"classifier": "head"}
            self.lab = "tag"
        self.labels = [str(names[key]) for key in sorted(names, key=int)] if head else []
        if not head and config.get("tie_word_embeddings", True) and self.config[self.sizes["activation"]] == "gelu":
            head = self.word_head
        self.names = {**self.names, **head}
        self.command = "run" if self.labels else "plot"

    def own_settings(self) -> dict[str, Any]:
        return {"pooling": "cls"} if self.labels and self.lab == "classify" else {"head_activation": ""}

    def complete(self, weights: dict[str, torch.Tensor]) -> None:
        weights.pop("word_head.weight", None)  # a copy of the embedding
        if "word_head.bias" in weights:
            weights["word_bias"] = weights.pop("word_head.bias")
            self.command = "run"

    def reverted(self, weights: dict[str, torch.Tensor]) -> None:
        if "word_bias" in weights:
            weights["word_head.bias"] = weights.pop("word_bias")

    def found_in(self, weights: dict[str, torch.Tensor]) -> dict[str, Any]:
        return {"segments": "segment" in weights, "fills_masks": "word_bias" in weights}

    @classmethod
    def own_config(cls, task: Any) -> dict[str, Any]:
        config = {"dm_labs": {key: task.vocabulary[key] for key in NOTES if key in task.vocabulary}}
        if not task.labels:
            return {"architectures": [cls.class_name + ("ForMaskedLM" if task.settings.fills_masks else "Model")]}
        names = {"id2label": dict(enumerate(task.labels)), "label2id": {one: n for n, one in enumerate(task.labels)}}
        if task.lab == "tag":
            return {"architectures": [f"{cls.class_name}ForTokenClassification"], **names, **config}
        problem = MULTI_LABEL if task.several_labels else "single_label_classification"
        kind = {"architectures": [f"{cls.class_name}ForSequenceClassification"], "problem_type": problem}
        return {**kind, **names, **config}

    def vocabulary(self, tokens: dict[str, Any]) -> dict[str, Any]:
        notes = {key: value for key, value in (self.config.get("dm_labs") or {}).items() if key in NOTES}
        if self.lab == "tag":
            return {"features": tokens, "labels": self.labels, "whole_words": [], "by_character": False, **notes}
        is_multi_label = bool(self.labels) and self.config.get("problem_type") == MULTI_LABEL
        return {"words": tokens, "labels": self.labels, "multi_label": is_multi_label, **notes}

    def description(self) -> str:
        return f"a {self.lab} model ({some(self.labels)})" if self.labels else "an encoder"

    def example(self) -> str:
        return super().example() + " ||| It was good" * bool((self.config.get("dm_labs") or {}).get("pairs"))
