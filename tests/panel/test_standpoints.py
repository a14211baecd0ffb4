from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from streetdiff.errors import InputError
from streetdiff.panel.gates import Gates, funnel
from streetdiff.panel.standpoints import pair_by_position

METRE = 1 / 111_195  # Degrees of latitude.


def street(*shots, **columns):
    """Photographs along a meridian, each as (metres north, heading, date)."""
    north_m, heading, date = zip(*shots, strict=True)
    lat = 48 + np.array(north_m) * METRE
    return pd.DataFrame({"lat": lat, "lon": 7.0, "heading": heading, "date": date} | columns)


def gates_of(frames, **options):
    return pair_by_position(frames, Gates(**options))["gate"].fillna("paired").tolist()


@pytest.mark.parametrize(
    ("second", "options", "expected"),
    [
        ((9.9, 19, "2021-06-01"), {}, "paired"),
        ((0, 359, "2021-06-01"), {}, "paired"),
        ((0, None, "2021-06-01"), {}, "paired"),
        ((10.1, 1, "2021-06-01"), {}, "distance"),
        ((10.1, 1, "2021-06-01"), {"max_distance_m": 11}, "paired"),
        ((0, 22, "2021-06-01"), {}, "heading"),
        ((0, 22, "2021-06-01"), {"max_heading_deg": 25}, "paired"),
        ((0, 1, "2019-07-05"), {}, "time_gap"),
        ((0, 1, "2019-07-05"), {"min_gap_days": 5}, "paired"),
        ((0, 1, "2021-12-01"), {"same_season": True}, "season"),
        ((0, 1, "2021-07-01"), {"same_season": True}, "paired"),
    ],
)
def test_each_gate(second, options, expected):
    assert gates_of(street((0, 1, "2019-06-20"), second), **options) == [expected] * 2


def test_longitudes_either_side_of_180_are_close():
    frames = street((0, 0, "2019-06"), (0, 0, "2021-06"), lon=[179.99998, -179.99998])
    assert gates_of(frames) == ["paired"] * 2


def test_panorama_matches_any_heading():
    frames = street((0, 0, "2019-06"), (0, 170, "2021-06"), projection=["equirectangular", None])
    assert gates_of(frames) == ["paired"] * 2


def test_burst_counts_once_and_its_closest_frame_is_kept():
    burst = [(metres, 0, "2019-06-01") for metres in range(8)]
    outcome = pair_by_position(street(*burst, (5.2, 0, "2021-06-01")), Gates())
    assert outcome.index[outcome["gate"].isna()].tolist() == [5, 8]
    assert outcome.loc[0, ["gate", "candidate"]].tolist() == ["burst", 5]


def test_two_headings_from_one_spot_share_a_standpoint():
    frames = street(
        *[(0, heading, date) for heading in (0, 180) for date in ("2019-06", "2021-06")]
    )
    assert pair_by_position(frames, Gates())["standpoint"].value_counts().tolist() == [4]


def drives(years):
    random = np.random.default_rng(0)
    return street(
        *[
            (metres + random.uniform(-2, 2), random.uniform(-15, 15) % 360, f"{year}-06-01")
            for year in years
            for metres in range(0, 300, 4)
        ]
    )


def test_standpoints_do_not_chain_along_a_street():
    frames = drives([2017, 2019, 2021])
    paired = frames.join(pair_by_position(frames, Gates())).dropna(subset="standpoint")
    assert 15 <= paired["standpoint"].nunique() <= 35
    for _, visits in paired.groupby("standpoint"):
        assert visits["date"].is_unique
        for one, other in combinations(visits.itertuples(), 2):
            assert abs(one.lat - other.lat) <= 10 * METRE
            assert np.cos(np.radians(one.heading - other.heading)) >= np.cos(np.radians(20))


def test_funnel_accounts_for_every_photograph():
    frames = street(
        (0, 0, "2019-06"),
        (1, 0, "2021-06"),
        (2, 90, "2021-06"),
        (50, 0, "2021-06"),
        (0, 0, None),
        (np.nan, 0, "2021-06"),
    )
    counts = funnel(pair_by_position(frames, Gates())["gate"]).set_index("gate")
    removed = counts["removed"][counts["removed"] > 0].to_dict()
    assert removed == {"date": 1, "position": 1, "distance": 1, "heading": 1}
    assert counts["left"].iloc[-1] == 2


def test_one_photograph_has_no_candidate():
    outcome = pair_by_position(street((0, 0, "2019-06")), Gates())
    assert outcome["gate"].tolist() == ["distance"]
    assert outcome["candidate"].isna().all()


def test_senseless_gate_is_refused():
    with pytest.raises(InputError, match="--max-distance -1"):
        Gates(max_distance_m=-1)


def test_a_crowd_at_one_spot_gives_one_visit_a_month():
    days = pd.date_range("2019-01-01", "2020-12-31", periods=3000)
    crowd = [(number % 7 / 10, 90, day) for number, day in enumerate(days)]
    frames = street(*crowd, (0, 270, days[0]), (30, 90, days[0]))
    outcome = pair_by_position(frames, Gates(min_gap_days=31))
    assert outcome["gate"].tolist()[-2:] == ["heading", "distance"]
    months = frames["date"].dt.to_period("M")
    assert months[outcome["gate"].isna()].nunique() == 24
    assert not months.groupby(outcome["standpoint"]).apply(lambda m: m.duplicated().any()).any()
