"""`audit prompts`: the three change prompts against labelled pairs."""

import os

import pandas as pd

from streetdiff.engine.running import EngineName
from streetdiff.errors import RunStoppedError
from streetdiff.experiments import prompts
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import TableSource
from streetdiff.report.audits.prompts import prompts_page
from streetdiff.vlm.change import CHANGE_PROMPTS
from streetdiff.vlm.probe import require_two_images
from streetdiff.vlm.settings import VlmLike
from streetdiff.workflows.audits.auditing import AuditResult, auditing, one_model, statistics_of
from streetdiff.workflows.panels.known_pairs import known_pairs
from streetdiff.workflows.studies.second_opinion import ask_about


def audit_prompts(
    pairs: TableSource,
    *,
    out: str | os.PathLike[str],
    vlm: VlmLike,
    day_first: bool | None = None,
    engine: EngineName = "local",
) -> AuditResult:
    """Ask a served model whether each pair changed, under each of the three prompts.

    `pairs` is a table of `id,before,after` with `changed` or `mask`, or a frames table with
    `change_point`. Pairs are shown through the views that `study --ask-change` uses.
    """
    settings = one_model(vlm, "prompts")
    with auditing(out, "prompts", settings, None, device="auto", engine=engine) as audit:
        (model,), store, tally = audit.vlms, audit.folder.results, audit.tally
        by_id, labels = known_pairs(pairs, store, tally, day_first=day_first)
        try:
            require_two_images(model)
        except RunStoppedError as error:
            model.meter.stop(str(error))
        before, after = (
            statistics_of({name: getattr(one, side).picture for name, one in by_id.items()}, audit)
            for side in SIDES
        )
        labels = labels[labels.index.isin(before.index) & labels.index.isin(after.index)]
        labels = labels.assign(acquisition_difference=prompts.acquisition_difference(before, after))
        answers = []
        for prompt in CHANGE_PROMPTS:
            opinions = ask_about(
                [by_id[name] for name in labels.index], model, store, prompt=prompt
            )
            tally.causes |= {failure.item: failure.cause for failure in opinions.failures}
            tally.stopped = tally.stopped or opinions.stopped
            answers.append(opinions.rows.assign(prompt=prompt))
        if audit.dry_run:
            return audit.rehearsal()
        verdicts = pd.concat(answers, ignore_index=True).join(labels, on="id")
        verdicts.columns = verdicts.columns.str.removeprefix("vlm_")
        scores, doubtful = prompts.prompt_scores(verdicts), prompts.false_positives(verdicts)
        tables = {"prompts": scores, "verdicts": verdicts, "false_positives": doubtful}
        return audit.publish(prompts_page(model.name, scores, doubtful, by_id), tables, ["prompts"])
