"""What a rerun would drop from its folder, which it may do only with `overwrite`.

Other settings for the same photographs drop nothing, since the store keeps both results.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd

from streetdiff.engine.paths import route
from streetdiff.engine.progress import warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.pairs import SIDES, Pair
from streetdiff.runs import pair_files
from streetdiff.runs.decisions import Decisions
from streetdiff.runs.folder import (
    BLANKED,
    PAIRS,
    SCORES,
    SUMMARY,
    TABLES,
    read_manifest,
    read_summary,
    writer_of,
)
from streetdiff.runs.index import INDEX
from streetdiff.runs.reviewed import REVIEWED
from streetdiff.wording import count, listed

_PARTS = {
    "masks": "masks",
    "scores": "scores",
    "shares": "--shares",
    "ask_change": "--ask-change",
    "noise_floor": "--noise-floor",
    "treated": "--treated",
    "by": "--by",
    "areas": "--areas",
}
"""The options of a study's manifest that add results, as a message calls them."""


def check_pairs(files: Writer, pairs: Sequence[Pair], folders: Mapping[str, Path]) -> None:
    """Refuse to drop a compared pair, or to give its folder to other photographs."""
    _check_new_folders(files, folders)
    _permit_loss(files, _lost_pairs(files.root, pairs, folders), "pair")


def check_study(
    files: Writer,
    options: Mapping[str, object],
    frames: pd.DataFrame,
    pairs: Sequence[Pair],
    folders: Mapping[str, Path],
) -> None:
    """Refuse to drop a part of a study, a pair or a scored visit.

    A visit that is added between two others replaces their pair, and that is no loss.
    """
    root = files.root
    earlier = (read_manifest(root) or {}).get("options", {})
    if parts := [text for name, text in _PARTS.items() if earlier.get(name) and not options[name]]:
        files.permit(
            f"{root} holds a study with {listed(parts)}, which this run would drop. With the "
            "earlier options, a rerun repeats no work."
        )
    _check_new_folders(files, folders)
    if (root / REVIEWED).is_dir():
        writer_of(root / REVIEWED, overwrite=files.overwrite).check_edits()
    given = {route(path, root) for path in frames["path"].dropna()}
    lost, index = _lost_pairs(root, pairs, folders), _compared(root)
    grew = set(index["before"]) | set(index["after"]) <= given and len(pairs) >= len(index)
    if not grew:
        _permit_loss(files, lost, "pair")
    elif reviewed := [name for name in Decisions(root).by_pair() if name in lost]:
        warn(
            f"New visits take the place of {count(len(reviewed), 'reviewed pair')} "
            f"({listed(reviewed, limit=4)}). The decisions are kept, but apply to no new pair."
        )
    _permit_loss(files, _lost_visits(root, frames, given), "scored photograph")


def stop_before_loss(files: Writer, cause: str) -> None:
    """For a run that was cut short with less than its folder holds, as under a mistyped key."""
    if not files.overwrite:
        raise RunStoppedError(
            f"{cause} The earlier report and tables in {files.root} are kept. To replace them with "
            "those of an unfinished run, pass --overwrite."
        )


def scored_before(root: Path) -> int:
    """The number of views that the folder has a VLM's scores for."""
    if not ((root / TABLES / SCORES).is_file() and (root / SUMMARY).is_file()):
        return 0
    names = [
        name for name in read_summary(root).get("dimensions", ()) if not name.endswith("_share")
    ]
    return len(pd.read_parquet(root / TABLES / SCORES, columns=names).dropna(how="all"))


def masks_stand(root: Path, pairs: Sequence[Pair]) -> bool:
    """Whether the folder has compared pairs, and each is among `pairs` with its photographs."""
    if not (root / INDEX).is_file():
        return False
    by_id = {pair.id: pair for pair in pairs}
    for row in pd.read_parquet(root / INDEX).to_dict("records"):
        if (pair := by_id.get(row["id"])) is None:
            return False
        paths = [route(path, root) for path in pair_files.photograph_paths(root, pair)]
        record = pair_files.read_record(root / row["folder"])
        digests = record and record.photographs
        with suppress(ItemError):
            if paths != [row[side] for side in SIDES] or (
                digests and digests != pair_files.digests_of(pair)
            ):
                return False
    return True


def _permit_loss(files: Writer, names: Sequence[str], noun: str) -> None:
    if names:
        files.permit(
            f"{files.root} holds the results of {count(len(names), noun)} that this run would "
            f"drop ({listed(names, limit=4)})."
        )


def _check_new_folders(files: Writer, folders: Mapping[str, Path]) -> None:
    new = (folder for folder in folders.values() if not (folder / pair_files.RECORD).exists())
    files.check(folder / name for folder in new for name in pair_files.NAMES - {pair_files.VIEWS})


def _compared(root: Path) -> pd.DataFrame:
    """The rows of the index that have a result."""
    if not (root / INDEX).is_file():
        return pd.DataFrame(columns=["id", "folder", *SIDES])
    return pd.read_parquet(root / INDEX).dropna(subset="common_view")


def _lost_pairs(root: Path, pairs: Sequence[Pair], folders: Mapping[str, Path]) -> list[str]:
    """By their folders, since a run that was killed has written no index."""
    index = _compared(root)
    ids = {root / folder: name for name, folder in zip(index["id"], index["folder"], strict=True)}
    places = (".", "*", f"{PAIRS}/*")
    finished = {file.parent for at in places for file in root.glob(f"{at}/{pair_files.RECORD}")}
    dropped = sorted(ids.get(folder, folder.name) for folder in finished - set(folders.values()))
    paths = {root / row["folder"]: [row[side] for side in SIDES] for _, row in index.iterrows()}
    exchanged = (
        ids[folder]
        for pair in pairs
        if (folder := folders.get(pair.id)) is not None
        and folder in paths
        and any(_other_photographs(pair, paths[folder], folder, root))
    )
    return [*dropped, *exchanged]


def _other_photographs(pair: Pair, paths: list[str], folder: Path, root: Path) -> Iterator[bool]:
    """For each side, whether it is another file than before, and not the same one moved."""
    for number, picture in enumerate((pair.before.picture, pair.after.picture)):
        then = paths[number]
        if then.startswith(f"{BLANKED}/") or (
            isinstance(picture, PhotoFile) and route(picture.path, root) == then
        ):
            continue
        record = pair_files.read_record(folder)
        known = record and record.photographs and record.photographs[number]
        with suppress(ItemError):  # Release 0.1.0 recorded no digests, so the old file must say.
            known = known or PhotoFile(root / then).digest
        try:
            yield bool(known) and known != picture.digest
        except ItemError:
            yield True


def _lost_visits(root: Path, frames: pd.DataFrame, given: Collection[str]) -> list[str]:
    """The scored photographs that the input has neither by path nor by standpoint and date."""
    if not (root / TABLES / SCORES).is_file():
        return []
    scored = pd.read_parquet(root / TABLES / SCORES).reindex(
        columns=["standpoint", "date", "path", "image"]
    )
    present = frames.dropna(subset="path")
    visits = set(zip(present["standpoint"], present["date"], strict=True))
    names = {
        path: Path(path).name
        for standpoint, date, path, _ in scored.dropna().itertuples(index=False)
        if path not in given and (standpoint, date) not in visits
    }
    return list(names.values())
