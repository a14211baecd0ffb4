"""`audit optics`: the change that an instrument reports when only the camera differs."""

import os

from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.experiments import optics
from streetdiff.experiments.false_alarms import DETECTOR, false_alarms
from streetdiff.experiments.readings import by_model
from streetdiff.experiments.sample import draw, list_photographs
from streetdiff.panel.tables import TableSource
from streetdiff.report.audits.optics import optics_page
from streetdiff.stats.alarms import alarm_rates
from streetdiff.vlm.change import CHANGE_PROMPTS, ChangePrompt
from streetdiff.workflows.audits.auditing import AuditResult, Vlms, all_settings, auditing
from streetdiff.workflows.masks.comparing import DetectorLike, detector_settings

_SUMMARISED = ("false_change", "tests", "kinds", "perception", "keypoints")


def audit_optics(
    panoramas: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: Vlms = "local",
    detector: DetectorLike | None = None,
    prompt: ChangePrompt = "threshold",
    sample: int = 40,
    seed: int = 0,
    device: str = "auto",
    engine: EngineName = "local",
) -> AuditResult:
    """Render each panorama through a narrow and a wide camera, and ask what changed.

    Args:
        panoramas: A folder, or a table with `path`. Flat photographs are set aside.
        vlm: One model, a list of models, or `none`. A local model gives scores, but no verdict.
        detector: `default`, or a trained folder. If no model gives verdicts, the default runs.
        prompt: Which of the three change prompts a served model gets.
    """
    if prompt not in CHANGE_PROMPTS:
        raise InputError(f"--prompt {prompt}: choose one of {', '.join(CHANGE_PROMPTS)}.")
    settings = all_settings(vlm)
    drawn = draw(list_photographs(panoramas), sample, admit=optics.as_panorama, seed=seed)
    pairs = optics.pairs_of(drawn.bases)
    with auditing(out, "optics", settings, drawn, device=device, engine=engine) as audit:
        store, tally = audit.folder.results, audit.tally
        judges, masker = [model for model in audit.vlms if model.compares_images], None
        if detector or not judges:
            masker = detector_settings(detector or "default", None, device)
            masker.fingerprint()  # A detector that is not there is refused before any paid call.
        verdicts = {one.name: optics.vlm_verdicts(one, pairs, prompt, tally) for one in judges}
        moves = {one.name: optics.perception_differences(one, pairs, tally) for one in audit.vlms}
        if audit.dry_run:
            return audit.rehearsal(detector_pairs=len(pairs) if masker else 0)
        for model in audit.vlms:
            if not model.compares_images:
                model.warn(f"{model.name} sees one image at a time, so it has no change rate.")
        alarms = false_alarms(pairs, optics.CASE, masker, store, tally) if masker else None
        verdicts |= {DETECTOR: alarms.verdicts} if alarms else {}
        tables = {"keypoints": optics.keypoint_inliers(pairs, store, tally)}
        if moves:
            tables["perception"] = by_model(moves, "instrument")
        if len(said := by_model(verdicts, "instrument")):
            tables |= {
                "verdicts": said,
                "false_change": alarm_rates(said, ["instrument", "condition"]),
                "tests": optics.condition_tests(said),
                "kinds": optics.kinds_named(said),
            }
        page = optics_page(pairs, alarms, tables)
        return audit.publish(page, tables, _SUMMARISED, detector=masker, sample=sample, seed=seed)
