"""The choices that a user can make about the detector."""

import os
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from streetdiff.errors import InputError
from streetdiff.models.precision import split_device

HEAD_WEIGHTS = Path(__file__).parent / "default" / "head.safetensors"
SCORE_WEIGHTS = HEAD_WEIGHTS.with_name("score.json")

METHOD_VERSION = 19
"""Raise this with any change to the code that alters detections, so that stored ones go stale."""
SORTING_VERSION = 3
"""The same, for the way in which another model's mask becomes objects."""

NAMES = 3
UNTRAINED = "gescf"
"""The LangSCD backbone that needs no training."""
OWLVIT = "owlvit"
"""The grounder that uses the detector's own OWL-ViT."""

FUNCTION_NAME = re.compile(r"(?P<where>.*?):(?P<name>[^\W\d]\w*)(@(?P<checkpoint>.+))?")
"""FILE.py:NAME or MODULE:NAME, and for a PyTorch module perhaps @CHECKPOINT."""

MaskFunction: TypeAlias = Callable[[Any, Any], Any]
"""From `before` and `after`, as uint8 RGB arrays, to probabilities, a boolean mask or classes."""

_FIRST_FIELDS = (
    "model", "look_for", "names", "geometric", "geometric_overlap", "semantic", "semantic_overlap",
    "grounder", "features", "segmenter", "movers", "device",
)  # fmt: skip
"""Stored keys hash all of these. Any other field joins a key only where it is not its default."""


@dataclass(frozen=True)
class DetectorSettings:
    """Which detector runs, and how.

    Args:
        model (--detector MODEL): `default`, `gescf`, a folder written by `train`, or your own
            function or PyTorch module, as `FILE.py:NAME` or `MODULE:NAME`. A module's weights
            follow as `@CHECKPOINT`. In Python, also the function or module itself, whose results
            are never reused because its state cannot be keyed.
        look_for (WORDS): Search for what these phrases name, and keep only such changes, as in
            "scaffolding, shop signs".
        names (N): How many objects of a pair the VLM names, the likeliest first. By default 3, but
            none for the embedded one, so that they go by their kinds.
        judge: Let the served VLM see each pair and each changed object, and have the last word.
        geometric: LangSCD's geometric matching: keep the segments that SAM2 loses in the other
            photograph.
        geometric_overlap (SHARE): How much of such a segment must lie in the first mask.
        semantic: LangSCD's semantic matching: keep the segments that the captions describe.
        semantic_overlap (SHARE): How much of such a segment must lie in the first mask.
        grounder (MODEL): What turns words into masks: `owlvit`, `vlm`, or the hub name or folder of
            a Grounding DINO.
        features (MODEL): Where DINOv2-small is: a hub name or a folder.
        segmenter (MODEL): A SAM2 model.
        movers (MODEL): Where OWL-ViT is, which finds people, vehicles and street things.
        device (Python only): `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        gate: Whether to answer `cannot_tell` for too few matches or too little common view.
        ignore (MASK): An image that is white on what to leave out of every photograph, such as a
            bonnet.
        trees: Whether a felled or planted tree makes a pair `changed`.
        alarm_threshold (P): The confidence from which a pair is `changed`. By default, the
            detector's own.
        false_alarm_rate (R): Set that threshold so that this share of unchanged pairs is called
            `changed`.
        unchanged (TABLE): Such pairs, as `id,before,after`. By default, the input's own unchanged
            pairs.

    Example:
        >>> settings = DetectorSettings(look_for="scaffolding, shop signs", names=0)
        >>> streetdiff.compare("old.jpg", "new.jpg", detector=settings)
    """

    model: str | MaskFunction = "default"
    _: KW_ONLY
    look_for: str | None = None
    names: int | None = None
    geometric: bool = False
    geometric_overlap: float = 0.20
    semantic: bool = False
    semantic_overlap: float = 0.10
    grounder: str = OWLVIT
    features: str = "facebook/dinov2-small"
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    movers: str = "google/owlvit-base-patch32"
    device: str = "auto"
    gate: bool = True
    ignore: str | os.PathLike[str] | None = None
    trees: bool = True
    alarm_threshold: float | None = None
    false_alarm_rate: float | None = None
    unchanged: str | os.PathLike[str] | None = None
    judge: bool = False

    def __post_init__(self) -> None:
        for name in ("geometric_overlap", "semantic_overlap"):
            if not 0 <= getattr(self, name) < 1:
                flag = name.replace("_", "-")
                raise InputError(f"--{flag} must be from 0 to below 1, not {getattr(self, name)}.")
        if self.alarm_threshold is not None and not 0 < self.alarm_threshold <= 1:
            raise InputError(
                f"--alarm-threshold must be above 0 and at most 1, not {self.alarm_threshold}."
            )
        if self.false_alarm_rate is None:
            if self.unchanged is not None:
                raise InputError(
                    "--unchanged serves --false-alarm-rate. Give that too, such as 0.05."
                )
        elif self.alarm_threshold is not None:
            raise InputError("--false-alarm-rate sets --alarm-threshold, so give only one of them.")
        elif not 0 < self.false_alarm_rate < 1:
            raise InputError(
                f"--false-alarm-rate is a share, as 0.05 for 5%, not {self.false_alarm_rate:g}."
            )
        if self.ignore is not None and not Path(self.ignore).is_file():
            raise InputError(f"--ignore {self.ignore}: there is no such file.")
        if self.judge and self.semantic:
            raise InputError("--judge and --semantic each choose among the changes. Give one.")
        if self.judge and self.false_alarm_rate is not None:
            raise InputError(
                "--false-alarm-rate sets the detector's threshold, which --judge overrules. Give "
                "one, and measure the judge's false alarms with `evaluate`."
            )
        if self.names is not None and self.names < 0:
            raise InputError(f"--names must be 0 or more, not {self.names}.")
        if self.look_for is not None and not self.phrases:
            raise InputError('--look-for is empty. Give it words, such as "scaffolding, signs".')

    @property
    def phrases(self) -> tuple[str, ...]:
        tidy = (" ".join(part.split()) for part in (self.look_for or "").split(","))
        return tuple(filter(None, tidy))

    @property
    def uses_words(self) -> bool:
        """Whether words decide what is marked, and do not only name it."""
        return bool(self.semantic or self.phrases or self.judge)

    def names_by(self, vlm: str) -> int:
        """How many of a pair's objects that model is to name. The embedded one's names are
        often wrong, and cost a gigabyte."""
        return self.names if self.names is not None else 0 if vlm == "local" else NAMES

    @property
    def head(self) -> Path:
        """The default detector's weights: its own, or those of a folder fine-tuned from it."""
        tuned = Path(self.name, HEAD_WEIGHTS.name)
        return tuned if self.name != "default" and tuned.is_file() else HEAD_WEIGHTS

    @property
    def score(self) -> Path:
        """The weights of its score. A folder that was tuned with release 0.2 has only a head."""
        tuned = self.head.with_name(SCORE_WEIGHTS.name)
        return tuned if tuned.is_file() else SCORE_WEIGHTS

    @property
    def source(self) -> Literal["default", "gescf", "folder", "function"]:
        """What `model` names. A folder that exists wins over `MODULE:NAME`."""
        if not isinstance(self.model, str):
            return "function"
        if self.model == UNTRAINED:
            return "gescf"
        if self.model == "default" or self.head is not HEAD_WEIGHTS:
            return "default"
        named = FUNCTION_NAME.fullmatch(self.model)
        return "function" if named and not Path(self.model).is_dir() else "folder"

    @property
    def name(self) -> str:
        if isinstance(self.model, str):
            return self.model
        return getattr(self.model, "__qualname__", type(self.model).__qualname__)

    def as_dict(self) -> dict[str, Any]:
        """For a key or a manifest."""
        return {
            one.name: getattr(self, one.name)
            for one in fields(self)
            if one.name in _FIRST_FIELDS or getattr(self, one.name) != one.default
        } | {"model": self.name, "device": split_device(self.device)[0]}


DetectorLike: TypeAlias = str | os.PathLike[str] | MaskFunction | DetectorSettings
"""What the public functions accept as `detector`."""


def detector_settings(
    detector: DetectorLike, look_for: str | None = None, device: str | None = None
) -> DetectorSettings:
    if isinstance(detector, str | os.PathLike):
        detector = DetectorSettings(os.fspath(detector))
    elif callable(detector):
        detector = DetectorSettings(detector)
    elif not isinstance(detector, DetectorSettings):
        raise InputError(f"detector is a name, a function or DetectorSettings, not {detector!r}.")
    look_for = detector.look_for if look_for is None else look_for
    return replace(detector, look_for=look_for, device=device or detector.device)
