"""--ask-change: the VLM's own verdict on each pair, through the views that the detector gets."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from streetdiff.detect.detection import Verdict
from streetdiff.detect.framing import FramePairs
from streetdiff.engine import running
from streetdiff.engine.stage import Done, Failed
from streetdiff.engine.store import Store
from streetdiff.errors import RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.panel.pairs import Pair
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.change import KINDS, ChangePrompt, ChangeVerdict, ask_change
from streetdiff.workflows.result import Failure

_COLUMNS = ["id", "vlm_verdict", "vlm_kinds", "vlm_evidence", "vlm_instrument"]


@dataclass(frozen=True)
class Opinions:
    rows: pd.DataFrame
    """A row per pair: its id, and the VLM's verdict, kinds, evidence and fingerprint."""
    failures: list[Failure]
    stopped: str | None


def ask_about(
    pairs: Sequence[Pair], vlm: Vlm, store: Store, *, prompt: ChangePrompt = "threshold"
) -> Opinions:
    views: dict[str, list[tuple[Picture, Picture]]] = {pair.id: [] for pair in pairs}
    for framed in running.run(FramePairs(), pairs, store):
        if isinstance(framed, Done) and not framed.value.obstacle:
            pair = framed.item
            views[pair.id] += framed.value.shown(pair.before.picture, pair.after.picture)
    answers, causes, stopped = {}, {}, None
    every_view = [view for shown in views.values() for view in shown]
    try:
        for outcome in ask_change(vlm, every_view, prompt=prompt):
            if isinstance(outcome, Failed):
                causes[outcome.item] = outcome.cause
            else:
                answers[outcome.item] = outcome.value
    except RunStoppedError as error:
        stopped = str(error)
    rows = [(name, *_joined([*map(answers.get, shown)])) for name, shown in views.items()]
    failed = {
        name: causes[view] for name, shown in views.items() for view in shown if view in causes
    }
    failures = [Failure(name, cause) for name, cause in failed.items()]
    return Opinions(pd.DataFrame(rows, columns=_COLUMNS, dtype="str"), failures, stopped)


def _joined(
    views: Sequence[ChangeVerdict | None],
) -> tuple[Verdict, str | None, str | None, str | None]:
    """As for the detector: changed if any view is, and unchanged only if all are."""
    answered = [view for view in views if view]
    changed = [view for view in answered if view.changed]
    if not changed and (not views or None in views):
        return "cannot_tell", None, None, None
    kinds = "; ".join(kind for kind in KINDS if any(kind in view.kinds for view in changed))
    evidence = " ".join(dict.fromkeys(view.evidence for view in changed or answered))
    return "changed" if changed else "unchanged", kinds or None, evidence, answered[0].instrument
