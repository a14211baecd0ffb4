"""`study`: masks and scores for a panel of repeat photographs, set against their noise."""

import os
from collections.abc import Sequence
from datetime import date
from pathlib import Path

from streetdiff.engine.files import write_bytes
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.panel.gates import Gates
from streetdiff.panel.layers import read_since
from streetdiff.panel.tables import TableSource
from streetdiff.places.pairing import By, read_panel
from streetdiff.report.page import Note
from streetdiff.runs.folder import output_folder
from streetdiff.runs.runner import DetectorLike, detector_settings
from streetdiff.runs.visits import DEFAULT_HEADINGS_DEG, read_groups
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.study_files import StudyResult, publish
from streetdiff.workflows.studying import Design, gather


def study(
    panel: TableSource,
    new: str | os.PathLike[str] | None = None,
    *,
    out: str | os.PathLike[str],
    masks: bool = True,
    scores: bool = True,
    ask_change: bool = False,
    noise_floor: int = 0,
    look_for: str | None = None,
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG,
    by: str | None = None,
    treated: str | os.PathLike[str] | None = None,
    since: str | date | None = None,
    pair_by: By = "auto",
    gates: Gates | None = None,
    day_first: bool | None = None,
    device: str | None = None,
    engine: EngineName = "local",
) -> StudyResult:
    """Pair each standpoint's visits, mark what changed, score every visit, and report.

    Args:
        panel: A frames table or a folder of photographs, or the old folder if `new` is given.
        ask_change: Also ask the VLM whether each pair changed. It must be a served model.
        noise_floor: Measure the rungs of `audit_noise` on this many frames, for the ladder.
        look_for, detector: As for `compare`.
        vlm: `local`, `none` (which gives no scores), `PROVIDER:MODEL`, or VlmSettings.
        headings_deg: The compass headings at which panoramas are scored.
        by, treated, since: As for `analyze`.
        pair_by: How photographs get a standpoint: auto, name, position or appearance.
        gates: The limits of distance, heading and time within which photographs pair.
        day_first: How to read a date such as 03/04/2019.
        engine: `ray` spreads the work over this machine's cores, or over a Ray cluster.
    """
    if (treated is None) != (since is None):
        raise InputError("--treated and --since go together: give the area and the date.")
    given = read_panel(panel, new, by=pair_by, day_first=day_first)
    design = Design(
        detector=detector_settings(detector, look_for, device),
        vlm=as_settings(vlm),
        masks=masks,
        scores=scores,
        ask_change=ask_change,
        noise_floor=noise_floor,
        gates=gates or Gates(),
        headings_deg=headings_deg,
        groups=read_groups(panel, given, by) if by else None,
        treated=None if treated is None else Path(treated),
        since=None if since is None else read_since(since, day_first),
    )
    with output_folder(out, "study", engine=engine) as folder:
        title = f"Study of {Path(given.name).name}" if new is None else "Study of two folders"
        return publish(gather(given, design, folder), folder, title=title)


_BUNDLED = Path(__file__).with_name("demo_panel")
_STAGED = Note(
    "This panel is staged from four real photographs (OpenCV's samples, Apache-2.0). The signs "
    "and the banner are drawn in, the light and lens are altered, and the dates are invented. The "
    "masks, names and scores are the models' own.",
    "neutral",
)


def demo(
    *, out: str | os.PathLike[str], vlm: VlmLike = "local", device: str | None = None
) -> StudyResult:
    """Run `study` on six staged pairs. They are copied to `out`/panel, as an input to imitate."""
    design = Design(detector=detector_settings("default", None, device), vlm=as_settings(vlm))
    with output_folder(out, "demo") as folder:
        for file in _BUNDLED.iterdir():
            write_bytes(folder.path / "panel" / file.name, file.read_bytes())
        run = gather(read_panel(folder.path / "panel" / "frames.csv"), design, folder)
        return publish(run, folder, title="Demo: a study of six staged pairs", notes=[_STAGED])
