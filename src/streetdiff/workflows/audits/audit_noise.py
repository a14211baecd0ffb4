"""`audit noise`: how far a model's scores move on one and the same photograph."""

import os

from streetdiff.engine.running import EngineName
from streetdiff.experiments.bases import flat
from streetdiff.experiments.noise_floor import block_effect, noise_floor
from streetdiff.experiments.sample import draw, list_photographs
from streetdiff.panel.tables import TableSource
from streetdiff.report.audits.noise import noise_page
from streetdiff.vlm.settings import VlmLike
from streetdiff.workflows.audits.auditing import AuditResult, auditing, one_model


def audit_noise(
    photographs: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: VlmLike = "local",
    sample: int = 150,
    seed: int = 0,
    device: str = "auto",
    engine: EngineName = "local",
) -> AuditResult:
    """Score photographs again, re-encoded, in another order and without the artefact block.

    `photographs` is a folder, or a table with `path`, from which `sample` are drawn. Each takes
    eight calls, or seven where the questions have no order.
    """
    settings = one_model(vlm, "noise")
    drawn = draw(list_photographs(photographs), sample, admit=flat, seed=seed)
    pictures = {base.picture.name: base.picture for base in drawn.bases}
    with auditing(out, "noise", settings, drawn, device=device, engine=engine) as audit:
        (model,) = audit.vlms
        noise = noise_floor(model, pictures, audit.tally)
        block = block_effect(model, pictures, noise, audit.tally)
        if audit.dry_run:
            return audit.rehearsal()
        tables = {
            "ladder": noise.ladder(),
            "artefact_block": block,
            "scores": noise.baseline.reset_index(names="path"),
        }
        page = noise_page(model.name, tables["ladder"], block)
        return audit.publish(page, tables, ["ladder", "artefact_block"], sample=sample, seed=seed)
