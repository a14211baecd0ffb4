from pathlib import Path

import streetdiff
from streetdiff.cli.options import Device, Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
def command(
    *,
    out: Out = Path("streetdiff-demo"),
    device: Device = "auto",
    vlm: VlmSettings,
    as_json: Json = False,
) -> None:
    """Run a small study on bundled photographs. It needs no key."""
    finish(streetdiff.demo(out=out, vlm=vlm, device=device), as_json)
