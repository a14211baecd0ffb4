"""Labelled pairs, from a table or from a benchmark's own folders, and their splits."""

import os
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from streetdiff.detect.detection import SIDES, Side
from streetdiff.detect.rectify import other
from streetdiff.engine.progress import warn
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import PhotoFile, image_files
from streetdiff.learn.labels import Boxes, Encoding, LabelledPair, LabelSettings, read_mask
from streetdiff.panel.formats import decoded
from streetdiff.panel.pairs import Pair, Photograph, read_pairs, unique_ids
from streetdiff.panel.tables import Column, Table, TableSource, read_table
from streetdiff.wording import listed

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
_EDGES = {"left": "xmin", "top": "ymin", "right": "xmax", "bottom": "ymax"}
"""Each with its name in Pascal VOC."""
_BOX_COLUMNS = (
    Column("id", "id", required=True, filled=True),
    *(Column(name, aliases=(voc,), required=True) for name, voc in _EDGES.items()),
    Column("side"),
    Column("sure", "flag"),
)
_MASKS_SAMPLED = 24
_ASK_POLARITY = "Say which shows change: --mask-polarity white, or --mask-polarity black."

VALIDATION_SHARE = 0.15
FEWEST_PLACES_TO_CUT = 5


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
            labelled, boxes = number < len(sources), settings.boxes if number == 0 else None
            found = _from_table(
                source, name, encoding, labelled=labelled, pair_labels=pair_labels, boxes=boxes
            )
        elif settings.boxes and number == 0:
            raise InputError(
                f"--boxes labels a table of id,before,after, and {source} is a folder."
            )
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
        if not (ids := _ids_in(Path(split), pairs, "--split", encoding)):
            raise InputError(f"--split {split} lists no ids.")
        return [pair for pair in pairs if pair.id in ids], "listed"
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
    source: TableSource,
    name: str,
    encoding: str | None,
    *,
    labelled: bool,
    pair_labels: bool,
    boxes: TableSource | None,
) -> list[LabelledPair]:
    table = read_table(source, [*_COLUMNS, *(_LABELS if labelled else ())], encoding=encoding)
    pairs = read_pairs(source, encoding=encoding)
    boxed = None if boxes is None else _read_boxes(boxes, table, encoding)
    if boxed is not None:
        table.rows["mask"] = table.rows["id"].where(
            table.rows["id"].isin(boxed["id"][boxed["sure"]])
        )
    table.rows["pair_only"] = _pair_only(table, allowed=pair_labels) if labelled else False
    table.rows["split"] = _choice(table, "split", _SPLITS)
    table.rows["mask_side"] = _choice(table, "mask_side", _SIDES)
    rows = table.rows.astype(object).where(table.rows.notna(), None).to_dict("records")
    found = [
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
    if boxed is None:
        return found
    by_pair = dict(list(boxed.groupby("id")))
    unlabelled = (row["id"] for row in rows if row["mask"] is None and row.get("changed") is None)
    if unsure := [name for name in unlabelled if name in by_pair]:
        warn(f"Left out of {table.name}, as none of their boxes is sure: {listed(unsure, 6)}.")
    kept = (one for one in found if one.id not in unsure)
    return [_with_boxes(one, by_pair[one.id]) if one.id in by_pair else one for one in kept]


def _read_boxes(source: TableSource, pairs: Table, encoding: str | None) -> pd.DataFrame:
    """A row for each box, with its `id`, `side`, edges, and whether it is `sure`."""
    if "mask" in pairs.rows and pairs.rows["mask"].notna().any():
        raise InputError(f"{pairs.name} has masks. Give those or --boxes, not both.")
    table = read_table(source, _BOX_COLUMNS, encoding=encoding)
    rows = table.rows
    edges = _edges(table)
    _check_ids(table, pairs)
    stated = pd.DataFrame(
        {"side": _choice(table, "side", _SIDES), "sure": rows.get("sure")}, rows.index
    )
    stated = stated.astype(object).fillna({"side": "after", "sure": True}).astype({"sure": bool})
    return pd.concat([rows["id"], stated, edges], axis="columns")


def _edges(boxes: Table) -> pd.DataFrame:
    """In whole pixels."""
    edges = pd.DataFrame({name: boxes.read(Column(name, "number", filled=True)) for name in _EDGES})
    if edges.max(axis=None) <= 1:
        raise InputError(f"{boxes.name}: the boxes look like shares of the frame. Give pixels.")
    fractions = boxes.rows[list(_EDGES)].stack()[edges.stack() % 1 > 0]
    if len(fractions) and fractions.str.fullmatch(r"[1-9]\d?\.\d{3}").all():
        (row, column), cell = fractions.index[0], fractions.iloc[0]
        problem = f'"{cell}" could be a decimal or thousands. Give whole pixels, with no separator.'
        raise boxes.error(row, column, problem)
    edges = edges.clip(lower=0).round().astype(int)
    for first, last in (("left", "right"), ("top", "bottom")):
        if (empty := edges[last] <= edges[first]).any():
            problem = f"it must be more than {first}. Give edges, not a width and a height."
            raise boxes.error(empty.idxmax(), last, problem)
    return edges


def _check_ids(boxes: Table, pairs: Table) -> None:
    """A pair with no box is taken as unchanged, so a mistyped id must not pass for that."""
    ids, rows = boxes.rows["id"], pairs.rows.reindex(columns=["id", "changed"])
    unknown = ids[~ids.isin(rows["id"])]
    if unknown.empty:
        return
    if len(unknown) == len(ids):
        raise InputError(f"{boxes.name} has no box on any pair of {pairs.name}. Their ids differ.")
    if bare := rows["id"][~rows["id"].isin(ids) & rows["changed"].isna()].tolist():
        problem = (
            f'{pairs.name} has no pair "{unknown.iloc[0]}", and these of its pairs have no box: '
            f"{listed(bare, 6)}. Correct the id or, if they are unchanged, give them 0 in a column "
            "changed."
        )
        raise boxes.error(unknown.index[0], "id", problem)
    lacked = listed(unknown.unique().tolist(), 6)
    warn(f"{boxes.name} has boxes on pairs that {pairs.name} lacks: {lacked}.")


def _with_boxes(one: LabelledPair, rows: pd.DataFrame) -> LabelledPair:
    def by_side(some: pd.DataFrame) -> dict[Side, Boxes]:
        found = {side: some.loc[some["side"] == side, list(_EDGES)] for side in SIDES}
        return {
            side: Boxes(
                Path(getattr(one.pair, side).picture.name),
                tuple(edges.itertuples(index=False, name=None)),
            )
            for side, edges in found.items()
            if len(edges)
        }

    sure = by_side(rows[rows["sure"]])
    side: Side = "before" if list(sure) == ["before"] else "after"
    excused = tuple(by_side(rows).values())
    return replace(one, masks=tuple(sure.values()), mask_side=side, excused=excused)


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
        problem = "the pair is changed and has no mask or box. Give it one, or remove the row."
        raise table.error(changed.fillna(False).idxmax(), "mask", problem)
    if "mask" in rows:
        return changed.fillna(False)
    if changed.isna().all():
        raise InputError(f"{table.name}: no pair has a label. Write 1 or 0 under changed.")
    if unlabelled := rows["id"][changed.isna()].tolist():
        warn(f"Left out of {table.name}, as changed is blank: {listed(unlabelled, 6)}.")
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
    entries = list(_entries(root))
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
        warn(f"Left out of {root}, lacking a photograph or a mask: {listed(partial, 6)}.")
    return pairs


def _split_named(parts: Iterable[str]) -> str | None:
    words = (word for part in parts for word in re.findall(r"[a-z]+", part.casefold()))
    return next((_SPLITS[word] for word in words if word in _SPLITS), None)


def _with_polarity(pairs: list[LabelledPair], settings: LabelSettings) -> list[LabelledPair]:
    if settings.encoding:
        return [replace(pair, encoding=settings.encoding) for pair in pairs]
    sample = spread([p for p in pairs if p.masks and p.encoding == "white"], _MASKS_SAMPLED)
    paths, inverted = [p.masks[0] for p in sample if isinstance(p.masks[0], Path)], []
    for path in paths:
        with suppress(ItemError):  # It is reported when its turn comes.
            white = read_mask(path) == 1
            rim = np.concatenate([white[0], white[-1], white[:, 0], white[:, -1]])
            inverted.append(white.mean() > 0.5 and rim.mean() > 0.5)
    if len(inverted) > 1 and np.mean(inverted) >= 0.75:
        raise InputError(
            f"{paths[0].parent}: the masks are mostly white, so it may be black that "
            f"marks change. {_ASK_POLARITY}"
        )
    return pairs


def _swapped(one: LabelledPair) -> LabelledPair:
    pair = replace(one.pair, before=one.pair.after, after=one.pair.before)
    return replace(one, pair=pair, mask_side=other(one.mask_side))


def _without(pairs: list[LabelledPair], path: Path, encoding: str | None) -> list[LabelledPair]:
    ids = _ids_in(path, pairs, "--exclude", encoding)
    if kept := [pair for pair in pairs if pair.id not in ids]:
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
    given = {name if name in ids else os.path.splitext(name)[0] for name in names}  # noqa: PTH122
    if unknown := sorted(given - ids):
        raise InputError(f"{path} lists ids that no pair has: {listed(unknown, 6)}. Correct them.")
    return given


@dataclass(frozen=True)
class Layout:
    """Folders side by side, whose files share their names."""

    before: str
    after: str
    masks: tuple[str, ...]
    """Change is whatever any of them marks."""
    encoding: Encoding = "white"


LAYOUTS = (
    Layout("t1", "t0", ("ground_truth",), "black"),  # PCD, whose t1 looks the earlier.
    Layout("t0", "t1", ("mask_t0", "mask_t1")),  # PSCD
    Layout("t0", "t1", ("mask",)),  # VL-CMU-CD, ChangeVPR, and copies of PCD
    Layout("t0", "t1", ("gt",)),  # VL-CMU-CD, as GeSCF has it
    Layout("t0/rgb", "rgb", ("change_segmentation",)),  # ChangeSim
    Layout("A", "B", ("label",)),  # LEVIR-CD
    Layout("A", "B", ("OUT",)),  # CDD
    Layout("Image1", "Image2", ("label",)),  # S2Looking
    Layout("time1", "time2", ("label",)),  # SYSU-CD
)

_VL_CMU_CD_NAME = re.compile(r"(?P<sequence>\d+)_1_\d+_\d+")


@dataclass(frozen=True)
class Entry:
    """One name in one folder of a benchmark. A file that is not there is None."""

    folder: Path
    stem: str
    before: Path | None
    after: Path | None
    masks: tuple[Path | None, ...]
    encoding: Encoding | None
    """None where the layout is in use with both polarities."""
    mask_side: Side = "after"
    sequence: str | None = None
    """Shared by the pairs that show one place."""


def _entries(root: Path) -> Iterator[Entry]:
    """Every pair in and below `root`, whole or not."""
    folders = _subfolders(root)
    for layout in LAYOUTS:
        names = (layout.before, layout.after, *layout.masks)
        if all(name.casefold().split("/")[0] in folders for name in names):
            yield from _side_by_side(root, layout, [_files(folders, name) for name in names])
            return
    if {"rgb", "gt"} <= folders.keys():
        yield from _raw_vl_cmu_cd(root, _files(folders, "rgb"), _files(folders, "gt"))
        return
    for folder in folders.values():
        yield from _entries(folder)


def _side_by_side(folder: Path, layout: Layout, files: list[dict[str, Path]]) -> Iterator[Entry]:
    for stem in sorted(set().union(*files)):
        before, after, *masks = (named.get(stem) for named in files)
        encoding: Encoding | None = layout.encoding
        side: Side = "after"
        sequence = str(folder) if "change_segmentation" in layout.masks else None
        if layout.masks in (("mask",), ("gt",)):
            if frame := _VL_CMU_CD_NAME.fullmatch(stem):
                side, sequence = "before", frame["sequence"]
            elif before and before.suffix.lower() in (".jpg", ".jpeg"):
                encoding = None  # Of the sets in this layout, only PCD has JPEG photographs.
        yield Entry(folder, stem, before, after, tuple(masks), encoding, side, sequence)


def _raw_vl_cmu_cd(
    folder: Path, photos: dict[str, Path], masks: dict[str, Path]
) -> Iterator[Entry]:
    frames = {stem[2:] for stem in (*photos, *masks)}
    for frame in sorted(frames):
        before, after, mask = photos.get(f"1_{frame}"), photos.get(f"2_{frame}"), f"gt{frame}"
        stem = f"{folder.name}_{frame}"
        yield Entry(
            folder.parent, stem, before, after, (masks.get(mask),), "greys", "before", folder.name
        )


def _subfolders(folder: Path) -> dict[str, Path]:
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__")))
    return {path.name.casefold(): path for path in visible if path.is_dir()}


def _files(folders: dict[str, Path], name: str) -> dict[str, Path]:
    first, _, below = name.casefold().partition("/")
    folder = folders[first] / below
    return {path.stem: path for path in image_files(folder) if path.parent == folder}
