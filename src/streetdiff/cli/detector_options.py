"""The options of every command that runs the detector."""

import inspect
from pathlib import Path
from typing import Annotated, Any

import typer

from streetdiff.cli.options import Device, option_group
from streetdiff.detect.settings import DetectorSettings

_DEFAULT = DetectorSettings()

MODELS = "default, gescf, a folder that `train` wrote, or your own FILE.py:NAME or MODULE:NAME."
NoGate = Annotated[
    bool,
    typer.Option(
        "--no-gate",
        help="Never answer cannot_tell for too few matches or too little common view.",
        rich_help_panel="Detector",
    ),
]


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Detector")


def _settings(
    detector: Annotated[str, _option("--detector", "MODEL", MODELS)] = _DEFAULT.name,
    look_for: Annotated[
        str | None,
        _option("--look-for", "WORDS", 'Keep only such changes, as in "scaffolding, shop signs".'),
    ] = None,
    names: Annotated[
        int, _option("--names", "N", "Objects per pair that the VLM names.")
    ] = _DEFAULT.names,
    geometric: Annotated[
        bool, _option("--geometric", None, "Keep the segments that SAM2's tracking loses.")
    ] = False,
    geometric_overlap: Annotated[
        float, _option("--geometric-overlap", "SHARE", "Of such a segment, in the first mask.")
    ] = _DEFAULT.geometric_overlap,
    semantic: Annotated[
        bool, _option("--semantic", None, "Keep the segments that the VLM's captions describe.")
    ] = False,
    semantic_overlap: Annotated[
        float, _option("--semantic-overlap", "SHARE", "Of such a segment, in the first mask.")
    ] = _DEFAULT.semantic_overlap,
    grounder: Annotated[
        str, _option("--grounder", "MODEL", "Words to masks: vlm, or a Grounding DINO model.")
    ] = _DEFAULT.grounder,
    features: Annotated[
        str, _option("--features", "MODEL", "Where DINOv2-small is: a hub name or a folder.")
    ] = _DEFAULT.features,
    segmenter: Annotated[
        str, _option("--segmenter", "MODEL", "A SAM2 model.")
    ] = _DEFAULT.segmenter,
    movers: Annotated[
        str,
        _option("--movers", "MODEL", "Where OWL-ViT is, which finds street things and traffic."),
    ] = _DEFAULT.movers,
    no_gate: NoGate = False,
    ignore: Annotated[
        Path | None,
        _option("--ignore", "MASK", "An image, white on what to leave out, such as a bonnet."),
    ] = None,
    trees: Annotated[
        bool, _option("--trees/--no-trees", None, "Count felled and planted trees. On by default.")
    ] = _DEFAULT.trees,
    false_alarm_rate: Annotated[
        float | None,
        _option(
            "--false-alarm-rate",
            "R",
            "Set the threshold so that this share of unchanged pairs alarms.",
        ),
    ] = None,
    unchanged: Annotated[
        Path | None,
        _option(
            "--unchanged", "TABLE", "Such pairs, as id,before,after. By default, the controls."
        ),
    ] = None,
    alarm_threshold: Annotated[
        float | None,
        _option("--alarm-threshold", "P", "The pair's confidence from which it is changed."),
    ] = None,
    device: Device = _DEFAULT.device,
) -> DetectorSettings:
    return DetectorSettings(
        detector,
        look_for=look_for,
        names=names,
        geometric=geometric,
        geometric_overlap=geometric_overlap,
        semantic=semantic,
        semantic_overlap=semantic_overlap,
        grounder=grounder,
        features=features,
        segmenter=segmenter,
        movers=movers,
        device=device,
        gate=not no_gate,
        ignore=ignore,
        trees=trees,
        false_alarm_rate=false_alarm_rate,
        unchanged=unchanged,
        alarm_threshold=alarm_threshold,
    )


with_detector_options = option_group("detector", _settings)
"""Replaces a command's parameter `detector: DetectorSettings`. It brings --device with it."""


def _detectors(
    detector: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]MODEL",
            help=f"{MODELS} Repeat it to compare.",
            rich_help_panel="Detector",
        ),
    ] = None,
    **options: Any,
) -> tuple[list[str], DetectorSettings]:
    """The models as typed, and the settings that they share."""
    return detector or [], _settings(**options)


_detectors.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        inspect.signature(_detectors).parameters["detector"],
        *list(inspect.signature(_settings).parameters.values())[1:],
    ]
)

with_several_detectors = option_group("detectors", _detectors)
"""The same for `detectors: tuple[list[str], DetectorSettings]`, with --detector repeatable."""
