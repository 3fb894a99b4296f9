"""Open the models that an earlier release of the projects saved. You do not need to read this."""

from typing import Any

import torch
import torch.nn as nn

from dm02_encoder_element import LayerNorm


class OldPatchEmbedding(nn.Module):
    """The earlier ViT brightened its pixels, and had a norm on each side of its linear layer."""

    def __init__(self, embed: nn.Linear) -> None:
        super().__init__()
        self.patch_norm = LayerNorm(embed.in_features, eps=0.01)
        self.embed = embed
        self.norm = LayerNorm(embed.out_features)

    def forward(self, patches: torch.Tensor) -> torch.Tensor:
        pixels = (patches + 1) / 2  # from 0 to 1 again
        return self.norm(self.embed(self.patch_norm(3 * pixels.sqrt() - 1.2)))


def upgrade_vit(model: Any, weights: "dict[str, torch.Tensor]") -> "dict[str, torch.Tensor]":
    """The weights to load. If they are an earlier ViT's, the model gets that ViT's embedding too."""
    if "patch_norm.weight" not in weights or hasattr(model, "patch_norm"):
        return weights
    model.embed = OldPatchEmbedding(model.embed)
    moved = model.embed.state_dict()
    weights = {f"embed.{name}" if name in moved else name: weight for name, weight in weights.items()}
    no_position = torch.zeros_like(weights["class_token"])  # its class token had none
    weights["positions"] = torch.cat([no_position, weights["positions"]], dim=1)
    return weights
