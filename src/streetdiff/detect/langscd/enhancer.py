"""LangSCD's cross-modal feature enhancer, built of Grounding DINO's encoder layers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import GroundingDinoConfig
from transformers.models.grounding_dino.modeling_grounding_dino import (
    GroundingDinoEncoderLayer,
    GroundingDinoSinePositionEmbedding,
)

from streetdiff.detect.langscd.config import Language

CHANNELS_PER_HEAD = 32
POINTS = 4
"""Sampled by each head of the deformable attention."""


class Enhancer(nn.Module):
    """Adds what a caption says to the features of the later photograph."""

    def __init__(self, language: Language, image_channels: int, text_channels: int) -> None:
        super().__init__()
        width = language.width
        config = GroundingDinoConfig(
            d_model=width,
            encoder_attention_heads=max(2, width // CHANNELS_PER_HEAD),
            encoder_ffn_dim=8 * width,
            encoder_n_points=POINTS,
            num_feature_levels=1,
            dropout=0.0,
            fusion_droppath=0.0,
        )
        self.image_in = nn.Sequential(nn.Linear(image_channels, width), nn.LayerNorm(width))
        self.text_in = nn.Linear(text_channels, width)
        self.positions = GroundingDinoSinePositionEmbedding(config)
        self.layers = nn.ModuleList(_from_scratch(config) for _ in range(language.layers))
        self.image_out = nn.Linear(width, image_channels)
        # Untrained, it leaves the two photographs' features as comparable as they came.
        nn.init.zeros_(self.image_out.weight)
        nn.init.zeros_(self.image_out.bias)

    def forward(self, features: Tensor, captions: Sequence[Tensor]) -> Tensor:
        """`features` is batch × channels × rows × columns. A caption is tokens × channels."""
        batch, _, rows, columns = features.shape
        device = features.device
        lengths = torch.tensor([len(caption) for caption in captions], device=device)
        text = self.text_in(pad_sequence(list(captions), batch_first=True))
        padding = torch.arange(text.shape[1], device=device) >= lengths[:, None]
        everywhere = torch.ones(batch, rows, columns, dtype=torch.bool, device=device)
        centres = ((torch.arange(side, device=device) + 0.5) / side for side in (rows, columns))
        fixed = {
            "vision_position_embedding": self.positions(features, everywhere).flatten(2).mT,
            "spatial_shapes": torch.tensor([[rows, columns]], device=device),
            "spatial_shapes_list": [(rows, columns)],
            "level_start_index": torch.zeros(1, dtype=torch.long, device=device),
            "key_padding_mask": ~everywhere.flatten(1),
            "reference_points": torch.cartesian_prod(*centres).flip(1)[None, :, None],
            "text_attention_mask": padding,
            "text_self_attention_masks": padding[:, None].expand(-1, text.shape[1], -1),
        }
        tokens = self.image_in(features.flatten(2).mT)
        for layer in self.layers:
            (tokens, text), _ = layer(tokens, text_features=text, **fixed)
        told: Tensor = self.image_out(tokens).mT.unflatten(2, (rows, columns))
        return features + told


@torch.no_grad()
def _from_scratch(config: GroundingDinoConfig) -> GroundingDinoEncoderLayer:
    layer = GroundingDinoEncoderLayer(config)
    # Grounding DINO starts these near zero to spare pretrained weights. There are none here.
    nn.init.ones_(layer.fusion_layer.vision_param)
    nn.init.ones_(layer.fusion_layer.text_param)
    # Each head starts by looking in a direction of its own, 1 to POINTS cells away.
    offsets, heads = (
        layer.deformable_layer.self_attn.sampling_offsets,
        config.encoder_attention_heads,
    )
    angles = torch.arange(heads) * 2 * math.pi / heads
    directions = torch.stack([angles.cos(), angles.sin()], dim=1)
    offsets.bias.copy_((directions[:, None] * torch.arange(1, POINTS + 1)[:, None]).flatten())
    nn.init.zeros_(offsets.weight)
    return layer
