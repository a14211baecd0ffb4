from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import audit_options, options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings


@audit_options.with_several_vlms
def command(
    photographs: audit_options.Photographs,
    out: options.Out,
    vlm: list[VlmSettings],
    detector: audit_options.Detector = None,
    families: audit_options.Families = None,
    strongest: Annotated[
        bool, typer.Option("--strongest", help="Only each family's far ends: 20 levels, not 57.")
    ] = False,
    sample: audit_options.Sample = 150,
    no_filter: Annotated[
        bool, typer.Option("--no-filter", help="Also use photographs not labelled clean daylight.")
    ] = False,
    no_artefact_block: Annotated[
        bool, typer.Option("--no-artefact-block", help="Do not tell the model to ignore artefacts.")
    ] = False,
    seed: audit_options.Seed = 0,
    device: options.Device = "auto",
    engine: Engine = "local",
    as_json: options.Json = False,
) -> None:
    """Measure what fog, blur and 14 other degradations do to scores, or to the detector."""
    result = streetdiff.audit_perturb(
        photographs,
        out=out,
        vlm=vlm,
        detector=detector,
        families=families,
        strongest=strongest,
        sample=sample,
        only_clean=not no_filter,
        artefact_block=not no_artefact_block,
        seed=seed,
        device=device,
        engine=engine,
    )
    finish(result, as_json)
