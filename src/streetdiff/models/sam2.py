"""SAM2: the outline of whatever stands at a point or in a box, and where it is in another image."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of
from streetdiff.models.hiera import Hiera
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, imagenet_batch

TRACKED_SIDE_PX = 512
"""At which the thresholds of geometric matching were chosen."""

_POINT, _CORNERS = (1,), (2, 3)
"""SAM2's labels for a point on an object, and for a box's top left and bottom right."""
_PROMPTS_AT_ONCE = 16
"""Each takes about 10 MB while it is decoded."""


@dataclass(frozen=True)
class Segment:
    mask: Mask
    quality: float
    """SAM2's own estimate of the mask's IoU with the true object."""


class Sam2:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import Sam2Config, Sam2Model, logging

        logging.set_verbosity_error()  # The checkpoint is of the video model, which has more parts.
        config: Any = Sam2Config.from_pretrained(checkpoint(name).folder)
        self._runtime = runtime
        self._encoder = Hiera(name, runtime, config.vision_config.backbone_config)
        config = _sized(config, self._encoder.side_px)
        self.network: Any = runtime.load(Sam2Model, name, config=config)

    def look_at(self, image: Rgb) -> "Segmenter":
        """Encode `image` once, for any number of prompts."""
        encoded = [level.to(self.network.dtype) for level in self._encoder.pyramid(image)]
        return Segmenter(self.network, encoded, size_of(image))


@dataclass(frozen=True)
class Segmenter:
    network: Any
    encoded: Sequence[Tensor]
    size: tuple[int, int]

    def at_points(self, points: Floats) -> list[list[Segment]]:
        """For each (x, y), three readings of what is there, from a part to the whole."""
        return self._prompted(points, _POINT)

    def in_boxes(self, boxes: Floats) -> list[list[Segment]]:
        """For each (left, top, right, bottom), three readings of what fills it."""
        return self._prompted(boxes, _CORNERS)

    @torch.no_grad()
    def _prompted(self, prompts: Floats, labels: Sequence[int]) -> list[list[Segment]]:
        side_px = self.network.config.prompt_encoder_config.image_size
        scaled = prompts.reshape(len(prompts), len(labels), 2) * side_px / self.size
        found = []
        for start in range(0, len(prompts), _PROMPTS_AT_ONCE):
            points = torch.tensor(scaled[None, start : start + _PROMPTS_AT_ONCE]).float()
            kinds = torch.tensor(labels).expand(points.shape[:3])
            output = self.network(
                image_embeddings=self.encoded,
                input_points=points.to(self.network.device),
                input_labels=kinds.to(self.network.device),
            )
            scores = output.iou_scores[0].tolist()
            for readings, qualities in zip(output.pred_masks[0], scores, strict=True):
                found.append(list(map(Segment, _masks(readings, self.size), qualities)))
        return found


class Sam2Tracker:
    """Follows segments from one photograph into another, as if they were two frames of a video."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import Sam2VideoConfig, Sam2VideoModel

        self._runtime = runtime
        config = _sized(Sam2VideoConfig.from_pretrained(checkpoint(name).folder), TRACKED_SIDE_PX)
        config.image_size = TRACKED_SIDE_PX
        config.memory_attention_rope_feat_sizes = [TRACKED_SIDE_PX // 16] * 2
        self.network = runtime.load(Sam2VideoModel, name, config=config)

    @torch.no_grad()
    def track(self, masks: Sequence[Mask], source: Rgb, target: Rgb) -> list[Mask]:
        """Each of `source`'s masks as found in `target`: empty where it is not."""
        from transformers.models.sam2_video.modeling_sam2_video import Sam2VideoInferenceSession

        if not masks:
            return []
        device = self._runtime.device
        video = torch.cat(
            [_square(image, self._runtime, TRACKED_SIDE_PX) for image in (source, target)]
        )
        clip = Sam2VideoInferenceSession(
            video, TRACKED_SIDE_PX, TRACKED_SIDE_PX, device, device, device, self._runtime.dtype
        )
        for number, mask in enumerate(masks):
            prompt = interpolate(
                torch.from_numpy(mask)[None, None].float(), (TRACKED_SIDE_PX, TRACKED_SIDE_PX)
            )
            clip.add_mask_inputs(clip.obj_id_to_idx(number), 0, prompt)
            clip.obj_with_new_inputs.append(number)
        self.network(clip, frame_idx=0)
        found = self.network(clip, frame_idx=1, run_mem_encoder=False)
        return _masks(found.pred_masks[:, 0], size_of(target))


def _sized(config: Any, side_px: int) -> Any:
    config.prompt_encoder_config.image_size = side_px
    config.vision_config.backbone_feature_sizes = [[side_px // step] * 2 for step in (4, 8, 16)]
    return config


def _square(image: Rgb, runtime: Runtime, side_px: int) -> Tensor:
    return imagenet_batch(resize(image, (side_px, side_px)), runtime)


def _masks(logits: Tensor, size: tuple[int, int]) -> list[Mask]:
    return [cv2.resize(layer, size) > 0 for layer in logits.float().cpu().numpy()]


@dataclass(frozen=True)
class Insides:
    keys: Tensor
    """Rows × columns × heads × width, from the middle one of the blocks that attend globally."""
    last: Tensor
    """Rows × columns × width, from the last block."""
    segmenter: Segmenter


def look_inside(sam: Sam2, image: Rgb) -> Insides:
    """As `Sam2.look_at`, with what two of its inner layers hold."""
    encoder = sam.network.vision_encoder.backbone
    whole_image_blocks = encoder.config.global_attention_blocks
    attention = encoder.blocks[whole_image_blocks[len(whole_image_blocks) // 2]].attn
    pixels = _square(image, sam._runtime, sam._encoder.side_px)
    outputs: list[Tensor] = []

    def keep(_module: object, _inputs: object, output: Tensor) -> None:
        outputs.append(output[0].float().cpu())

    with attention.qkv.register_forward_hook(keep), encoder.blocks[-1].register_forward_hook(keep):
        encoded = sam.network.get_image_embeddings(pixels)
    projected, last = outputs
    keys = projected.unflatten(-1, (3, attention.num_attention_heads, -1))[:, :, 1]
    return Insides(keys, last, Segmenter(sam.network, encoded, size_of(image)))
