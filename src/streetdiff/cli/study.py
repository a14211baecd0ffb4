from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import options, pairing_options
from streetdiff.cli.detector_options import DetectorSettings, with_detector_options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options

_ANALYSIS = "Analysis"


@with_vlm_options
@with_detector_options
@pairing_options.with_gates
def command(
    *,
    panel: pairing_options.Panel,
    new: pairing_options.New = None,
    out: options.Out,
    no_masks: Annotated[bool, typer.Option("--no-masks", help="Skip the detector.")] = False,
    no_scores: Annotated[bool, typer.Option("--no-scores", help="Skip the scores.")] = False,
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
    treated: Annotated[
        Path | None,
        typer.Option(
            metavar="AREA.geojson",
            help="Inside is change, outside is control.",
            rich_help_panel=_ANALYSIS,
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="DATE", help="When the treated area changed.", rich_help_panel=_ANALYSIS
        ),
    ] = None,
    pair_by: pairing_options.By = "auto",
    gates: pairing_options.Gates,
    headings: pairing_options.Headings = None,
    day_first: options.DayFirst = None,
    detector: DetectorSettings,
    vlm: VlmSettings,
    engine: Engine = "local",
    as_json: options.Json = False,
) -> None:
    """Find what changed in repeat photographs, score them, and set both against the noise."""
    from streetdiff.workflows.panels.visits import DEFAULT_HEADINGS_DEG

    result = streetdiff.study(
        panel,
        new,
        out=out,
        masks=not no_masks,
        scores=not no_scores,
        ask_change=ask_change,
        noise_floor=noise_floor,
        detector=detector,
        vlm=vlm,
        headings_deg=headings or DEFAULT_HEADINGS_DEG,
        by=by,
        treated=treated,
        since=since,
        pair_by=pair_by,
        gates=gates,
        day_first=day_first,
        engine=engine,
    )
    finish(result, as_json)
