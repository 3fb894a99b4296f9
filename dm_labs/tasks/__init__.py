"""The four labs. Each file holds one lab's vocabulary, batches, defaults and answers."""

from __future__ import annotations

from dm_labs.tasks.base import Task
from dm_labs.tasks.classify import Classify
from dm_labs.tasks.generate import Generate
from dm_labs.tasks.tag import Tag
from dm_labs.tasks.translate import Translate

TASKS: dict[str, type[Task]] = {
    "translate": Translate,
    "classify": Classify,
    "tag": Tag,
    "generate": Generate,
}
