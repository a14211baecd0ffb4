"""Survey folder 1: two passes in store/survey.json, and a review in store/survey_decisions.json."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from streetdiff.drives.video import VIDEO_SUFFIXES
from streetdiff.engine import records
from streetdiff.engine.files import write_bytes
from streetdiff.engine.paths import without_folders
from streetdiff.errors import InputError
from streetdiff.places.histories import Stretch, presences_of
from streetdiff.places.routes.coverage import Span
from streetdiff.results import Failure
from streetdiff.runs.folder import STORE, OutputFolder, read_manifest
from streetdiff.runs.survey import (
    Change,
    Drive,
    Mark,
    Place,
    Placing,
    Shots,
    Survey,
    Thing,
    View,
    Visit,
)
from streetdiff.runs.survey_review import Decision, Describe, Judge, Merge, log_of
from streetdiff.runs.survey_things import PICTURES

_FINDINGS, _DECISIONS = "survey.json", "survey_decisions.json"
_PICTURES = ("changes/c-*/*.jpg", "figures/changes/*", "pairs/*/*.png", "pairs/*/*.json")
_OLD, _NEW = 0, 1
"""The ids of its two drives."""


def migrate(folder: OutputFolder) -> None:
    """Each step can be repeated, and the record comes last. An unfinished survey has none."""
    root = folder.path
    if not (path := root / STORE / _FINDINGS).is_file():
        return
    try:
        survey = _survey(json.loads(path.read_bytes()), root)
        if (path := root / STORE / _DECISIONS).is_file():
            log = json.loads(path.read_bytes())
            # The one that was undone last stood last, and is now the first to be redone.
            rows = [(one, 0) for one in log["made"]] + [(one, 1) for one in log["undone"][::-1]]
            log_of(root).take_over(
                [(one["id"], "", _decision(one), undone, None) for one, undone in rows]
            )
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it, or move it away.") from None
    # Its pictures are sharp, so those that are not drawn again must not be sent on with the rest.
    folder.files.recognise(path for pattern in _PICTURES for path in root.glob(pattern))
    folder.keep(survey)


def _survey(old: dict[str, Any], root: Path) -> Survey:
    options = (read_manifest(root) or {}).get("options") or {}
    drives = []
    for number, name, side in ((_OLD, old["old"], "before"), (_NEW, old["new"], "after")):
        given = options.get(side, {})
        is_video = Path(name).suffix.lower() in VIDEO_SUFFIXES
        drives.append(
            Drive(
                id=number,
                name=Path(name).name if is_video else f"pass {number + 1}",
                date=None,
                video=None,
                digests=tuple(old["digests"][number]),
                placing=Placing(given.get("time_offset_s", 0), given.get("hfov_deg"), None),
                shots=Shots.of([]),
            )
        )
    warnings = old["warnings"]
    for parent in sorted({str(Path(old[name]).parent) for name in ("old", "new")} - {"."}, key=len)[
        ::-1
    ]:
        warnings = [text.replace(parent + os.sep, "") for text in warnings]
    return Survey(
        drives=tuple(drives),
        things=tuple(_thing(change, root) for change in old["changes"]),
        earlier=tuple(_thing(change, root) for change in old["earlier"]),
        stretches=tuple(Stretch(records.typed(span, Span), _OLD, _NEW) for span in old["spans"]),
        counts=old["counts"],
        warnings=tuple(map(without_folders, warnings)),
        failures=tuple(Failure(**failure) for failure in old["failures"]),
        stopped=old["stopped"],
    )


def _thing(old: dict[str, Any], root: Path) -> Thing:
    before = View(_OLD, old["old_frame"], _kept(root, old["before"]), old["outline_before"])
    after = View(_NEW, old["new_frame"], _kept(root, old["after"]), old["outline_after"])
    seen = zip((before, after), presences_of(old["direction"]), strict=True)
    line = ((old["lat"], old["lon"]),)
    return Thing(
        id=old["id"],
        kind=old["kind"],
        label=old["label"],
        confidence=old["confidence"],
        sightings=old["sightings"],
        place=old["position"]
        and Place(line, old["position"], old["position_error_m"], old["bearing_deg"]),
        visits=tuple(Visit(view.drive, presence, view) for view, presence in seen),
        changes=(Change(old["direction"], old["confidence"], before, after),),
        marks=tuple(Mark(**mark) for mark in old["marks"]),
    )


def _kept(root: Path, name: str) -> str:
    """The only copy of a change's picture was the one for users, which will now be blurred."""
    if not (root / name).is_file():
        return f"{PICTURES}/missing.jpg"
    content = (root / name).read_bytes()
    write_bytes(
        root / (kept := f"{PICTURES}/{hashlib.sha256(content).hexdigest()[:24]}.jpg"), content
    )
    return kept


def _decision(old: dict[str, Any]) -> Decision:
    match old["action"]:
        case "judge":
            return Judge(old["id"], old["status"], _NEW)
        case "describe":
            return Describe(old["id"], old["label"], old["kind"] or None, old["direction"], _NEW)
        case _:
            return Merge(old["id"], old["into"], as_accepted=False)
