"""Known positions reach the detector as evidence of the place."""

import pandas as pd
import pytest
from support.panels import street
from support.scenes import save

import streetdiff

HERE, NEAR, FAR = ((52 + north_m / 111_195, 13) for north_m in (0, 20, 30))


@pytest.fixture
def files(tmp_path):
    def write(before=None, after=None):
        tags = {"old.jpg": before or {}, "new.jpg": after or {}}
        return [save(tmp_path / name, street(n), **tags[name]) for n, name in enumerate(tags)]

    return write


@pytest.mark.parametrize(
    ("before", "after", "placed"),
    [
        ({"at": HERE}, {"at": NEAR}, True),
        ({"at": HERE}, {"at": FAR}, False),
        ({"at": HERE}, {}, False),
        ({"at": HERE, "heading": 350}, {"at": NEAR, "heading": 20}, True),
        ({"at": HERE, "heading": 350}, {"at": NEAR}, True),
        ({"at": HERE, "heading": 350}, {"at": NEAR, "heading": 80}, False),
        ({"at": HERE, "heading": 10, "focal_35mm": 28}, {"at": HERE, "heading": 190}, False),
    ],
)
def test_gps_tags_place_a_pair_that_does_not_face_apart(files, detector, before, after, placed):
    streetdiff.compare(*files(before, after), vlm="none")
    assert detector.placed == [placed]


@pytest.mark.parametrize(
    ("before", "after", "tagged", "placed"),
    [(HERE, NEAR, FAR, True), (HERE, FAR, NEAR, False), ((0, 0), (0, 0), FAR, False)],
)
def test_a_tables_positions_win_over_the_tags(files, detector, out, before, after, tagged, placed):
    columns = ["id", "before", "after", "before_lat", "before_lon", "after_lat", "after_lon"]
    row = ["a", *map(str, files({"at": HERE}, {"at": tagged})), *before, *after]
    streetdiff.compare(pairs=pd.DataFrame([row], columns=columns), out=out, vlm="none")
    assert detector.placed == [placed]


def test_a_panels_positions_place_its_pairs_and_those_that_pair_writes(panel, detector, tmp_path):
    streetdiff.study(panel, out=tmp_path / "study", vlm="none")
    in_the_study = detector.pairs
    streetdiff.pair(panel, out=tmp_path / "pairs")
    streetdiff.compare(pairs=tmp_path / "pairs" / "pairs.csv", out=tmp_path / "run", vlm="none")
    assert 0 < in_the_study < detector.pairs
    assert all(detector.placed)


def test_only_positions_that_place_a_pair_make_it_stale(files, detector, out):
    old, new = map(str, files())
    table = pd.DataFrame({"id": ["a"], "before": old, "after": new})
    placed = table.assign(before_lat=HERE[0], before_lon=13, after_lat=NEAR[0], after_lon=13)
    for rows in (table, placed.assign(after_lat=FAR[0]), placed, placed):
        streetdiff.compare(pairs=rows, out=out, vlm="none")
    assert detector.placed == [False, True]
