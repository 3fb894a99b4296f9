"""Mirrors tasks/tag.py. Its tables come from config.json."""

import json
import re
import unicodedata
from typing import Any

import torch
from tokenizers import Tokenizer
from transformers import Pipeline


class WordTagger(Pipeline):
    """Cuts words as the training file did, reads a long text in parts, and chooses only legal sequences of tags."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rules = self.model.config.dm_labs
        self.whole_words = set(self.rules["whole_words"])
        saved = json.loads(self.tokenizer.backend_tokenizer.to_str())
        self.pieces = Tokenizer.from_str(json.dumps({**saved, "normalizer": self.rules["normalizer"]}))

    def _sanitize_parameters(self) -> tuple:
        return {}, {}, {}

    def plain(self, word: str) -> str:
        """In lower case, with straight quotes and no full-width letters."""
        return unicodedata.normalize("NFKC", word.translate(str.maketrans(self.rules["plain_forms"]))).lower()

    def places(self, text: str) -> list:
        """The start and end of each word. A word of the training file, such as "e-mail", stays whole."""
        pattern = re.compile(self.rules["word_pattern"])
        straight = text.replace("’", "'")
        places = []
        for chunk in re.finditer(r"\S+", text):
            parts = list(pattern.finditer(straight, *chunk.span()))
            while parts:
                start = parts[0].start()
                counts = [len(parts)] * (len(parts) < 99) + list(range(min(len(parts), 8), 1, -1))
                count = next((n for n in counts if self.is_whole(text[start : parts[n - 1].end()])), 1)
                end = parts[count - 1].end()
                del parts[:count]
                clitic = re.fullmatch(r"(?i).+?(n['’]t|['’]\w+)", text[start:end])  # "do" and "n't"
                if clitic and self.is_whole(clitic[1]) and not self.is_whole(clitic[0]):
                    places.append((start, end - len(clitic[1])))
                    start = end - len(clitic[1])
                places.append((start, end))
        return places

    def is_whole(self, word: str) -> bool:
        return not self.rules["by_character"] and self.plain(word) in self.whole_words

    def ids(self, word: str) -> list:
        found = self.pieces.encode(word, add_special_tokens=False)
        if self.tokenizer.unk_token_id in found.ids:
            found = self.pieces.encode(self.plain(word), add_special_tokens=False)
        first = int(found.tokens[:1] == ["▁"] and len(found.ids) > 1)  # a mark for the space
        return found.ids[first:20] or [self.tokenizer.unk_token_id or 0]

    def preprocess(self, text: str) -> dict:
        return {"text": text, "places": self.places(text)}

    def _forward(self, inputs: dict) -> dict:
        """Each word's scores are those of its first piece."""
        frame = self.pieces.encode("").ids  # [CLS] and [SEP]
        room = self.tokenizer.model_max_length - len(frame)
        windows: list = []
        for start, end in inputs["places"]:
            word = self.ids(inputs["text"][start:end])[:room]
            if not windows or len(windows[-1]["ids"]) + len(word) > room:
                windows.append({"ids": [], "firsts": []})
            windows[-1]["firsts"].append(len(frame[:1]) + len(windows[-1]["ids"]))
            windows[-1]["ids"] += word
        scores: list = []
        for window in windows:
            ids = torch.tensor([frame[:1] + window["ids"] + frame[1:]], device=self.device)
            scores += self.model(ids, torch.ones_like(ids)).logits[0, window["firsts"]].log_softmax(-1).cpu()
        return {**inputs, "scores": scores}

    def best_tags(self, scores: list) -> list:
        """Viterbi's algorithm. The last row and column of `steps` stand for the text's two ends."""
        steps = torch.tensor([[0 if may == "1" else -1e6 for may in row] for row in self.rules["may_follow"]]).double()
        totals = steps[-1, :-1] + scores[0]
        came_from = []
        for row in scores[1:]:
            totals, before = (totals[:, None] + steps[:-1, :-1]).max(0)
            totals += row
            came_from.append(before)
        tags = [int((totals + steps[:-1, -1]).argmax())]
        for before in reversed(came_from):
            tags.append(int(before[tags[-1]]))
        return tags[::-1]

    def postprocess(self, outputs: dict) -> list:
        """Each entity; or each word, if the tags do not mark entities. The score is that of its least sure word."""
        text, places, scores = outputs["text"], outputs["places"], outputs["scores"]
        found: list = []
        is_open = False
        for (start, end), row, tag in zip(places, scores, self.best_tags(scores) if scores else []):
            role, name = self.rules["roles"][tag]
            score = float(row[tag].exp())
            if is_open and role in "IE" and name == found[-1]["entity_group"]:
                found[-1].update(end=end, score=min(score, found[-1]["score"]))
            elif role != "O":
                found.append({"entity_group": name, "score": score, "start": start, "end": end})
            is_open = role in "BI"
        return [{"word": text[one["start"] : one["end"]], **one} for one in found]
