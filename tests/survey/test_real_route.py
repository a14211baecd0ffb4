"""`survey` from photographs of a real walk to its report."""

import json

import numpy as np
import pandas as pd
import pytest
from support import streets

import streetdiff

STEP_M = 4


def test_a_real_route_reports_each_stretch_that_was_not_compared(data, tmp_path):
    """Gardens Point along its two sides, where nothing changed. The positions are made up.

    The new walk ends with a frame that its track puts on the old one's way, but that is of another
    place. The old walk goes on alone.
    """
    walks = {"day_left": {30: 0, 31: 1, 32: 2, 42: 12}, "day_right": {30: 0, 31: 1, 80: 2}}
    for side, steps in walks.items():
        paths = [data / "gardens_point" / side / f"Image{number:03}.jpg" for number in steps]
        lat, lon = streets.lat_lon(np.zeros(len(steps)), STEP_M * np.array([*steps.values()]))
        table = pd.DataFrame({"path": paths, "date": "2014-01", "lat": lat, "lon": lon})
        table.to_csv(tmp_path / f"{side}.csv", index=False)

    passes, out = (tmp_path / f"{side}.csv" for side in walks), tmp_path / "out"
    result = streetdiff.survey(*passes, out=out, hfov_deg=60, vlm="none")

    layer = json.loads((out / "coverage.geojson").read_text())["features"]
    stretches = pd.DataFrame(one["properties"] for one in layer).set_index("status")
    assert {one["geometry"]["type"] for one in layer} == {"LineString"}
    assert stretches.loc["compared", "length_m"] == pytest.approx(1.5 * STEP_M, abs=2)
    assert {"cannot_tell", "only_old"} < set(stretches.index)
    assert result.summary["compared_share"] < 0.5
    assert result.changes.empty
    report = result.report.read_text()
    assert all(reason in report for reason in stretches["reason"].dropna())
