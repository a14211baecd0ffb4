"""The folder layouts of the public benchmarks. Files are matched by name, never by position."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from streetdiff.detect.detection import Side
from streetdiff.imagery.loading import image_files
from streetdiff.learn.masks import Encoding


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


def entries(root: Path) -> Iterator[Entry]:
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
        yield from entries(folder)


def _side_by_side(folder: Path, layout: Layout, files: list[dict[str, Path]]) -> Iterator[Entry]:
    for stem in sorted(set().union(*files)):
        before, after, *masks = (named.get(stem) for named in files)
        encoding: Encoding | None = layout.encoding
        side: Side = "after"
        sequence = str(folder) if "change_segmentation" in layout.masks else None
        if layout.masks == ("mask",):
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
