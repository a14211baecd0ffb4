from pathlib import Path

import pytest

import streetdiff
from streetdiff.detect.default.detector import default_detector
from streetdiff.imagery.pictures import PhotoFile


@pytest.fixture(scope="session")
def photo():
    """The demo's photographs, by name."""
    folder = next(Path(streetdiff.__file__).parent.rglob("demo_panel"))
    return lambda name: PhotoFile(folder / f"{name}.jpg")


@pytest.fixture(scope="session")
def detector():
    return default_detector(streetdiff.DetectorSettings())


@pytest.fixture(scope="session")
def signs(photo, detector):
    """A street before and after a no-entry sign and a bakery's sign went up, and the detection."""
    before, after = photo("bridge"), photo("bridge_signs")
    return detector.detect(before, after), before, after
