"""What a run builds, and how it trains. resolving.py makes both configs from the options, once, at the start.

The lab then adds to the model's config what only its data can tell: `ngram_rows`, `segments`, and the kind of head.
"""

from __future__ import annotations

from dataclasses import dataclass

from dm_labs.settings.options import TOTALS
from dm_labs.system.errors import LabError


@dataclass(frozen=True)
class ModelConfig:
    """A network's design, as saved in model.pt. A new field needs a default that leaves saved models as they are."""

    width: int
    heads: int
    layers: int
    ff: int
    max_length: int
    dropout: float = 0.0
    norm: str = "pre"
    activation: str = "relu"
    positions: str = "sinusoidal"
    pooling: str = "mean"
    ngrams: int = 1
    ngram_rows: int = 0
    segments: bool = False  # a vector is added to the tokens of a pair's second text
    imported: bool = False
    family: str = ""  # the `model_type` that it was imported from
    # Imported models differ from the lessons in these:
    eps: float = 1e-6
    scale_embedding: bool = True
    norm_embedding: bool = False  # BERT has its extra norm after the embedding, and none after the stack
    tied: bool = False  # a language model's output weights are its embedding
    head_activation: str = ""  # of a hidden layer in a classifier's head
    fills_masks: bool = False  # it still has BERT's head for masked words
    # And Llama in these:
    normalization: str = "layer"
    bias: str = "all"
    kv_heads: int = 0  # 0: as many as `heads`
    head_width: int = 0  # 0: width / heads
    qk_norm: bool = False
    rotary_base: float = 10000.0
    rotary_scaling: tuple[float, ...] = ()  # the arguments of ScaledRotary

    def __post_init__(self) -> None:
        if self.width % self.heads and not self.head_width:
            raise LabError(f"--width {self.width} cannot be split into --heads {self.heads}: it must be a multiple")
        if self.positions == "rotary" and (self.head_width or self.width // self.heads) % 2:
            raise LabError(f"rotary positions need an even --width / --heads, not {self.width} / {self.heads}")
        if self.heads % (self.kv_heads or 1):
            raise LabError(f"--heads {self.heads} cannot share --kv-heads {self.kv_heads}: it must be a multiple")


@dataclass(frozen=True)
class TrainConfig:
    """How a network is trained. options.py explains each field. A default here applies if the lab has none."""

    max_length: int  # an imported model may train on shorter texts than it can read
    out: str = ""
    minutes: float | None = None
    epochs: float | None = None
    steps: int | None = None
    seed: int = 0
    precision: str = "float32"
    plain: bool = False
    optimizer: str = "adamw"
    lr: float = 1e-3
    head_lr: float | None = None
    warm_up: float = 0.08
    hold: float = 0.0
    weight_decay: float = 0.05
    batch_tokens: int = 1000
    smoothing: float = 0.0
    word_dropout: float = 0.0
    negatives: int = 0
    class_weights: list[str] | None = None
    swap_words: float | None = None
    train_layers: int | None = None
    lora_rank: int = 0
    lora_layers: int | None = None
    # For a new model's vocabulary and first weights:
    vocab_size: int = 30_000
    features: str = "neighbours"
    vectors: str | None = None
    paper: bool | None = None

    @property
    def totals(self) -> dict[str, float]:
        """The run ends when it reaches the first of these."""
        return {name: getattr(self, name) for name in TOTALS if getattr(self, name)}
