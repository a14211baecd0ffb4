"""The options that the audits share."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from streetdiff.cli.groups import option_group
from streetdiff.cli.vlm_options import VlmSettings, vlm_settings

Photographs = Annotated[Path, typer.Argument(help="A folder, or a table with `path`.")]
Sample = Annotated[int, typer.Option(metavar="N", help="Use at most this many photographs.")]
Seed = Annotated[int, typer.Option(metavar="N", help="Another seed gives another draw.")]
Families = Annotated[
    list[str] | None,
    typer.Option(metavar="NAMES", help="Such as scattering,exposure.", show_default="all sixteen"),
]
Detector = Annotated[
    str | None,
    typer.Option(metavar="MODEL", help="Audit this detector too: default, or a trained folder."),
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
