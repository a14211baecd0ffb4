"""A release: ids, dates, prompts, replies and scores, but no image and no local path."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.files import as_json
from streetdiff.engine.paths import model_name, without_folders
from streetdiff.engine.progress import warn
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.exports.changes import ExportResult
from streetdiff.exports.targets import folder_writer, kind_of
from streetdiff.panel.layers import as_geoparquet, read_layer
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.scores import DECLARED
from streetdiff.panel.tables import header_key, write_table
from streetdiff.publishing.analysis import AREAS, OWN_AREAS
from streetdiff.runs.folder import (
    MANIFEST,
    SCORES,
    STORE,
    SUMMARY,
    TABLES,
    provenance,
    read_manifest,
    read_summary,
    write_manifest,
    writer_of,
)
from streetdiff.runs.pairs import PairResults, recorded_pairs
from streetdiff.runs.study import REVIEWED_SCORES, with_change_points
from streetdiff.vlm.client import without_private
from streetdiff.wording import count, listed

REPLIES = "replies.jsonl"

_INTRODUCTION = "README.md"
_STOPPED = "It was cut short."
_HEADER = ("format_version", "kind", "streetdiff")
_MODELS = ("model", "features", "segmenter", "movers", "grounder")
"""The keys whose values may be folders."""

_AREAS = OWN_AREAS
_README = """\
# A streetdiff release

It holds no images. Each is named by its file, and by `image`: the digest of what the model saw.

| File | Holds |
|---|---|
{files}
"""
_REGENERATE = """
To regenerate the statistics, with no photograph or model, run this here and compare its tables
with those in `tables/`:

```sh
streetdiff analyze . --out ../regenerated
```
"""
_HOLDS = {
    MANIFEST: "The models, their revisions, the exact prompts and the options",
    REPLIES: "Every stored exchange with a VLM: prompt, image digests and raw reply",
    f"{TABLES}/{SCORES}": "A row for each visit and view: ids, date, position, label and scores",
    f"{TABLES}/{REVIEWED_SCORES}": "The same with a review's change points, for `analyze`",
    _AREAS: "The areas of the map, which `analyze` uses again",
    "pairs.csv": "Each pair's dates and role, the detector's verdict, and what a review made of it",
    "objects.csv": "Each changed object, after the review's corrections",
    SUMMARY: "The headline figures, as published. The other tables are in `tables/`",
}


_UNLISTED_TABLES = (
    "accounting", "acquisition", "area_tests", "areas", "by_interval", "cities", "contrast",
    "contrast_by_city", "drift", "drift_by_era", "effect", "event_study", "excluded",
    "group_estimates", "groups", "ladder", "noise", "overall", "power", "pre_trends", "recall",
    "timelines", "timing", "verdict_rates", "vlm_change",
)  # fmt: skip
"""The tables that the releases without a list of files could write."""


def write_release(root: Path, out: Path, *, overwrite: bool) -> ExportResult:
    scored, compared = (root / TABLES / SCORES).is_file(), recorded_pairs(root) is not None
    if not (scored or compared):
        raise InputError(f"{root} holds neither scores nor compared pairs to release.")
    manifest, tables = read_manifest(root) or {}, _own_tables(root)
    files = folder_writer(root, out, "release", overwrite=overwrite)
    files.check(out / name for name in (*_HOLDS, _INTRODUCTION, *tables))
    summary = {
        "replies": _write_replies(root, files),
        "scores": _write_scores(root, files) if scored else 0,
        "pairs": _write_pairs(root, files) if compared else 0,
    }
    for name in tables:
        files.write(out / name, (root / name).read_bytes())
    if _AREAS not in tables and manifest.get("options", {}).get("areas") and scored:
        _write_mapped_areas(root, files)
    kept = {k: v for k, v in manifest.items() if k not in _HEADER}
    write_manifest(
        files,
        kind_of("release"),
        _public(kept) | {"release_of": manifest["kind"], "run_by": manifest["streetdiff"]},
    )
    files.remove(*(out / name for name in _HOLDS if not files.wrote(out / name)))
    files.prune(out / TABLES)
    rows = (f"| `{name}` | {text} |" for name, text in _HOLDS.items() if files.wrote(out / name))
    files.write(out / _INTRODUCTION, _README.format(files="\n".join(rows)) + _REGENERATE * scored)
    headline = (
        f"Wrote {count(summary['scores'], 'row')} of scores, {count(summary['pairs'], 'pair')} and "
        f"{count(summary['replies'], 'reply', 'replies')} to {out}, with no images."
    )
    return ExportResult(
        headline=headline, summary=summary | {"path": out}, path=out / _INTRODUCTION
    )


def _own_tables(root: Path) -> list[str]:
    """The tables to copy: those that the run wrote, unless someone has edited them."""
    run, own, others = writer_of(root), list[str](), list[str]()
    for path in sorted([*(root / TABLES).glob("*.csv"), *root.glob(_AREAS)]):
        ours = run.owns(path) or (run.inherits(path) and path.stem in _UNLISTED_TABLES)
        (own if ours else others).append(f"{TABLES}/{path.name}")
    if others:
        warn(f"Left out, as streetdiff did not write them or they were edited: {listed(others)}.")
    return own


def _write_mapped_areas(root: Path, files: Writer) -> None:
    """Releases before 0.3.0 kept the user's areas only as their map."""
    if (root / AREAS).is_file():
        layer = read_layer(root / AREAS)
        files.write(
            files.root / _AREAS, as_geoparquet(layer.shapes.set_axis(layer.table.rows["area"]))
        )


def _write_replies(root: Path, files: Writer) -> int:
    out = files.root
    if not (path := root / STORE / "replies.sqlite").exists():
        return 0
    written = 0
    with (
        Store(path) as store,
        files.writing(out / REPLIES) as scratch,
        scratch.open("w", encoding="utf-8") as lines,
    ):
        for value in map(json.loads, store.values()):
            if isinstance(value, list):  # The store also remembers models' revisions.
                exchange = value[0] | {"model": model_name(value[0]["model"])}
                print(as_json(exchange), file=lines)
                written += 1
    return written


def _write_scores(root: Path, files: Writer) -> int:
    out = files.root
    scores = pd.read_parquet(root / TABLES / SCORES)
    write_table(
        files,
        out / TABLES / SCORES,
        _with_bare_names(scores[_used_columns(root, scores)], ["path"]),
    )
    reviewed = with_change_points(scores, PairResults(root)) if recorded_pairs(root) else None
    if reviewed is not None:
        write_table(
            files,
            out / TABLES / REVIEWED_SCORES,
            _with_bare_names(reviewed[_used_columns(root, reviewed)], ["path"]),
        )
    summary = _public(read_summary(root))
    if cause := summary.get("stopped"):  # It may name a server.
        notes = [note.replace(cause, _STOPPED) for note in summary["notes"]]
        summary |= {"stopped": _STOPPED, "notes": notes}
    files.write_json(out / SUMMARY, summary)
    return len(scores)


def _used_columns(root: Path, scores: pd.DataFrame) -> list[str]:
    """An analysis keeps every column of the user's table. A release has those that it read."""
    options = provenance(root).options
    named = [options.get("by"), options.get("cluster"), *(options.get("covariates") or ())]
    known = [*DECLARED, "path", "image", *options["dimensions"], *filter(None, named)]
    keys = set(map(header_key, known))
    return [name for name in scores if header_key(name) in keys]


def _write_pairs(root: Path, files: Writer) -> int:
    out = files.root
    pairs = PairResults(root).states().drop(columns="folder").astype({"change_point": "Int64"})
    # Where nothing was compared, the reason is an error message that names a file.
    pairs["reason"] = pairs["reason"].mask(pairs["common_view"].isna())
    write_table(files, out / "pairs.csv", _with_bare_names(pairs, list(SIDES)))
    columns = ["id", "view", "class", "direction", "label", "bbox", "confidence", "labels"]
    write_table(files, out / "objects.csv", pd.DataFrame(_objects(root), columns=columns))
    return len(pairs)


def _objects(root: Path) -> Iterator[tuple[Any, ...]]:
    for reviewed in PairResults(root).reviewed():
        for sight in reviewed.pair.sights if reviewed.status != "discarded" else ():
            for found in sight.detection.objects:
                what = int(found.mask_class), found.direction, found.label
                box, confidence = " ".join(map(str, found.bbox)), round(found.confidence, 3)
                yield reviewed.pair.id, sight.heading, *what, box, confidence, reviewed.labels


def _with_bare_names(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    paths = rows.filter(columns).astype("str")
    names = {name: paths[name].str.replace(r".*[/\\]", "", regex=True) for name in paths}
    return rows.assign(**names)


def _public(value: Any, key: str = "") -> Any:
    """Part of a manifest or a summary, with no folder's name and no request field."""
    match value:
        case dict() if key == "vlm":
            return without_private(value)
        case dict() if key != "prompts":
            return {name: _public(item, name) for name, item in value.items()}
        case list():
            return [_public(item, key) for item in value]
        case str():
            return model_name(value) if key in _MODELS else without_folders(value)
        case _:
            return value
