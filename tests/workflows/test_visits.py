from itertools import pairwise

import pandas as pd
import pytest
from support.scenes import difference, photograph, save, turned

from streetdiff import DetectorSettings, VlmSettings
from streetdiff.panel.gates import Gates
from streetdiff.places.pairing import pair_up, read_panel
from streetdiff.runs.folder import output_folder
from streetdiff.runs.study import Design, visits_of


@pytest.fixture
def shot(tmp_path):
    def row(year, pixels, **columns):
        path = None if pixels is None else str(save(tmp_path / f"{year}.png", pixels))
        return {"path": path, "date": f"{year}-06", "standpoint": "s"} | columns

    return row


@pytest.fixture
def visits(tmp_path):
    def of(rows, **options):
        with output_folder(tmp_path / "out", "study") as folder:
            pairing = pair_up(read_panel(pd.DataFrame(rows)), Gates(), folder.results)
            design = Design(detector=DetectorSettings(), vlm=VlmSettings(), **options)
            return visits_of(pairing, design, folder)

    return of


def spread(pictures):
    return max(difference(one.load(), other.load()) for one, other in pairwise(pictures))


def digests(rows):
    return [picture.digest for picture in rows["picture"].dropna()]


def test_every_camera_at_a_standpoint_is_scored_through_one_view(shot, visits):
    rows = visits(
        [
            shot(2018, photograph(87, 61), heading=87, hfov=61),
            shot(2019, photograph(94, 96, size=(480, 360)), heading=99, hfov=96),
            shot(2020, turned(45)),
        ]
    )
    assert rows["view"].tolist() == ["flat_87"] * 3
    assert spread(rows["picture"]) < 4


def test_added_visits_leave_the_view_and_earlier_pictures_alone(shot, visits):
    first = [shot(year, photograph(h), heading=h, hfov=70) for year, h in [(2018, 87), (2019, 94)]]
    added = [
        shot(2015, photograph(80), heading=80, hfov=70),
        shot(2021, photograph(90, 30), heading=90, hfov=30),
    ]
    before, after = visits(first), visits(first + added)
    assert digests(after)[1:] == digests(before)
    assert after["view"].tolist() == ["flat_87"] * 3  # The last lens is too narrow for the view.


def test_panoramas_are_scored_at_fixed_compass_headings(shot, visits):
    panoramas = [shot(2018, turned(90), heading=90), shot(2020, turned(225))]
    rows = visits(panoramas)
    assert rows["view"].tolist() == ["panorama_0", "panorama_180"] * 2
    for picture in rows["picture"][1::2]:
        assert difference(picture.load(), photograph(180, 90, size=(640, 640))) < 1
    more = visits(panoramas, headings_deg=[0, 120, 240])
    assert (len(more), digests(more)[0]) == (6, digests(rows)[0])


@pytest.mark.parametrize("columns", [{}, {"heading": 0, "hfov": 90}])
def test_unknown_or_identical_cameras_are_scored_untouched(shot, visits, columns):
    pixels = [photograph(heading, 90) for heading in (0, 3)]
    rows = visits([shot(2018 + n, each, **columns) for n, each in enumerate(pixels)])
    assert [difference(p.load(), q) for p, q in zip(rows["picture"], pixels, strict=True)] == [0, 0]


@pytest.mark.parametrize("place", [{}, {"standpoint": None, "lat": 48, "lon": 7}])
def test_lost_and_unreadable_visits_keep_their_labels(shot, visits, tmp_path, place):
    rows = [
        shot(2018, photograph(0), change_point=0, **place),
        shot(2019, None, change_point=1, **place),
        shot(2020, photograph(0), change_point=1, **place),
        shot(2021, photograph(0), change_point=0, **place),
    ]
    (tmp_path / "2020.png").write_bytes(b"")
    found = visits(rows)
    assert found["standpoint"].nunique() == 1
    assert found["change_point"].tolist() == [False, True, True, False]
    assert found["picture"].isna().tolist() == [False, True, True, False]
