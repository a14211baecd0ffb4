"""SAM2: the outline of whatever stands at a point or in a box, and where it is in another image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn.functional import interpolate
from transformers import PreTrainedConfig, Sam2Config, Sam2Model, Sam2VideoConfig, Sam2VideoModel
from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoInferenceSession

from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, imagenet_batch

SIDE_PX = 512
"""Half the side that SAM2 was trained at: a fifth of the cost, for slightly coarser outlines."""


@dataclass(frozen=True)
class Segment:
    mask: Mask
    quality: float
    """SAM2's own estimate of the mask's IoU with the true object."""


class Sam2:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        self.network = runtime.load(Sam2Model, name, config=_config(Sam2Config, name))

    def look_at(self, image: Rgb) -> "Segmenter":
        """Encode `image` once, for any number of prompts."""
        encoded = self.network.get_image_embeddings(_square(image, self._runtime))
        return Segmenter(self.network, encoded, size_of(image))


@dataclass(frozen=True)
class Segmenter:
    network: Sam2Model
    encoded: list[torch.Tensor]
    size: tuple[int, int]

    def at_points(self, points: Floats) -> list[list[Segment]]:
        """For each (x, y), three readings of what is there, from a part to the whole."""
        return self._decode("input_points", (points * SIDE_PX / self.size)[:, None])

    def in_boxes(self, boxes: Floats) -> list[list[Segment]]:
        """For each (left, top, right, bottom), three readings of what fills it."""
        return self._decode("input_boxes", boxes.reshape(-1, 4) * SIDE_PX / (self.size * 2))

    @torch.no_grad()
    def _decode(self, kind: str, prompts: np.ndarray) -> list[list[Segment]]:
        if len(prompts) == 0:
            return []
        batch = torch.tensor(prompts[None], dtype=torch.float32, device=self.network.device)
        output = self.network(image_embeddings=self.encoded, **{kind: batch})
        return [
            [Segment(*reading) for reading in zip(_masks(logits, self.size), scores, strict=True)]
            for logits, scores in zip(
                output.pred_masks[0], output.iou_scores[0].tolist(), strict=True
            )
        ]


class Sam2Tracker:
    """Follows segments from one photograph into another, as if they were two frames of a video."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        config = _config(Sam2VideoConfig, name)
        config.image_size = SIDE_PX
        config.memory_attention_rope_feat_sizes = [SIDE_PX // 16] * 2
        self.network = runtime.load(Sam2VideoModel, name, config=config)

    @torch.no_grad()
    def track(self, masks: Sequence[Mask], source: Rgb, target: Rgb) -> list[Mask]:
        """Each of `source`'s masks as found in `target`: empty where it is not."""
        if not masks:
            return []
        device = self._runtime.device
        video = torch.cat([_square(image, self._runtime) for image in (source, target)])
        clip = Sam2VideoInferenceSession(
            video, SIDE_PX, SIDE_PX, device, device, device, self._runtime.dtype
        )
        for number, mask in enumerate(masks):
            prompt = interpolate(torch.from_numpy(mask)[None, None].float(), (SIDE_PX, SIDE_PX))
            clip.add_mask_inputs(clip.obj_id_to_idx(number), 0, prompt)
            clip.obj_with_new_inputs.append(number)
        self.network(clip, frame_idx=0)
        found = self.network(clip, frame_idx=1, run_mem_encoder=False)
        return _masks(found.pred_masks[:, 0], size_of(target))


def _config(kind: type[PreTrainedConfig], name: str) -> PreTrainedConfig:
    config = kind.from_pretrained(checkpoint(name).folder)
    config.prompt_encoder_config.image_size = SIDE_PX
    config.vision_config.backbone_feature_sizes = [[SIDE_PX // step] * 2 for step in (4, 8, 16)]
    return config


def _square(image: Rgb, runtime: Runtime) -> torch.Tensor:
    return imagenet_batch(resize(image, (SIDE_PX, SIDE_PX)), runtime)


def _masks(logits: torch.Tensor, size: tuple[int, int]) -> list[Mask]:
    enlarged = interpolate(logits[None].float(), size[::-1], mode="bilinear")[0]
    return list((enlarged > 0).cpu().numpy())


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
