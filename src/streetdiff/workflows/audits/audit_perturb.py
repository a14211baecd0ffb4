"""`audit perturb`: what an instrument reports when only the photograph is degraded."""

import os
from collections.abc import Iterable
from dataclasses import replace

from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.experiments.bases import flat, perturbations, with_regions
from streetdiff.experiments.false_alarms import false_alarms
from streetdiff.experiments.perturbation import CASE, case_of, respond, response_tables
from streetdiff.experiments.sample import draw, list_photographs
from streetdiff.imagery.perturbations.families import levels_of, need_lens, need_regions
from streetdiff.panel.tables import TableSource
from streetdiff.report.audits.parts import assumed_lens
from streetdiff.report.audits.perturb import perturb_page
from streetdiff.report.page import Note
from streetdiff.report.wording import count
from streetdiff.stats.alarms import alarm_rates, family_rates
from streetdiff.workflows.audits.auditing import AuditResult, Vlms, all_settings, auditing
from streetdiff.workflows.masks.comparing import DetectorLike, detector_settings

_SUMMARISED = ("response", "direction", "agreement", "correlations", "false_alarms")


def audit_perturb(
    photographs: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: Vlms = "local",
    detector: DetectorLike | None = None,
    families: str | Iterable[str] | None = None,
    strongest: bool = False,
    sample: int = 150,
    only_clean: bool = True,
    artefact_block: bool = True,
    seed: int = 0,
    device: str = "auto",
    engine: EngineName = "local",
) -> AuditResult:
    """Perturb a sample of photographs, and measure each instrument's response.

    Args:
        photographs: A folder, or a table with `path`.
        vlm: One model, a list of models to compare, or `none` to audit the detector alone.
        detector: Also count this detector's false alarms: `default`, or a trained folder.
        families: Their names. By default, all sixteen.
        strongest: Use only the far ends of each family, which makes 20 levels of the 57.
        only_clean: Leave out what the table's labels say is not clean daylight.
        seed: For the sample, and for the dirt, drops and glare.
    """
    settings, levels = all_settings(vlm), levels_of(families, strongest=strongest)
    listed = list_photographs(photographs)
    drawn = draw(listed, sample, admit=flat, only_clean=only_clean, seed=seed)
    with auditing(out, "perturb", settings, drawn, device=device, engine=engine) as audit:
        store, tally = audit.folder.results, audit.tally
        masker = None
        if detector or not audit.vlms:
            masker = detector_settings(detector or "default", None, device)
            masker.fingerprint()  # A detector that is not there is refused before any paid call.
        bases = drawn.bases
        if need_regions(levels):
            bases = with_regions(bases, device, store, tally)
        pictures, skipped = perturbations(bases, levels)
        if not pictures:
            raise InputError(f"No level applies to these photographs: {skipped['reason'][0]}.")
        responses = {
            model.name: respond(model, pictures, tally, artefact_block=artefact_block)
            for model in audit.vlms
        }
        if audit.dry_run:
            return audit.rehearsal(detector_pairs=len(pictures) if masker else 0)
        responses = {name: one for name, one in responses.items() if len(one.scores)}
        tables, alarms = response_tables(responses) | {"skipped": skipped}, None
        if masker:
            pairs = {case_of(one): (one.base.picture, one) for one in pictures}
            alarms = false_alarms(pairs, CASE, masker, store, tally)
            if len(verdicts := alarms.verdicts):
                tables["verdicts"], tables["false_alarms"] = verdicts, family_rates(verdicts)
                tables["false_alarms_by_level"] = alarm_rates(verdicts, ["family", "level"])
        page = perturb_page(responses, alarms, tables)
        if need_lens(levels) and (assumed := sum(base.lens_is_assumed for base in bases)):
            note = Note(assumed_lens(count(assumed, "photograph")), "neutral")
            page = replace(page, lead=[*page.lead, note])
        options = {"sample": sample, "only_clean": only_clean, "seed": seed, "levels": levels}
        return audit.publish(page, tables, _SUMMARISED, detector=masker, **options)
