"""Labelled pairs, from a table or from a benchmark's own folders."""

import os
import random
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import pandas as pd

from streetdiff.detect.detection import Box, Labels, Side
from streetdiff.engine.progress import warn
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.learn import layouts
from streetdiff.learn.layouts import Encoding, read_mask
from streetdiff.learn.options import LabelSettings
from streetdiff.panel.formats import decoded
from streetdiff.panel.pairs import Pair, Photograph, read_pairs, unique_ids
from streetdiff.panel.tables import Column, Table, TableSource, read_table

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SIDES = {"before": "before", "after": "after"}
_LABELS = (Column("mask", "path"), Column("changed"))
_COLUMNS = (
    Column("id", required=True),
    *(Column(name) for name in ("split", "mask_side", "set", "place")),
)
_MASKS_SAMPLED = 24
_ASK_POLARITY = "Say which shows change: --mask-polarity white, or --mask-polarity black."

VALIDATION_SHARE = 0.15
FEWEST_PLACES_TO_CUT = 5

_Pixels = TypeVar("_Pixels", Labels, Floats)


@dataclass(frozen=True)
class Window:
    """The part of a pair that a protocol scores: a box, once the pair is resampled to `size`."""

    whole_id: str
    size: tuple[int, int]
    box: Box

    def cut(self, pixels: _Pixels) -> _Pixels:
        left, top, right, bottom = self.box
        return pixels[top:bottom, left:right]


@dataclass(frozen=True)
class Cropped:
    """A Picture."""

    source: Picture
    window: Window

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        return content_key(self.source.digest, self.window.size, self.window.box)

    def load(self) -> Rgb:
        return self.window.cut(resize(self.source.load(), self.window.size)).copy()


@dataclass(frozen=True)
class LabelledPair:
    pair: Pair
    masks: tuple[Path, ...]
    """Empty if nothing changed, or if `pair_only`."""
    set_name: str
    place: str
    """Pairs of one place stay on one side of a validation cut."""
    split: str | None = None
    mask_side: Side = "after"
    encoding: Encoding = "white"
    pair_only: bool = False
    """Something changed, and nobody outlined it."""
    dataset: int = 0
    """Which of the sources it came from."""
    window: Window | None = None
    verdict_only: bool = False
    """Its pixels enter no score, as it is not of the benchmark that a protocol governs."""

    @property
    def id(self) -> str:
        return self.pair.id

    @property
    def whole_id(self) -> str:
        """For a crop, the id of the pair that it was cut from."""
        return self.window.whole_id if self.window else self.id

    @property
    def changed(self) -> bool:
        """By its label or by having a mask, which may yet prove blank."""
        return self.pair_only or bool(self.masks)

    @property
    def caption(self) -> str | None:
        return self.pair.caption

    @property
    def labelled_picture(self) -> Picture:
        return (self.pair.before if self.mask_side == "before" else self.pair.after).picture

    @property
    def by_side(self) -> list["LabelledPair"]:
        """A pair for each mask. Of PSCD's two, the first is drawn on the other photograph."""
        if len(self.masks) < 2:
            return [self]
        first, second = self.masks
        other = replace(self, masks=(first,), mask_side=_other(self.mask_side))
        return [other, replace(self, masks=(second,))]

    @property
    def digest(self) -> str:
        """Of the photographs and their labels. May raise ItemError."""
        files = [self.pair.before.picture, self.pair.after.picture, *map(PhotoFile, self.masks)]
        # Only the labels of JPEG masks depend on how compression noise is removed.
        lossy = ["denoised" for path in self.masks if path.suffix.lower() in (".jpg", ".jpeg")]
        return content_key([file.digest for file in files], self.mask_side, self.encoding, *lossy)

    def truth(self, size: tuple[int, int]) -> Labels:
        """The labels, which must have this width and height. May raise ItemError."""
        labels = np.zeros(size[::-1], np.uint8)
        for path in self.masks:
            mask = read_mask(path, self.encoding)
            if self.window:
                mask = self.fitted(mask, whole=True)
            if size_of(mask) != size:
                found, wanted = ("×".join(map(str, sides)) for sides in (size_of(mask), size))
                raise ItemError(f"{path}: the mask is {found}, and must be {wanted} like its pair.")
            labels = np.maximum(labels, mask)
        return labels

    def scored_size(self, predicted: tuple[int, int] | None = None) -> tuple[int, int]:
        """The window's size, or else the labelled photograph's. May raise ItemError.

        The labels' own size serves if the prediction has it too, or if the photograph is absent.
        """
        if self.window:
            left, top, right, bottom = self.window.box
            return right - left, bottom - top
        try:
            size = read_metadata(Path(self.labelled_picture.name)).size
        except ItemError:
            if self.masks:
                return size_of(read_mask(self.masks[0], self.encoding))
            if predicted:
                return predicted
            raise
        if self.masks and predicted and predicted != size:
            labelled = size_of(read_mask(self.masks[0], self.encoding))
            return predicted if predicted == labelled else size
        return size

    def fitted(self, marks: _Pixels, *, whole: bool = False) -> _Pixels:
        """Classes or probabilities of any size, as they are scored. May raise ItemError.

        `whole` says that they cover the whole photograph, and not only its window.
        """
        window = self.window if whole else None
        size = window.size if window else self.scored_size(size_of(marks))
        method = cv2.INTER_LINEAR if marks.dtype.kind == "f" else cv2.INTER_NEAREST_EXACT
        sized = np.asarray(cv2.resize(marks, size, interpolation=method), marks.dtype)
        return window.cut(sized) if window else sized


def read_datasets(
    sources: Sequence[TableSource],
    settings: LabelSettings,
    unchanged: Sequence[TableSource] = (),
    *,
    pair_labels: bool = False,
    encoding: str | None = None,
) -> list[LabelledPair]:
    """The pairs of every source. Tables in `unchanged` need no `mask` column.

    With `pair_labels`, a column `changed` may stand in for masks.
    """
    pairs: list[LabelledPair] = []
    every = [*sources, *unchanged]
    for number, name in enumerate(unique_ids(map(_name, every))):
        source = every[number]
        if not isinstance(source, pd.DataFrame) and Path(source, "pairs.csv").is_file():
            source = Path(source, "pairs.csv")
        if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
            labelled = number < len(sources)
            found = _from_table(source, name, encoding, labelled=labelled, pair_labels=pair_labels)
        else:
            found = _from_folders(Path(source), name, settings)
        if settings.swap and number < len(sources):
            found = list(map(_swapped, found))
        pairs += (replace(one, dataset=number) for one in _with_polarity(found, settings))
    return _without(pairs, Path(settings.exclude), encoding) if settings.exclude else pairs


def in_split(
    pairs: Sequence[LabelledPair], split: str | None, encoding: str | None = None
) -> tuple[list[LabelledPair], str]:
    """The pairs of a split, and its name. By default that is `test` if there is one, or `all`.

    A split may also be a file that lists its ids.
    """
    present = {pair.split for pair in pairs if pair.split}
    split = split or ("test" if "test" in present else "all")
    if split == "all":
        return list(pairs), split
    if (name := _SPLITS.get(split.casefold())) is None and Path(split).is_file():
        if not (listed := _ids_in(Path(split), pairs, "--split", encoding)):
            raise InputError(f"--split {split} lists no ids.")
        return [pair for pair in pairs if pair.id in listed], "listed"
    if name not in present:
        choices = ", ".join([*sorted(present), "all"])
        raise InputError(
            f"--split {split}: no pair is in that split. Choose from: {choices}, or a file of ids."
        )
    return [pair for pair in pairs if pair.split == name], str(name)


def in_split_if_any(pairs: Sequence[LabelledPair], split: str | None) -> list[LabelledPair]:
    """For a set that joins another, which need not have splits, nor know the other's own."""
    known = split == "all" or (split or "").casefold() in _SPLITS
    return in_split(pairs, split if known and any(pair.split for pair in pairs) else None)[0]


def with_validation(pairs: Sequence[LabelledPair], seed: int) -> list[LabelledPair]:
    """Every pair in a split. A set without `val` rows gives up a share of its training places."""
    held: set[tuple[str, str]] = set()
    for name in {pair.set_name for pair in pairs}:
        own = [pair for pair in pairs if pair.set_name == name]
        training = sorted((p for p in own if p.split in ("train", None)), key=lambda pair: pair.id)
        places = list(dict.fromkeys(pair.place for pair in training))
        if len(places) >= FEWEST_PLACES_TO_CUT and all(pair.split != "val" for pair in own):
            chosen = random.Random(seed).sample(places, round(VALIDATION_SHARE * len(places)))
            held |= {(name, place) for place in chosen}
    return [
        replace(pair, split="val" if (pair.set_name, pair.place) in held else "train")
        if pair.split in ("train", None)
        else pair
        for pair in pairs
    ]


def held_out(pairs: Sequence[LabelledPair]) -> tuple[list[LabelledPair], str]:
    """Each set's test pairs or, if it has none, its validation pairs; and a name for them."""
    tested = {pair.set_name for pair in pairs if pair.split == "test"}
    chosen = [
        pair for pair in pairs if pair.split == ("test" if pair.set_name in tested else "val")
    ]
    return chosen, " and ".join(sorted({str(pair.split) for pair in chosen}))


def spread(pairs: Sequence[LabelledPair], limit: int | None) -> list[LabelledPair]:
    """At most `limit` pairs of each set, at even steps through it."""
    if limit is None:
        return list(pairs)
    if limit < 1:
        raise InputError(f"--limit must be 1 or more, not {limit}.")
    chosen = []
    for name in dict.fromkeys(pair.set_name for pair in pairs):
        own = [pair for pair in pairs if pair.set_name == name]
        size = min(limit, len(own))
        chosen += [own[step * len(own) // size] for step in range(size)]
    return chosen


def _name(source: TableSource) -> str:
    if isinstance(source, pd.DataFrame):
        return "table"
    path = Path(source).resolve()
    return path.parent.name if path.stem in ("pairs", "dataset") else path.stem


def _from_table(
    source: TableSource, name: str, encoding: str | None, *, labelled: bool, pair_labels: bool
) -> list[LabelledPair]:
    table = read_table(source, [*_COLUMNS, *(_LABELS if labelled else ())], encoding=encoding)
    pairs = read_pairs(source, encoding=encoding)
    table.rows["pair_only"] = _pair_only(table, allowed=pair_labels) if labelled else False
    table.rows["split"] = _choice(table, "split", _SPLITS)
    table.rows["mask_side"] = _choice(table, "mask_side", _SIDES)
    rows = table.rows.astype(object).where(table.rows.notna(), None).to_dict("records")
    return [
        LabelledPair(
            pair,
            (Path(row["mask"]),) if labelled and row.get("mask") else (),
            row.get("set") or name,
            row.get("place") or pair.before.picture.name,
            row["split"],
            row["mask_side"] or "after",
            pair_only=row["pair_only"],
        )
        for pair, row in zip(pairs, rows, strict=True)
        if row["pair_only"] is not None
    ]


def _pair_only(table: Table, *, allowed: bool) -> pd.Series:
    """Whether each row is changed and has no mask. Missing where the row has no label at all."""
    rows = table.rows
    if "mask" not in rows and not (allowed and "changed" in rows):
        other = ", nor changed (1 or 0)" if allowed else ""
        raise InputError(
            f"{table.name} has no column mask{other}. "
            f"Its columns are: {', '.join(rows.columns)[:300]}. Rename one, or add it."
        )
    cells = rows.reindex(columns=["mask", "changed"]).astype(object)
    # A mask, where there is one, decides.
    maskless = replace(
        table, rows=cells.assign(changed=cells["changed"].where(cells["mask"].isna()))
    )
    changed = maskless.read(Column("changed", "flag"))
    if changed.any() and not allowed:
        problem = "the pair is changed and has no mask. Give it one, or remove the row."
        raise table.error(changed.fillna(False).idxmax(), "mask", problem)
    if "mask" in rows:
        return changed.fillna(False)
    if changed.isna().all():
        raise InputError(f"{table.name}: no pair has a label. Write 1 or 0 under changed.")
    if unlabelled := rows["id"][changed.isna()].tolist():
        warn(f"Left out of {table.name}, as changed is blank: {_some(unlabelled)}.")
    return changed


def _choice(table: Table, column: str, meanings: dict[str, str]) -> pd.Series | None:
    if column not in table.rows:
        return None
    cells = table.rows[column]
    chosen = cells.str.casefold().map(meanings)
    if (unknown := cells.notna() & chosen.isna()).any():
        row, choices = unknown.idxmax(), ", ".join(dict.fromkeys(meanings.values()))
        raise table.error(row, column, f'"{cells[row]}" is not one of {choices}.')
    return chosen


def _from_folders(root: Path, name: str, settings: LabelSettings) -> list[LabelledPair]:
    entries = list(layouts.entries(root))
    repeats = Counter(entry.stem for entry in entries)
    pairs, partial = [], []
    for entry in entries:
        masks = tuple(filter(None, entry.masks))
        if not (entry.before and entry.after and len(masks) == len(entry.masks)):
            partial.append(entry.stem)
            continue
        if entry.encoding is None and settings.encoding is None:
            raise InputError(
                f"{masks[0].parent}: this looks like a copy of PCD, and its copies have masks of "
                f"both polarities. {_ASK_POLARITY}"
            )
        route = entry.folder.parts[len(root.parts) :]
        pair_id = entry.stem if repeats[entry.stem] == 1 else "_".join([*route, entry.stem])
        before, after = (Photograph(PhotoFile(path)) for path in (entry.before, entry.after))
        pairs.append(
            LabelledPair(
                Pair(pair_id, before, after),
                masks,
                name,
                entry.sequence or pair_id,
                _split_named([*route, entry.stem]),
                mask_side=entry.mask_side,
                encoding=entry.encoding or "white",
            )
        )
    if not pairs:
        raise InputError(
            f"{root} holds no labelled pair in a known layout, such as t0/, t1/ and mask/, or A/, "
            "B/ and label/, with the same file names in each. Give a table of id,before,after,mask."
        )
    if partial:
        warn(f"Left out of {root}, lacking a photograph or a mask: {_some(partial)}.")
    return pairs


def _split_named(parts: Iterable[str]) -> str | None:
    words = (word for part in parts for word in re.findall(r"[a-z]+", part.casefold()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), None)


def _with_polarity(pairs: list[LabelledPair], settings: LabelSettings) -> list[LabelledPair]:
    if settings.encoding:
        return [replace(pair, encoding=settings.encoding) for pair in pairs]
    sample = spread([p for p in pairs if p.masks and p.encoding == "white"], _MASKS_SAMPLED)
    inverted = []
    for pair in sample:
        with suppress(ItemError):  # It is reported when its turn comes.
            white = read_mask(pair.masks[0]) == 1
            rim = np.concatenate([white[0], white[-1], white[:, 0], white[:, -1]])
            inverted.append(white.mean() > 0.5 and rim.mean() > 0.5)
    if len(inverted) > 1 and np.mean(inverted) >= 0.75:
        raise InputError(
            f"{sample[0].masks[0].parent}: the masks are mostly white, so it may be black that "
            f"marks change. {_ASK_POLARITY}"
        )
    return pairs


def _swapped(one: LabelledPair) -> LabelledPair:
    pair = replace(one.pair, before=one.pair.after, after=one.pair.before)
    return replace(one, pair=pair, mask_side=_other(one.mask_side))


def _other(side: Side) -> Side:
    return "after" if side == "before" else "before"


def _without(pairs: list[LabelledPair], path: Path, encoding: str | None) -> list[LabelledPair]:
    listed = _ids_in(path, pairs, "--exclude", encoding)
    if kept := [pair for pair in pairs if pair.id not in listed]:
        return kept
    raise InputError(f"{path} excludes every pair.")


def _ids_in(path: Path, pairs: Sequence[LabelledPair], flag: str, encoding: str | None) -> set[str]:
    """One to a line, with or without a file's suffix."""
    try:
        text = decoded(path.read_bytes(), encoding)
    except OSError as error:
        raise InputError(f"{flag} {path} cannot be read: {error.strerror}.") from None
    ids = {pair.id for pair in pairs}
    cells = (re.split(r"[,;\t]", line)[0].strip(' "\u00a0') for line in text.splitlines())
    names = [cell for cell in cells if cell.casefold() not in ("", "id") and cell[0] != "#"]
    listed = {name if name in ids else os.path.splitext(name)[0] for name in names}  # noqa: PTH122
    if unknown := sorted(listed - ids):
        raise InputError(f"{path} lists ids that no pair has: {_some(unknown)}. Correct them.")
    return listed


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
