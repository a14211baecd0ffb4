"""`demo`: a study of a small bundled panel."""

import os
from pathlib import Path

from streetdiff.engine.files import write_bytes
from streetdiff.report.page import Note
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.folder import output_folder
from streetdiff.workflows.masks.comparing import detector_settings
from streetdiff.workflows.panels.pairing import read_panel
from streetdiff.workflows.studies.study_files import StudyResult, publish
from streetdiff.workflows.studies.studying import Design, gather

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
