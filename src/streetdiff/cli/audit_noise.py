import streetdiff
from streetdiff.cli import audit_options, options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
def command(
    photographs: audit_options.Photographs,
    out: options.Out,
    vlm: VlmSettings,
    sample: audit_options.Sample = 150,
    seed: audit_options.Seed = 0,
    device: options.Device = "auto",
    engine: Engine = "local",
    as_json: options.Json = False,
) -> None:
    """Measure how far scores move on a repeat call, a re-encoding and reordered questions."""
    result = streetdiff.audit_noise(
        photographs, out=out, vlm=vlm, sample=sample, seed=seed, device=device, engine=engine
    )
    finish(result, as_json)
