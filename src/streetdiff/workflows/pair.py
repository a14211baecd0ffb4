"""`pair`: standpoints and pairs, with no scoring."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.options import PREPARE, command
from streetdiff.panel.frames import COLUMNS
from streetdiff.panel.gates import Gates
from streetdiff.panel.tables import TableSource
from streetdiff.places.pairing import By, Pairing, PanelInput, pair_up, read_panel
from streetdiff.publishing.listings import ListingRecord, draw
from streetdiff.results import Result
from streetdiff.runs.folder import output_folder
from streetdiff.sources.folders import with_routes

_WRITES = ("frames.csv", "pairs.csv", "rejected.csv", "funnel.csv")


@dataclass(frozen=True, kw_only=True)
class PairResult(Result):
    pairs: pd.DataFrame
    rejected: pd.DataFrame
    funnel: pd.DataFrame
    out: Path


@command(PREPARE)
def pair(
    panel: TableSource,
    new: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    by: By = "auto",
    gates: Gates | None = None,
    table_only: bool = False,
    day_first: bool | None = None,
    device: str = "auto",
    encoding: str | None = None,
    overwrite: bool = False,
) -> PairResult:
    """Pair the consecutive visits of each standpoint, and say why other photographs are left.

    Args:
        panel: A frames table, a folder of photographs, or the old folder of two.
        new: The new folder of two.
        out (DIR): The folder for `pairs.csv`, `rejected.csv`, `funnel.csv` and `frames.csv`.
        by: How photographs get a standpoint.
        table_only: Take a table at its word, and open no photograph.

    Returns:
        `pairs`; the `rejected` photographs, each with its reason and nearest miss; and the
        `funnel` of how many each gate removed. Unreadable photographs are in `failures`.

    Raises:
        InputError: The table, a folder or an option is unusable.

    Example:
        >>> streetdiff.pair("photos", out="pairs").pairs[["before", "after", "distance_m"]]
    """
    gates = gates or Gates()
    given = read_panel(panel, new, by=by, day_first=day_first, encoding=encoding)
    open_files = _opens_files(given, table_only)
    with output_folder(out, "pair", overwrite=overwrite, writes=_WRITES) as folder:
        if Path(given.name).resolve() in {(folder.path / name).resolve() for name in _WRITES}:
            folder.files.permit(f"{given.name} is the input, and this run would replace it.")
        folder.covers(given.frames["path"].dropna().map(os.path.basename))
        device = folder.device(device) if given.by == "appearance" else device
        pairing = pair_up(given, gates, folder.results, device=device, open_files=open_files)
        frames = with_routes(_paired_frames(pairing), ["path"], folder.path)
        folder.describe(options={"by": by, "gates": gates})
        folder.keep(ListingRecord(pairing.tables(folder.path) | {"frames.csv": frames}))
        draw(folder)
    return _result(pairing, folder.path)


def _result(pairing: Pairing, out: Path) -> PairResult:
    funnel = pairing.funnel
    removed = {gate: int(count) for gate, count, _ in funnel.to_numpy() if count}
    counts = {
        "frames": len(pairing.frames),
        "standpoints": pairing.table["standpoint"].nunique(),
        "pairs": len(pairing.table),
    }
    finding = ", ".join(f"{name}: {count:,}" for name, count in counts.items()).capitalize() + "."
    if pairing.table.empty:
        finding = pairing.why_no_pair()
    elif removed:
        finding += f" Set aside: {', '.join(f'{n:,} at {gate}' for gate, n in removed.items())}."
    return PairResult(
        headline=f"{finding}\nSee pairs.csv and rejected.csv in {out}.",
        summary=counts | {"failed": len(pairing.failures), "removed": removed},
        failures=pairing.failures,
        pairs=pairing.table,
        rejected=pairing.rejected,
        funnel=funnel,
        out=out,
    )


def _opens_files(panel: PanelInput, table_only: bool) -> bool:
    needs_pixels = panel.kind != "table" or panel.by == "appearance"
    if table_only and needs_pixels:
        raise InputError("--table-only needs a frames table, paired by name or by position.")
    if table_only or needs_pixels:
        return needs_pixels
    if not (found := any(map(os.path.exists, panel.frames["path"].dropna()))):
        warn(f"None of the photographs in {panel.name} is here, so the table alone is paired.")
    return found


def _paired_frames(pairing: Pairing) -> pd.DataFrame:
    """A frames table that names the standpoints. It keeps other rows for their labels."""
    frames = pairing.frames.dropna(subset="standpoint")
    paired = frames["gate"].isna()
    labels = frames["change_point"].astype("Int64")
    frames = frames.assign(path=frames["path"].where(paired), change_point=labels)
    frames = frames[paired | pairing.labelled]
    if not pairing.dated:
        frames["date"] = pd.NaT
    required = ("path", "date", "standpoint")
    used = [name for name in (*COLUMNS, "view") if name in required or frames[name].notna().any()]
    return frames[used]
