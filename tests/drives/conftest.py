import numpy as np
import pytest
from support import cameras, streets

from streetdiff.drives import reading, telemetry
from streetdiff.drives.passes import on_one_plane
from streetdiff.drives.reading import PassOptions, open_pass, read_pass
from streetdiff.engine.store import Store
from streetdiff.results import RunLog


@pytest.fixture(scope="session")
def street():
    return streets.Street(30, seed=5)


@pytest.fixture(autouse=True)
def _no_exiftool(request, monkeypatch):
    """It would be started for every video that holds no GPS."""
    if "exiftool" not in request.node.name:
        monkeypatch.setattr(telemetry, "has_exiftool", lambda: False)


@pytest.fixture
def uncalibrated(monkeypatch):
    """For tests of where frames are. Finding the camera's facing and bonnet would take longer."""
    monkeypatch.setattr(reading, "_calibrated", lambda read, _: read)


@pytest.fixture
def read(tmp_path_factory):
    """Through a stated lens, unless the test says otherwise."""
    folder = tmp_path_factory.mktemp("frames")

    def read(source, store=None, log=None, spacing_m=3.0, **options):
        options = PassOptions(spacing_m, **{"hfov_deg": 80} | options)
        one = read_pass(
            open_pass(source, options), options, folder, store or Store(), log or RunLog()
        )
        return on_one_plane(one)[0]

    return read


@pytest.fixture
def miss_m():
    """The worst of a pass's placed frames. `from_s` is each video's true start, or the one's."""

    def miss_m(one, way=cameras.east, from_s=0, speed_up=1):
        misses_m = []
        for frame in filter(lambda frame: not np.isnan(frame.lat), one.frames):
            start_s = from_s[frame.name.split(" at ")[0]] if isinstance(from_s, dict) else from_s
            truth = way(start_s + speed_up * int(frame.picture.path.stem) / 1000)
            misses_m.append(abs(cameras.metres(frame.lat, frame.lon) - truth))
        return max(misses_m)

    return miss_m
