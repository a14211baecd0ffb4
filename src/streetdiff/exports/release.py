"""A release: what others need to repeat an analysis, with no image and no local path."""

import json
import platform
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.files import as_json
from streetdiff.engine.paths import model_name, without_folders
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.exports.changes import ExportResult
from streetdiff.exports.targets import folder_writer, kind_of
from streetdiff.panel.layers import as_geoparquet
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import write_table
from streetdiff.publishing import analysis as analysis_files
from streetdiff.publishing import rates as rates_files
from streetdiff.publishing.study import methods_of
from streetdiff.publishing.typeset import METHODS, as_markdown
from streetdiff.runs.analysis import AnalysisRecord
from streetdiff.runs.folder import (
    MANIFEST,
    STORE,
    SUMMARY,
    TABLES,
    earlier_record,
    read_manifest,
    write_manifest,
)
from streetdiff.runs.pairs import PairResults, PairsRecord
from streetdiff.runs.rates import RatesRecord
from streetdiff.runs.release import (
    OWN_AREAS,
    RELEASED_SCORES,
    TREATED,
    VERDICTS,
    AnalysisEntry,
    RatesEntry,
    Rerun,
    scores_to_release,
)
from streetdiff.runs.sample import Sample
from streetdiff.runs.study import REVIEWED_SCORES, StudyRecord, with_change_points
from streetdiff.runs.timelines import follow_study
from streetdiff.vlm.client import without_private
from streetdiff.wording import count

REPLIES = "replies.jsonl"

_INTRODUCTION = "README.md"
_HEADER = ("format_version", "kind", "streetdiff")
_MODELS = ("model", "features", "segmenter", "movers", "grounder")
"""The keys whose values may be folders."""
_LIBRARIES = (
    "geopandas",
    "h3",
    "numpy",
    "pandas",
    "pyarrow",
    "pyproj",
    "scikit-learn",
    "scipy",
    "shapely",
    "streetdiff",
)
"""Those on which the tables depend."""

_README = """\
# A streetdiff release

It holds no images. Each is named by its file, and by `image`: the digest of what the model saw.

| File | Holds |
|---|---|
{files}

To work out every CSV file in `tables/` again, with no photograph or model, run this here:

```sh
{commands}
```

The files come out the same, byte for byte, with Python {python} and these versions. Another kind of
processor may alter the last digits.

```text
pip install {libraries}
```
"""
_HOLDS = {
    METHODS: "The methods paragraph",
    MANIFEST: "The models, their revisions, the exact prompts, the options and library versions",
    REPLIES: "Every stored exchange with a VLM: prompt, image digests and raw reply",
    RELEASED_SCORES: "A row for each visit and view: ids, date, position, label and scores",
    f"{TABLES}/{REVIEWED_SCORES}": "The same with a review's change points, for `analyze`",
    VERDICTS: "A row for each pair: its verdict, its review and its chance of being drawn",
    OWN_AREAS: "The areas of the map, as GeoParquet",
    TREATED: "The features of the intervention and their dates, as GeoParquet",
    "pairs.csv": "Each pair's dates and role, the detector's verdict, and what a review made of it",
    "objects.csv": "Each changed object, after the review's corrections",
    "timelines.csv": "Whether each change lasted",
    "verdict_rates.csv": "How often the pairs of each role were called changed",
    "vlm_change.csv": "The VLM's own verdict on each pair",
    SUMMARY: "The headline figures, as published. The other tables are in `tables/`",
}

_Contents = dict[str, pd.DataFrame | bytes | str | None]
"""Files by their paths in the release. None marks one that it does not have."""


@dataclass(frozen=True)
class _Run:
    """What can be released of any kind of record."""

    analysis: AnalysisRecord | None = None
    rates: RatesRecord | None = None
    pairs: PairsRecord | None = None
    opinions: pd.DataFrame | None = None
    verdict_rates: pd.DataFrame | None = None


def write_release(root: Path, out: Path, *, overwrite: bool) -> ExportResult:
    kind = (read_manifest(root) or {})["kind"]
    run = earlier_record(root, kind, _Run) or _Run()
    manifest = read_manifest(root) or {}
    results = PairResults(root, run.pairs) if run.pairs and len(run.pairs.rows) else None
    analysis, rates = run.analysis, Sample(results).record() if results else run.rates
    if not (analysis or rates):
        raise InputError(f"{root} holds neither scores nor compared pairs to release.")
    study = earlier_record(root, kind, StudyRecord) if kind in ("study", "demo") else None
    contents: _Contents = {
        METHODS: as_markdown(methods_of(study, manifest, rates, analysis)) + "\n",
        "verdict_rates.csv": run.verdict_rates,
        "vlm_change.csv": run.opinions,
    }
    contents |= _of_pairs(results, of_study=study is not None) if results else {}
    contents |= _of_rates(rates) if rates else {}
    contents |= _of_analysis(analysis, results) if analysis else {}

    files = folder_writer(root, out, "release", overwrite=overwrite)
    files.check(out / name for name in (*_HOLDS, _INTRODUCTION, *contents))
    replies = _write_replies(root, files)
    for name, content in contents.items():
        if isinstance(content, pd.DataFrame):
            write_table(files, out / name, content)
        elif content is not None:
            files.write(out / name, content)
    figures = analysis_files.summary_of(analysis) if analysis else {}
    figures |= {"rates": rates_files.summary_of(rates)} if rates else {}
    files.write_json(out / SUMMARY, _public(figures))
    rerun = Rerun(
        AnalysisEntry.of(analysis) if analysis else None, RatesEntry.of(rates) if rates else None
    )
    _describe(files, manifest, rerun)

    summary = {
        "replies": replies,
        "scores": len(analysis.rows) if analysis else 0,
        "pairs": len(rates.pairs) if rates else 0,
    }
    headline = (
        f"Wrote {count(summary['scores'], 'row')} of scores, {count(summary['pairs'], 'pair')} and "
        f"{count(summary['replies'], 'reply', 'replies')} to {out}, with no images."
    )
    return ExportResult(
        headline=headline, summary=summary | {"path": out}, path=out / _INTRODUCTION
    )


def _describe(files: Writer, manifest: Mapping[str, Any], rerun: Rerun) -> None:
    """Write the manifest and the README, and remove what only an earlier release had."""
    out, libraries = files.root, {name: version(name) for name in _LIBRARIES}
    details = _public({name: value for name, value in manifest.items() if name not in _HEADER})
    details |= {"release_of": manifest["kind"], "run_by": manifest["streetdiff"], "rerun": rerun}
    details |= {"python": platform.python_version(), "libraries": libraries}
    write_manifest(files, kind_of("release"), details)
    files.remove(*(out / name for name in _HOLDS if not files.wrote(out / name)))
    files.prune(out / TABLES)
    commands = ["streetdiff analyze . --out ../regenerated"] if rerun.analysis else []
    commands += ["streetdiff rates . --out ../regenerated/rates"] if rerun.rates else []
    rows = (f"| `{name}` | {text} |" for name, text in _HOLDS.items() if files.wrote(out / name))
    text = _README.format(
        files="\n".join(rows),
        commands="\n".join(commands),
        python=details["python"],
        libraries=" ".join(f"{name}=={number}" for name, number in libraries.items()),
    )
    files.write(out / _INTRODUCTION, text)


def _of_analysis(record: AnalysisRecord, results: PairResults | None) -> _Contents:
    scores = _with_bare_names(scores_to_release(record), ["path"])
    tables = analysis_files.tables_of(record)
    return {
        **{f"{TABLES}/{name}.csv": rows for name, rows in tables.items()},
        RELEASED_SCORES: scores,
        f"{TABLES}/{REVIEWED_SCORES}": with_change_points(scores, results.states())
        if results
        else None,
        OWN_AREAS: None if record.areas is None else as_geoparquet(record.areas),
        TREATED: None if record.treated is None else as_geoparquet(record.treated),
    }


def _of_rates(record: RatesRecord) -> _Contents:
    return {
        **{f"{TABLES}/{name}.csv": rows for name, rows in rates_files.tables_of(record).items()},
        VERDICTS: record.pairs,
        OWN_AREAS: None if record.areas is None else as_geoparquet(record.areas),
    }


def _of_pairs(results: PairResults, *, of_study: bool) -> _Contents:
    pairs = results.states().drop(columns="folder").astype({"change_point": "Int64"})
    # Where nothing was compared, the reason is an error message that names a file.
    pairs["reason"] = pairs["reason"].mask(pairs["common_view"].isna())
    columns = ["id", "view", "class", "direction", "label", "bbox", "confidence", "labels"]
    followed = follow_study(results) if of_study else None
    return {
        "pairs.csv": _with_bare_names(pairs, list(SIDES)),
        "objects.csv": pd.DataFrame(_objects(results), columns=columns),
        "timelines.csv": followed.table if followed else None,
    }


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


def _objects(results: PairResults) -> Iterator[tuple[Any, ...]]:
    for reviewed in results.reviewed():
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
