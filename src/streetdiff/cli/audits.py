"""The commands that measure an instrument."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import streetdiff
from streetdiff.cli import options
from streetdiff.cli.detector_options import MODELS, NoGate
from streetdiff.cli.options import (
    Device,
    Engine,
    Json,
    NoBlur,
    Out,
    Overwrite,
    finish,
    option_group,
)
from streetdiff.cli.vlm_options import VlmSettings, vlm_settings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings

Photographs = Annotated[Path, typer.Argument(help="A folder, or a table with `path`.")]
Sample = Annotated[int, typer.Option(metavar="N", help="Use at most this many photographs.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Another seed gives another draw.")]
Families = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Such as scattering,exposure.", show_default="all sixteen"),
]
Detector = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help=f"Audit this detector too: {MODELS}"),
]

_Vlms = Annotated[
    list[str] | None,
    typer.Option(
        "--vlm",
        metavar="MODEL",
        help="local, none, PROVIDER:MODEL or a name that --vlm-url serves. Repeat it to compare "
        "models.",
        show_default="local",
        rich_help_panel="Vision-language model",
    ),
]


def _models(vlm: list[str] | None, **options: Any) -> list[VlmSettings]:
    """Among several models, --vlm-url is for those that have no address without it, if any."""
    from streetdiff.vlm.providers import PROVIDERS

    models = [vlm_settings(name, **options) for name in vlm or ["local"]]
    if len(models) == 1:
        return models
    served = [one for one in models if one.model.partition(":")[0] not in ("local", "none")]
    bare = [one for one in served if one.model.partition(":")[0].lower() not in PROVIDERS]
    return [one if one in (bare or served) else replace(one, url=None) for one in models]


_one, *_others = inspect.signature(vlm_settings).parameters.values()
_models.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [_one.replace(annotation=_Vlms, default=None), *_others]
)
with_several_vlms = option_group("vlm", _models)
"""As `with_vlm_options`, for a parameter `vlm: list[VlmSettings]`."""


@with_vlm_options
def audit_noise(
    photographs: Photographs,
    out: options.Out,
    vlm: VlmSettings,
    sample: Sample = 150,
    seed: Seed = 0,
    device: options.Device = "auto",
    engine: Engine = "local",
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure how far scores move on a repeat call, a re-encoding and reordered questions."""
    result = streetdiff.audit_noise(
        photographs,
        out=out,
        vlm=vlm,
        sample=sample,
        seed=seed,
        device=device,
        engine=engine,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)


@with_several_vlms
def audit_perturb(
    photographs: Photographs,
    out: options.Out,
    vlm: list[VlmSettings],
    detector: Detector = None,
    no_gate: NoGate = False,
    families: Families = None,
    strongest: Annotated[
        bool, typer.Option("--strongest", help="Only each family's far ends: 20 levels, not 57.")
    ] = False,
    sample: Sample = 150,
    no_filter: Annotated[
        bool, typer.Option("--no-filter", help="Also use photographs not labelled clean daylight.")
    ] = False,
    no_artefact_block: Annotated[
        bool, typer.Option("--no-artefact-block", help="Do not tell the model to ignore artefacts.")
    ] = False,
    seed: Seed = 0,
    device: options.Device = "auto",
    engine: Engine = "local",
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure what fog, blur and 14 other degradations do to scores, or to the detector."""
    result = streetdiff.audit_perturb(
        photographs,
        out=out,
        vlm=vlm,
        detector=_audited(detector, no_gate),
        families=families,
        strongest=strongest,
        sample=sample,
        only_clean=not no_filter,
        artefact_block=not no_artefact_block,
        seed=seed,
        device=device,
        engine=engine,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


@with_several_vlms
def audit_optics(
    panoramas: Annotated[Path, typer.Argument(help="A folder of panoramas, or a table of them.")],
    out: options.Out,
    vlm: list[VlmSettings],
    detector: Detector = None,
    no_gate: NoGate = False,
    prompt: Annotated[
        Literal["task", "artefacts", "threshold"], typer.Option(help="The change prompt.")
    ] = "threshold",
    sample: Sample = 40,
    seed: Seed = 0,
    device: options.Device = "auto",
    engine: Engine = "local",
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Measure the change reported when one scene is seen through two cameras."""
    result = streetdiff.audit_optics(
        panoramas,
        out=out,
        vlm=vlm,
        detector=_audited(detector, no_gate),
        prompt=prompt,
        sample=sample,
        seed=seed,
        device=device,
        engine=engine,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


@with_vlm_options
def audit_prompts(
    pairs: Annotated[
        Path,
        typer.Argument(help="id,before,after with changed or mask, or a labelled frames table."),
    ],
    out: options.Out,
    vlm: VlmSettings,
    day_first: options.DayFirst = None,
    engine: Engine = "local",
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Score the three change prompts against labelled pairs. It needs a served model."""
    result = streetdiff.audit_prompts(
        pairs,
        out=out,
        vlm=vlm,
        day_first=day_first,
        engine=engine,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


def audit_conditions(
    photographs: Annotated[
        Path, typer.Argument(help="A table with `path` and labels such as `weather`.")
    ],
    out: options.Out,
    sample: Annotated[
        int, typer.Option(metavar="N", help="Perturb at most this many clean photographs.")
    ] = 150,
    seed: Seed = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check the table. This audit asks no VLM.")
    ] = False,
    device: options.Device = "auto",
    engine: Engine = "local",
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Profile real weather and light, and fit the perturbations' strengths to them."""
    result = streetdiff.audit_conditions(
        photographs,
        out=out,
        sample=sample,
        seed=seed,
        dry_run=dry_run,
        device=device,
        engine=engine,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)


@with_vlm_options
def audit_validity(
    ratings: Annotated[Path, typer.Argument(help="A table with `path` and columns of ratings.")],
    out: Out,
    vlm: VlmSettings,
    rated: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=DIMENSION",
            help="Which dimension a column rates, if its header does not say. Repeat for more.",
        ),
    ] = None,
    device: Device = "auto",
    engine: Engine = "local",
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare an instrument's scores with human ratings of the same photographs."""
    pairs = [entry.rpartition("=") for entry in rated or ()]
    if not all(column and dimension for column, _, dimension in pairs):
        raise typer.BadParameter("write COLUMN=DIMENSION, as in q1=safe.", param_hint="--rated")
    columns = {column: dimension for column, _, dimension in pairs}
    result = streetdiff.audit_validity(
        ratings,
        out=out,
        rated=columns,
        vlm=vlm,
        device=device,
        engine=engine,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)


def perturb(
    image: Annotated[Path, typer.Argument(help="A photograph or a panorama.")],
    out: options.Out,
    families: Families = None,
    source_fov: Annotated[
        float | None, typer.Option(help="Degrees that IMAGE spans.", show_default="tags, or 70")
    ] = None,
    seed: Seed = 0,
    device: options.Device = "auto",
    encoding: options.Encoding = None,
    no_blur: NoBlur = False,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Write a photograph under fog, blur and 14 other degradations, at 57 levels."""
    result = streetdiff.perturb(
        image,
        out=out,
        families=families,
        source_fov_deg=source_fov,
        seed=seed,
        device=device,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


def instrument(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new TOML file.")],
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a copy of the built-in prompts, to edit and pass with --instrument."""

    finish(streetdiff.instrument(out=out, overwrite=overwrite), as_json)


def _audited(detector: str | None, no_gate: bool) -> DetectorSettings | None:
    return (
        DetectorSettings(detector or "default", gate=not no_gate) if detector or no_gate else None
    )
