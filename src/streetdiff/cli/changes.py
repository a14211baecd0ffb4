"""The commands that find change, and those that act on it."""

from pathlib import Path
from typing import Annotated, Any

import typer

import streetdiff
from streetdiff.cli import analysis, options, photographs
from streetdiff.cli.detector_options import MODELS, NoGate, with_detector_options
from streetdiff.cli.options import (
    BlurAgain,
    DayFirst,
    Device,
    Encoding,
    Engine,
    Json,
    NoBlur,
    Out,
    Overwrite,
    finish,
)
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings
from streetdiff.panel.gates import Gates

Redetect = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="Detect this reviewed pair again, or all. It may be repeated."),
]


@with_vlm_options
def demo(
    *,
    out: Out = Path("streetdiff-demo"),
    device: Device = "auto",
    vlm: VlmSettings,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Run a small study on bundled photographs. It needs no key."""
    finish(
        streetdiff.demo(out=out, vlm=vlm, device=device, blur=not no_blur, overwrite=overwrite),
        as_json,
    )


_ANALYSIS = "Analysis"


@with_vlm_options
@with_detector_options
@photographs.with_gates
@analysis.with_effect_options
def study(
    *,
    panel: photographs.Panel,
    new: photographs.New = None,
    out: options.Out,
    no_masks: Annotated[bool, typer.Option("--no-masks", help="Skip the detector.")] = False,
    no_scores: Annotated[bool, typer.Option("--no-scores", help="Skip the scores.")] = False,
    shares: Annotated[
        bool, typer.Option("--shares", help="Also measure each view's green, sky and buildings.")
    ] = False,
    ask_change: Annotated[
        bool, typer.Option("--ask-change", help="Also ask a served VLM whether each pair changed.")
    ] = False,
    noise_floor: Annotated[
        int,
        typer.Option(
            metavar="N",
            help="Add the model's own noise to the ladder, measured on N frames.",
            rich_help_panel=_ANALYSIS,
        ),
    ] = 0,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="Also analyse these groups, such as districts.",
            rich_help_panel=_ANALYSIS,
        ),
    ] = None,
    effect: dict[str, Any],
    areas: analysis.Areas = None,
    pair_by: photographs.By = "auto",
    gates: Gates,
    headings: photographs.Headings = None,
    day_first: options.DayFirst = None,
    detector: DetectorSettings,
    vlm: VlmSettings,
    engine: Engine = "local",
    redetect: Redetect = None,
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Find what changed in repeat photographs, score them, and set both against the noise."""
    from streetdiff.runs.visits import DEFAULT_HEADINGS_DEG

    result = streetdiff.study(
        panel,
        new,
        out=out,
        masks=not no_masks,
        scores=not no_scores,
        shares=shares,
        ask_change=ask_change,
        noise_floor=noise_floor,
        detector=detector,
        vlm=vlm,
        headings_deg=headings or DEFAULT_HEADINGS_DEG,
        by=by,
        **effect,
        areas=areas,
        pair_by=pair_by,
        gates=gates,
        day_first=day_first,
        engine=engine,
        redetect=redetect or (),
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


@with_vlm_options
@with_detector_options
def compare(
    *,
    before: Annotated[
        Path | None, typer.Argument(help="The earlier photograph, or a folder of them.")
    ] = None,
    after: Annotated[
        Path | None, typer.Argument(help="The later photograph, or a folder with the same names.")
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Many pairs, as id,before,after.")
    ] = None,
    out: Out,
    detector: DetectorSettings,
    vlm: VlmSettings,
    engine: Engine = "local",
    redetect: Redetect = None,
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Outline and name what changed between two photographs, for one pair or many."""
    result = streetdiff.compare(
        before,
        after,
        pairs=pairs,
        out=out,
        detector=detector,
        vlm=vlm,
        engine=engine,
        redetect=redetect or (),
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


_DEFAULT = DetectorSettings()


@with_vlm_options
def annotate(
    *,
    pairs: Annotated[Path, typer.Argument(help="A table of id,before,after, or the old folder.")],
    new: Annotated[
        Path | None, typer.Argument(help="The new folder, with the same file names.")
    ] = None,
    out: Out,
    blank: Annotated[
        bool, typer.Option("--blank", help="Paint out people and vehicles first, for privacy.")
    ] = False,
    detector: Annotated[str, typer.Option(metavar="MODEL", help=MODELS)] = _DEFAULT.name,
    grounder: Annotated[
        str, typer.Option(metavar="MODEL", help="Words to masks: vlm, or a Grounding DINO model.")
    ] = _DEFAULT.grounder,
    segmenter: Annotated[
        str, typer.Option(metavar="MODEL", help="A SAM2 model.")
    ] = _DEFAULT.segmenter,
    no_gate: NoGate = False,
    vlm: VlmSettings,
    device: Device = "auto",
    engine: Engine = "local",
    redetect: Redetect = None,
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Propose change masks for unlabelled pairs, to review and then train on."""
    settings = DetectorSettings(
        detector, grounder=grounder, segmenter=segmenter, device=device, gate=not no_gate
    )
    result = streetdiff.annotate(
        pairs,
        new,
        out=out,
        blank=blank,
        detector=settings,
        vlm=vlm,
        engine=engine,
        redetect=redetect or (),
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


def review(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="The output of annotate, compare, study or survey."),
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1. With 0, any that is free.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    device: Device = "auto",
    blur: BlurAgain = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Accept or correct the masks in a local page. Each decision is saved at once."""
    result = streetdiff.review(
        folder, port=port, browser=browser, device=device, blur=blur, overwrite=overwrite
    )
    finish(result, as_json)


@with_vlm_options
@with_detector_options
def refresh(
    *,
    old: Annotated[Path, typer.Argument(help="The database: a folder or a frames table.")],
    new: Annotated[Path, typer.Argument(help="Newer photographs: a folder or a frames table.")],
    out: Out,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="PANEL", help="Other photographs of known places, to measure recall."),
    ] = None,
    radius_m: Annotated[
        float,
        typer.Option("--radius", metavar="METRES", help="Positions this close are one place."),
    ] = 25.0,
    detector: DetectorSettings,
    vlm: VlmSettings,
    day_first: DayFirst = None,
    engine: Engine = "local",
    redetect: Redetect = None,
    encoding: Encoding = None,
    no_blur: NoBlur = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Plan which photographs of a place-recognition database to keep, replace or add."""
    result = streetdiff.refresh(
        old,
        new,
        out=out,
        queries=queries,
        radius_m=radius_m,
        detector=detector,
        vlm=vlm,
        day_first=day_first,
        engine=engine,
        redetect=redetect or (),
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)
