"""A release: ids, dates, prompts, replies and scores, but no image and no local path."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.files import as_json, whole_file, write_bytes, write_json, write_text
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.exports.changes import ExportResult, export_folder, remove_others
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import write_csv, write_parquet
from streetdiff.runs.folder import (
    MANIFEST,
    SCORES,
    STORE,
    SUMMARY,
    TABLES,
    read_manifest,
    read_summary,
)
from streetdiff.runs.index import INDEX
from streetdiff.runs.reviewed import REVIEWED_SCORES, reviewed_pairs, reviewed_scores, states
from streetdiff.wording import count

REPLIES = "replies.jsonl"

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
    "pairs.csv": "Each pair's dates and role, the detector's verdict, and what a review made of it",
    "objects.csv": "Each changed object, after the review's corrections",
    SUMMARY: "The headline figures, as published. The other tables are in `tables/`",
}


def write_release(root: Path, out: Path) -> ExportResult:
    scored, compared = (root / TABLES / SCORES).is_file(), (root / INDEX).is_file()
    if not (scored or compared):
        raise InputError(f"{root} holds neither scores nor compared pairs to release.")
    manifest = read_manifest(root) or {}
    with export_folder(out, "release", root) as folder:
        earlier = [out / name for name in _HOLDS] + list((out / TABLES).glob("*"))
        remove_others(filter(Path.is_file, earlier), ())
        summary = {
            "replies": _write_replies(root, out),
            "scores": _write_scores(root, out) if scored else 0,
            "pairs": _write_pairs(root, out) if compared else 0,
        }
        for table in (root / TABLES).glob("*.csv"):
            write_bytes(out / TABLES / table.name, table.read_bytes())
        kept = {k: v for k, v in manifest.items() if k not in ("format_version", "kind")}
        folder.describe(**_without_paths(kept), release_of=manifest["kind"])
        files = (f"| `{name}` | {text} |" for name, text in _HOLDS.items() if (out / name).exists())
        readme = _README.format(files="\n".join(files)) + _REGENERATE * scored
        write_text(out / "README.md", readme)
    headline = (
        f"Wrote {count(summary['scores'], 'row')} of scores, {count(summary['pairs'], 'pair')} and "
        f"{count(summary['replies'], 'reply', 'replies')} to {out}, with no images."
    )
    return ExportResult(headline=headline, summary=summary | {"path": out}, path=out / "README.md")


def _write_replies(root: Path, out: Path) -> int:
    if not (path := root / STORE / "replies.sqlite").exists():
        return 0
    written = 0
    with (
        Store(path) as store,
        whole_file(out / REPLIES) as scratch,
        scratch.open("w", encoding="utf-8") as lines,
    ):
        for value in map(json.loads, store.values()):
            if isinstance(value, list):  # The store also remembers models' revisions.
                exchange = value[0] | {"model": _without_paths(value[0]["model"])}
                print(as_json(exchange), file=lines)
                written += 1
    return written


def _write_scores(root: Path, out: Path) -> int:
    scores = pd.read_parquet(root / TABLES / SCORES)
    write_parquet(out / TABLES / SCORES, _with_bare_names(scores, ["path"]))
    if (reviewed := reviewed_scores(root)) is not None:
        write_parquet(out / TABLES / REVIEWED_SCORES, _with_bare_names(reviewed, ["path"]))
    write_json(out / SUMMARY, _without_paths(read_summary(root)))
    return len(scores)


def _write_pairs(root: Path, out: Path) -> int:
    pairs = states(root).drop(columns="folder").astype({"change_point": "Int64"})
    # Where nothing was compared, the reason is an error message that names a file.
    pairs["reason"] = pairs["reason"].mask(pairs["common_view"].isna())
    write_csv(out / "pairs.csv", _with_bare_names(pairs, list(SIDES)))
    columns = ["id", "view", "class", "direction", "label", "bbox", "confidence", "labels"]
    write_csv(out / "objects.csv", pd.DataFrame(_objects(root), columns=columns))
    return len(pairs)


def _objects(root: Path) -> Iterator[tuple[Any, ...]]:
    for reviewed in reviewed_pairs(root):
        for sight in reviewed.pair.sights if reviewed.status != "discarded" else ():
            for found in sight.detection.objects:
                what = int(found.mask_class), found.direction, found.label
                box, confidence = " ".join(map(str, found.bbox)), round(found.confidence, 3)
                yield reviewed.pair.id, sight.heading, *what, box, confidence, reviewed.labels


def _with_bare_names(rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """With paths cut down to what tells them apart."""
    paths = rows.filter(columns).astype("str")
    folders = {tuple(Path(path).parts[:-1]) for path in paths.stack().dropna()}
    shared = len([*takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))])

    def bare(path: str) -> str:
        return "/".join(part for part in Path(path).parts[shared:] if part != "..")

    return rows.assign(**{name: paths[name].map(bare, na_action="ignore") for name in paths})


def _without_paths(value: Any) -> Any:
    """A model that was given as a folder keeps only that folder's name."""
    match value:
        case dict():
            return {key: _without_paths(item) for key, item in value.items()}
        case list():
            return list(map(_without_paths, value))
        case str() if Path(value.removeprefix("local:")).is_absolute():
            return Path(value).name
        case _:
            return value
