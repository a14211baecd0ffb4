"""The detections that a reviewer saw, which outlast any rerun or upgrade.

They are copied into the review's own file with each decision, and any that is missing there before
a run touches the pairs' folders. A pair keeps its copy until its photographs change, or until the
user asks for it to be detected again.
"""

from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from streetdiff.detect.pipeline import detect_key
from streetdiff.detect.rectify import FramedPair
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.pairs import SIDES, Pair, Photograph
from streetdiff.runs.decisions import Decisions, basis_of
from streetdiff.runs.folder import OutputFolder, read_manifest
from streetdiff.runs.index import INDEX, read_index
from streetdiff.runs.pair_files import Record, digests_of, read_record

_FIRST_FINGERPRINT = (
    "model", "geometric", "geometric_overlap", "features", "segmenter", "movers", "method", "head",
    "revisions",
)  # fmt: skip
"""The entries of a manifest's detector that release 0.1.0 hashed into its keys, in their order."""


def keep_seen(folder: OutputFolder, pairs: Iterable[Pair] = ()) -> None:
    """Copy each reviewed pair's record, once a run. `pairs` say where their photographs are now."""
    if folder.has_kept_seen:
        return
    folder.has_kept_seen = True
    root, decisions = folder.path, Decisions(folder.path)
    decided = decisions.by_pair()
    if not (decided and (root / INDEX).is_file()):
        return
    index, now = read_index(root), {pair.id: pair for pair in pairs if pair.id in decided}
    for row in index[index["id"].isin(decided)].to_dict("records"):
        name, record = row["id"], read_record(root / row["folder"])
        if not record or basis_of(record.comparison) not in {one.basis for one in decided[name]}:
            continue
        kept = decisions.seen(name)
        if (
            kept
            and kept.comparison == record.comparison
            and record.photographs in (None, kept.photographs)
        ):
            continue
        if record.photographs is None:
            before, after = (Photograph(PhotoFile(root / row[side])) for side in SIDES)
            listed = Pair(name, before, after)
            record = replace(
                record, photographs=_first_digests(record, now.get(name, listed), folder)
            )
        if record.photographs:
            decisions.keep_seen(name, record)


def seen_records(
    root: Path, pairs: Iterable[Pair], redetect: bool | Collection[str]
) -> dict[str, Record]:
    """For each reviewed pair whose photographs are as they were, what its reviewer saw.

    The copies of the pairs to `redetect` are dropped. Their decisions stay in the log.
    """
    by_id, decisions, records = {pair.id: pair for pair in pairs}, Decisions(root), {}
    again = _chosen(redetect, by_id)
    for name, entries in decisions.by_pair().items():
        if name in again:
            decisions.forget_seen(name)
        record = decisions.seen(name) if name in by_id else None
        if record and basis_of(record.comparison) in {entry.basis for entry in entries}:
            with suppress(ItemError):
                if record.photographs == digests_of(by_id[name]):
                    records[name] = record
    return records


def _chosen(redetect: bool | Collection[str], pairs: Mapping[str, Pair]) -> Collection[str]:
    if isinstance(redetect, bool):
        return pairs.keys() if redetect else ()
    names = {redetect} if isinstance(redetect, str) else set(redetect)
    if unknown := names - pairs.keys() - {"all"}:
        raise InputError(
            f"--redetect {min(unknown)}: no pair has that id. See changes.csv, or give all."
        )
    return pairs.keys() if "all" in names - pairs.keys() else names


def _first_digests(record: Record, pair: Pair, folder: OutputFolder) -> tuple[str, str] | None:
    """The photographs of a record of release 0.1.0, whose store has a key made from them.

    They are `pair`'s if that key is there, or if the store is not whole and cannot tell.
    """
    detector = (read_manifest(folder.path) or {}).get("detector") or {}
    fingerprint = {name: detector.get(name) for name in _FIRST_FINGERPRINT}
    try:
        digests, store = digests_of(pair), folder.results
    except ItemError:
        return None
    keys = (
        detect_key(fingerprint, FramedPair(pair, record.comparison.framing)),
        content_key("framing", *zip(digests, (pair.before.stated, pair.after.stated), strict=True)),
    )
    return digests if any(map(store.get, keys)) or not folder.has_all_results else ("", "")
