import numpy as np
import pandas as pd
import pytest
from support.imagery_service import AREA, Photo
from support.mapillary_server import MapillaryServer
from support.panoramax_server import PanoramaxServer
from support.redrawing import assert_report_restores
from support.streetview_server import StreetViewServer

import streetdiff
from streetdiff.panel.frames import read_frames
from streetdiff.panel.gates import Gates
from streetdiff.panel.standpoints import pair_by_position


@pytest.fixture
def drives():
    """A road driven both ways, once with panoramas, and its far end only once."""
    random = np.random.default_rng(0)
    passes = [(2017, 90, 70, 120), (2019, 270, 90, 0), (2021, 90, 360, 0), (2023, 90, 60, -40)]
    return [
        Photo(f"{year}{number}", f"{year}-06-01", east_m, random.normal(0, 2), heading, hfov)
        for year, heading, hfov, end_m in passes
        for number, east_m in enumerate(np.arange(-120, end_m, 7) + random.uniform(0, 7))
    ]


@pytest.mark.parametrize(
    ("service", "fetch"),
    [(MapillaryServer, "fetch_mapillary"), (PanoramaxServer, "fetch_panoramax")],
)
def test_what_is_downloaded_is_what_pairs(service, fetch, drives, out, tmp_path):
    with service(drives) as server:
        fetched = getattr(streetdiff, fetch)(AREA, out=out, base_url=server.url)
    moved = out.rename(tmp_path / "moved")
    pairs = streetdiff.pair(moved / "frames.csv", out=tmp_path / "pairs").pairs
    assert {*pairs["before"], *pairs["after"]} == set(map(str, (moved / "images").iterdir()))
    everything = pd.DataFrame(map(vars, drives)).sort_values("id")
    paired = everything[pair_by_position(everything, Gates())["gate"].isna()]
    assert sorted(fetched.frames["source_id"]) == list(paired["id"])
    assert 20 < len(paired) < len(drives)
    assert_report_restores(moved, keep=["images/"])
    assert_report_restores(tmp_path / "pairs")


def test_street_view_pairs_across_a_lost_visit_at_both_headings(out, tmp_path):
    index = pd.DataFrame(
        {
            "panorama_id": ["-old", "lapsed", "new"],
            "date": ["2015-05", "2018-05", "2021-05"],
            "change_point": [0, 1, 0],
            "standpoint": "lot",
        }
    )
    with StreetViewServer([Photo("-old", "2015-05"), Photo("new", "2021-05")]) as server:
        fetched = streetdiff.fetch_streetview(index, out=out, base_url=server.url)
    rows = read_frames(fetched.table).rows
    assert rows["panorama_id"].tolist() == ["-old", "-old", "lapsed", "new", "new"]
    assert rows["change_point"].tolist() == [False, False, True, False, False]
    paired = streetdiff.pair(fetched.table, out=tmp_path / "pairs")
    assert paired.complete
    assert paired.pairs["after"].tolist() == [str(out / f"images/new_{h}.jpg") for h in (0, 180)]
    assert_report_restores(out, keep=["images/"])
