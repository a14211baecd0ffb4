import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from support import colour_detector, streets

import streetdiff
from streetdiff.workflows.survey import SurveyResult


@dataclass(frozen=True)
class Surveyed:
    drives: tuple
    videos: list
    out: Path
    result: SurveyResult
    placed: list
    """What the detector was told of each pair."""

    def again(self, out, **options):
        return streetdiff.survey(*self.videos, out=out, hfov_deg=80, vlm="none", **options)


@pytest.fixture
def detector():
    with colour_detector.installed() as installed:
        yield installed


@pytest.fixture(scope="session")
def street():
    street = streets.Street(30, seed=5)
    for kind, along_m, right_m, direction in [
        ("kiosk", 16, -5.5, "removed"),
        ("bin", 22, 5, "appeared"),
    ]:
        street.add(kind, along_m, right_m, direction, colour_detector.COLOURS[direction])
    return street


@pytest.fixture(scope="session")
def surveyed(street, tmp_path_factory):
    """Two drives that differ in lane, speed, light and end. The second waits, and has a glint."""
    folder = tmp_path_factory.mktemp("drives")
    old = streets.Drive(street, False, 0, 30, 1.5, 6, fps=3, jitter_m=1, drift_m=1, seed=2)
    new = replace(
        old, new=True, end_m=20, right_m=-0.5, speed_m_s=4.5, wait=(2, 2), light=streets.EVENING
    )
    new = replace(new, seed=3, light=replace(new.light, glare=0))
    pictures = list(new.pictures())
    for picture in pictures[:2]:
        picture[30:60, 100:130] = streets.MAGENTA
    streets.write_video(folder / "new.mp4", pictures, new.fps)
    new.write_gpx(folder / "new.gpx")
    videos = [old.write_video(folder / "old.mp4"), folder / "new.mp4"]
    with colour_detector.installed() as detector:
        result = streetdiff.survey(*videos, out=folder / "survey", hfov_deg=80, vlm="none")
    return Surveyed((old, new), videos, folder / "survey", result, detector.placed)


@pytest.fixture
def folder(surveyed, tmp_path):
    """A copy of that survey, to change."""
    return Path(shutil.copytree(surveyed.out, tmp_path / "survey"))
