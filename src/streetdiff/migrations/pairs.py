"""The record and review log of a format 1 comparison, study or database update.

Such a folder kept its list of pairs in tables/pairs.parquet, each comparison in its pair's
detection.json, and its review in store/decisions.sqlite.
"""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect.corrections import Decision
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import salvage
from streetdiff.engine.files import write_bytes
from streetdiff.engine.paths import model_name, route, without_folders
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.engine.store import Codec
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.migrations.analysis import analysis_record
from streetdiff.panel import cells
from streetdiff.panel.frames import COLUMNS, read_frames
from streetdiff.panel.gates import Gate
from streetdiff.panel.pairs import SIDES, Pair, Photograph, read_pairs
from streetdiff.results import Failure
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.pairs import (
    SOURCES,
    Compared,
    CompareRecord,
    Course,
    Decisions,
    PairsRecord,
    basis_of,
    digests_of,
    tags_of,
)
from streetdiff.runs.refresh import Matched, RefreshRecord
from streetdiff.runs.runner import NOT_REACHED
from streetdiff.runs.study import StudyRecord, fixed_views
from streetdiff.runs.threshold import Calibration
from streetdiff.stats.accuracy import ChangedRate

_FIRST_FINGERPRINT = (
    "model", "geometric", "geometric_overlap", "features", "segmenter", "movers", "method", "head",
    "revisions",
)  # fmt: skip
"""The entries of a manifest's detector that release 0.1.0 hashed into its keys, in their order."""
_EXCHANGED = ("", "")
"""In place of the digests of photographs that are known only not to be the present ones."""
_OF_A_PAIR = (
    "result.json", "detection.json", "mask.png", "mask_before.png", "overlay.png", "views/*/*",
)  # fmt: skip
_OF_A_RUN = (
    "changes.csv",
    "review.csv",
    "tables/pairs.parquet",
    "tables/scores_reviewed.parquet",
    f"figures/changes/{'[0-9a-f]' * 24}.*",
    "blanked/*.jpg",
)
_DECISION = Codec[Decision](Decision)


def migrate_comparison(folder: OutputFolder) -> None:
    if pairs := _pairs(folder):
        folder.keep(CompareRecord(pairs, Course(_failures(pairs))))


def migrate_study(folder: OutputFolder) -> None:
    root, manifest = folder.path, folder.manifest
    if (root / "views.json").is_file():
        write_bytes(root / "store" / "views.json", (root / "views.json").read_bytes())
    _take_second_looks(folder)
    folder.files.recognise(root / "tables" / f"{name}.csv" for name in manifest.get("tables", ()))
    pairs, analysis = _pairs(folder), None
    with suppress(InputError):  # Someone has edited its scores, so no drawing will remove them.
        analysis = analysis_record(root, manifest)
    opinions, summary = _table(root / "tables" / "vlm_change.csv"), _json(root / "summary.json")
    if not (pairs or analysis or summary):
        return
    tables = {name: _table(root / name) for name in ("pairs.csv", "rejected.csv")}
    tables["funnel.csv"] = _table(root / "funnel.csv", as_text=False)
    pairing = {name: rows for name, rows in tables.items() if rows is not None}
    paired, rejected, funnel = tables.values()
    failures = list(_failures(pairs) if pairs else ())
    if rejected is not None:
        unread = rejected[rejected["gate"] == Gate.FILE].dropna(subset="path")
        failures[:0] = map(Failure, unread["path"], unread["reason"])
    counted = ("frames", "standpoints", "pairs", "control_transitions", "change_transitions")
    record = StudyRecord(
        name="repeat photographs",
        options=manifest.get("options") or {"masks": bool(pairs), "scores": bool(analysis)},
        course=Course(
            tuple(failures),
            summary.get("stopped"),
            vlm_calls=summary.get("vlm_calls", 0),
            calibration=_calibration(summary),
        ),
        rows=0 if funnel is None else int(funnel.iloc[0, 1:].sum()),
        counts={"pairs": 0 if paired is None else len(paired)}
        | {name: summary[name] for name in counted[: 3 if analysis else None] if name in summary},
        pairing=pairing,
        views=fixed_views(root),
        pairs=pairs,
        opinions=opinions,
        verdict_rates=_rates(root / "tables" / "verdict_rates.csv"),
        analysis=analysis,
        evidence=_table(root / "tables" / "evidence.parquet"),
        copies=_copies(folder, [*root.glob("panel/*")] if folder.kind == "demo" else []),
        dated=paired is None or paired.empty or bool(paired["after_date"].notna().any()),
    )
    folder.keep(record)


def migrate_refresh(folder: OutputFolder) -> None:
    if (pairs := _pairs(folder)) is None:
        return
    radius_m = (folder.manifest.get("options") or {}).get("radius_m", 25.0)
    table = pairs.rows[["id", *SIDES, "before_date", "after_date"]]
    matched = Matched(_frames_of_plan(folder.path, pairs), table, radius_m, None)
    folder.keep(RefreshRecord(pairs, Course(_failures(pairs)), matched))


def _frames_of_plan(root: Path, pairs: PairsRecord) -> pd.DataFrame:
    """It kept only the plan, and the rows of the photographs that it left in."""
    plan, listed = _table(root / "plan.csv"), []
    for survey, side in zip(("old", "new"), SIDES, strict=True):
        paired = pairs.rows[[side, f"{side}_date"]].set_axis(["path", "date"], axis=1)
        others = pd.DataFrame({"path": [] if plan is None else plan[survey].dropna()}, dtype="str")
        others["path"] = others["path"].map(lambda path: route(root / path, root))
        listed.append(pd.concat([paired, others]).assign(survey=survey))
    frames = pd.concat(listed).drop_duplicates("path").set_index("path")
    with suppress(InputError):
        kept = read_frames(root / "database.csv").rows
        kept = kept.set_index(kept.pop("path").map(lambda path: route(path, root)))
        order = [*kept.index.intersection(frames.index), *frames.index.difference(kept.index)]
        frames = kept.combine_first(frames).loc[order]
    return frames.reset_index().reindex(columns=[*COLUMNS, "survey", "gate"])


def _pairs(folder: OutputFolder) -> PairsRecord | None:
    """Store every comparison and decision. None if the run never came to list its pairs."""
    root, manifest = folder.path, folder.manifest
    rows = _table(root / "tables" / "pairs.parquet")
    decided, seen = _review(root)
    bases = {(name, basis) for name, basis, _, undone, _ in decided if not undone}
    listed = {} if rows is None else {row["folder"]: row for row in rows.to_dict("records")}
    results = (path for at in (".", "*", "pairs/*") for path in root.glob(f"{at}/result.json"))
    photographs = _FirstPhotographs(folder, manifest)
    sources: dict[str, dict[str, Any]] = {}
    held = {name: replace(one, key=None) for name, one in seen.items()}
    for place in {*listed, *(route(path.parent.resolve(), root) for path in results)}:
        folder.files.recognise(path for name in _OF_A_PAIR for path in (root / place).glob(name))
        row, compared = listed.get(place), _detection(root / place)
        if row is None:  # A run was killed before it listed this one.
            if compared:
                compared.keep(folder.comparisons)
            continue
        name = row["id"]
        if compared is None and pd.notna(row["common_view"]):
            compared = held.get(name)
        if compared and compared.photographs is None:
            same = name in seen and seen[name].comparison == compared.comparison
            digests = seen[name].photographs if same else photographs.of(row, compared)
            compared = replace(compared, photographs=digests)
        if compared and (name, basis_of(compared.comparison)) in bases:
            held[name] = compared
        sources[place] = _sources(folder, row, compared)
    decisions = Decisions(root)
    if decided or folder.files.is_listed(root / "review.csv"):
        kept = [(name, "", one.keep(folder.comparisons), 0, None) for name, one in held.items()]
        decisions.seen.take_over(kept)
        decisions.log.take_over(decided)
    folder.files.recognise(path for name in _OF_A_RUN for path in root.glob(name))
    if rows is None:
        return None
    failed = rows["common_view"].isna()  # Release 0.1.0 named the folders of such photographs.
    rows.loc[failed, "reason"] = rows["reason"][failed].map(without_folders)
    inside = (root / path for side in SIDES for path in rows[side])
    detector = manifest.get("detector") or {}
    named_by = (manifest.get("vlm") or {}).get("model") if detector.get("names") else None
    return PairsRecord(
        rows,
        pd.DataFrame(map(sources.get, rows["folder"]), columns=list(SOURCES)).astype(SOURCES),
        _copies(folder, [path for path in inside if _is_copy(path, root)]),
        named_by=named_by and model_name(named_by),
        named_locally=bool(named_by and named_by.startswith("local")),
        phrases=tuple(DetectorSettings(look_for=detector.get("look_for")).phrases),
    )


def _sources(
    folder: OutputFolder, row: Mapping[str, Any], compared: Compared | None
) -> dict[str, Any]:
    before, after = (folder.path / row[side] for side in SIDES)
    found = tags_of(before, after)
    if compared is None:
        return found
    digests = compared.photographs or (None, None)
    for side, path, digest in zip(SIDES, (before, after), digests, strict=True):
        is_copy = _is_copy(path, folder.path) and path.is_file()
        found[f"{side}_digest"] = file_digest(path) if is_copy else digest
    return found | {"address": compared.keep(folder.comparisons)}


def _is_copy(path: Path, root: Path) -> bool:
    """Of an image that was given in memory, or of a photograph with its people blanked."""
    inside = path.relative_to(root).parts if path.is_relative_to(root) else ("..",)
    return inside[0] == "blanked" or (
        ".." not in inside and path.name in ("before.png", "after.png")
    )


def _copies(folder: OutputFolder, paths: Sequence[Path]) -> dict[str, str]:
    own = (path for path in paths if path.is_file() and folder.files.is_listed(path))
    return {route(path, folder.path): folder.keep_copy(path.read_bytes()) for path in own}


class _FirstPhotographs:
    """The digests of the photographs of release 0.1.0's pairs, which it did not write down.

    They are those of the files at the listed paths if the store has a key that was made from them,
    or if the store is not whole and cannot tell.
    """

    def __init__(self, folder: OutputFolder, manifest: Mapping[str, Any]) -> None:
        detector, root = manifest.get("detector") or {}, folder.path
        stores = [file.name for file in (root / "store").glob("results.*sqlite")]
        self._folder, self._is_whole = folder, stores == ["results.sqlite"]
        self._fingerprint = {name: detector.get(name) for name in _FIRST_FINGERPRINT}
        self._stated: dict[str, Pair] = {}
        if folder.kind in ("study", "demo"):
            with suppress(InputError):
                self._stated = {pair.id: pair for pair in read_pairs(root / "pairs.csv")}

    def of(self, row: Mapping[str, Any], compared: Compared) -> tuple[str, str] | None:
        """None if they cannot be read."""
        before, after = (Photograph(PhotoFile(self._folder.path / row[side])) for side in SIDES)
        pair = self._stated.get(row["id"]) or Pair(row["id"], before, after)
        try:
            digests = digests_of(pair)
        except ItemError:
            return None
        cameras = (pair.before.stated, pair.after.stated)
        framing = compared.comparison.framing
        shown = framing.shown(pair.before.picture, pair.after.picture)
        views = [(old.digest, new.digest) for old, new in shown]
        keys = (
            content_key("detect", self._fingerprint, views, framing.obstacle),
            content_key("framing", *zip(digests, cameras, strict=True)),
        )
        store = self._folder.results
        return digests if not self._is_whole or any(map(store.get, keys)) else _EXCHANGED


def _review(root: Path) -> tuple[list[Any], dict[str, Compared]]:
    """The decisions as `take_over` takes them, and the comparison that each reviewer saw."""
    decided, seen = {}, {}
    for row in _rows_of_review(root / "store" / "decisions.sqlite"):
        with suppress(ValueError):  # Garbage from a damaged file.
            match row:
                case (number, _, str(pair), str(basis), str(decision), int(undone), made, *_):
                    decided[number] = pair, basis, _DECISION.load(decision), undone, made
                case (_, str(pair), bytes(compared), *_):
                    seen[pair] = Compared.from_json(compared.decode())
    return [decided[number] for number in sorted(decided)], seen


def _rows_of_review(path: Path) -> Iterator[tuple[Any, ...]]:
    """Of both its tables, each with its rowid first."""
    if not path.exists():
        for damaged in sorted(path.parent.glob("decisions.damaged-*.sqlite")):
            yield from salvage.readable_rows(damaged)
        return
    try:
        with closing(sqlite3.connect(path)) as database:
            for (table,) in database.execute("SELECT name FROM sqlite_master").fetchall():
                if table in ("decisions", "seen"):
                    yield from database.execute(f"SELECT rowid, *, NULL FROM {table}")
    except sqlite3.DatabaseError as error:
        if not salvage.is_damage(error):
            raise
        raise InputError(
            f"{path} was damaged, and is kept as {salvage.set_aside(path).name}. Restore a backup, "
            "or run the same command again to go on with the decisions that can still be read."
        ) from None


def _take_second_looks(folder: OutputFolder) -> None:
    """They lay among the stages' results, and were the only whole comparisons there."""
    if not (folder.path / "store" / "results.sqlite").exists():
        return
    for key, value in folder.results.items():
        if value.startswith('[{"framing":'):
            with suppress(ValueError):
                text = f'{{"key":{json.dumps(key)},"comparison":{value[1:-1]}}}'
                Compared.from_json(text).keep(folder.comparisons)


def _detection(folder: Path) -> Compared | None:
    try:
        return Compared.from_json((folder / "detection.json").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return None


def _failures(pairs: PairsRecord) -> tuple[Failure, ...]:
    rows = pairs.rows[pairs.rows["common_view"].isna() & (pairs.rows["reason"] != NOT_REACHED)]
    return tuple(map(Failure, rows["id"], rows["reason"]))


def _rates(path: Path) -> pd.DataFrame | None:
    """From their counts, since release 0.1.0 left `cannot_tell` out of the rate."""
    if (rows := _table(path, as_text=False)) is None or rows.empty:
        return None
    counts = rows[["pairs", "cannot_tell", "changed"]].to_numpy().tolist()
    return rows[["judge", "group"]].join(pd.DataFrame(ChangedRate(*one).row for one in counts))


def _calibration(summary: Mapping[str, Any]) -> Calibration | None:
    if not (given := summary.get("calibration")):
        return None
    counts = (given["held_out"][name] for name in ("pairs", "cannot_tell", "changed"))
    return Calibration(**given | {"held_out": ChangedRate(*counts)})


def _table(path: Path, *, as_text: bool = True) -> pd.DataFrame | None:
    """None if it is missing or damaged. Text is written again just as it is read."""
    try:
        if path.suffix == ".parquet":
            return pd.read_parquet(path)
        if not as_text:
            return pd.read_csv(path)
        rows = pd.read_csv(path, dtype="str", keep_default_na=False, na_values=[""])
    except (OSError, ValueError):
        return None
    return rows.apply(cells.unguarded) if len(rows) else rows


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}
