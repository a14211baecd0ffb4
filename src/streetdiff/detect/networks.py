"""The pretrained networks of this process. Each is loaded when it is first needed, and once."""

from functools import cache

from streetdiff.detect.default.head import DEPTHS, FEATURE_WIDTH
from streetdiff.errors import InputError
from streetdiff.models.detr import Detr, GroundingDino
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.runtime import Runtime
from streetdiff.models.sam2 import Sam2, Sam2Tracker


@cache
def features(name: str, device: str) -> Dinov2:
    network = Dinov2(name, Runtime.choose(device), DEPTHS)
    if network.width != FEATURE_WIDTH:
        raise InputError(
            f"--features {name} gives features of width {network.width}, and the default detector "
            f"was trained on DINOv2-small's, of width {FEATURE_WIDTH}. Give a copy of that model."
        )
    return network


@cache
def segmenter(name: str, device: str) -> Sam2:
    return Sam2(name, Runtime.choose(device))


@cache
def tracker(name: str, device: str) -> Sam2Tracker:
    return Sam2Tracker(name, Runtime.choose(device))


@cache
def mover_finder(name: str, device: str) -> Detr:
    return Detr(name, Runtime.choose(device))


@cache
def phrase_finder(name: str, device: str) -> GroundingDino:
    return GroundingDino(name, Runtime.choose(device))
