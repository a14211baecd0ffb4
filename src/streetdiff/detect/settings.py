"""The choices that a user can make about the detector."""

from dataclasses import KW_ONLY, asdict, dataclass
from pathlib import Path
from typing import Any

from streetdiff.errors import InputError

HEAD_WEIGHTS = Path(__file__).parent / "default" / "head.safetensors"

METHOD_VERSION = 3
"""Raise this with any change to the code that alters detections, so that stored ones go stale."""

_LANGUAGE_FIELDS = ("look_for", "names", "semantic", "semantic_overlap", "grounder")


@dataclass(frozen=True)
class DetectorSettings:
    model: str = "default"
    """`default`, `gescf`, or a folder written by `train`."""
    _: KW_ONLY
    look_for: str | None = None
    """Phrases, separated by commas. Only the changes that one of them describes are kept."""
    names: int = 3
    """How many objects of a pair the VLM names, the likeliest first."""
    geometric: bool = False
    """LangSCD's geometric matching: keep the segments that SAM2 loses in the other photograph."""
    geometric_overlap: float = 0.20
    semantic: bool = False
    """LangSCD's semantic matching: keep the segments that the captions describe."""
    semantic_overlap: float = 0.10
    grounder: str = "vlm"
    """What turns words into masks: `vlm`, or the hub name or folder of a Grounding DINO."""
    features: str = "facebook/dinov2-small"
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    movers: str = "facebook/detr-resnet-50"
    device: str = "auto"

    def __post_init__(self) -> None:
        for name in ("geometric_overlap", "semantic_overlap"):
            if not 0 <= getattr(self, name) < 1:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must be from 0 to below 1, not {getattr(self, name)}.")
        if self.names < 0:
            raise InputError(f"--names must be 0 or more, not {self.names}.")
        if self.look_for is not None and not self.phrases:
            raise InputError('--look-for is empty. Give it words, such as "scaffolding, signs".')

    @property
    def phrases(self) -> tuple[str, ...]:
        tidy = (" ".join(part.split()) for part in (self.look_for or "").split(","))
        return tuple(filter(None, tidy))

    def fingerprint(self) -> dict[str, Any]:
        """All that a detection depends on, besides the photographs. It may download models."""
        # Imported here, because the command line loads this module to print its help.
        from streetdiff.detect.langscd import config
        from streetdiff.engine.stage import file_digest
        from streetdiff.models.hub import checkpoint

        chosen = {name: value for name, value in asdict(self).items() if name != "device"}
        networks = (self.features, self.segmenter, self.movers)
        return {name: value for name, value in chosen.items() if name not in _LANGUAGE_FIELDS} | {
            "model": config.fingerprint(self.model),
            "method": METHOD_VERSION,
            "head": file_digest(HEAD_WEIGHTS),
            "revisions": [checkpoint(name).revision for name in networks],
        }
