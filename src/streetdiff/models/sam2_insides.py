"""What SAM2's image encoder computes on the way, which is GeSCF's evidence."""

from dataclasses import dataclass

import torch

from streetdiff.imagery.pixels import Rgb
from streetdiff.models.sam2 import Sam2, Segmenter


@dataclass(frozen=True)
class Insides:
    keys: torch.Tensor
    """Rows × columns × heads × width, from the middle one of the blocks that attend globally."""
    last: torch.Tensor
    """Rows × columns × width, from the last block."""
    segmenter: Segmenter


def look_inside(sam: Sam2, image: Rgb) -> Insides:
    encoder = sam.network.vision_encoder.backbone
    whole_image_blocks = encoder.config.global_attention_blocks
    attention = encoder.blocks[whole_image_blocks[len(whole_image_blocks) // 2]].attn
    outputs: list[torch.Tensor] = []

    def keep(_module: object, _inputs: object, output: torch.Tensor) -> None:
        outputs.append(output[0].float().cpu())

    with attention.qkv.register_forward_hook(keep), encoder.blocks[-1].register_forward_hook(keep):
        segmenter = sam.look_at(image)
    projected, last = outputs
    keys = projected.unflatten(-1, (3, attention.num_attention_heads, -1))[:, :, 1]
    return Insides(keys, last, segmenter)
