import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from streetdiff.engine.store import Store
from streetdiff.panel.gates import Gates
from streetdiff.places.pairing import pair_up, read_panel

METRE = 1 / 111_195

# Few distinct values, so that exact ties in place, date and heading are common.
SHOT = st.fixed_dictionaries(
    {
        "lat": st.sampled_from([0, 6 * METRE, 12 * METRE]),
        "lon": st.sampled_from([180 - METRE, METRE - 180]),
        "date": st.sampled_from(["2019-06-01", "2019-06-20", "2019-07-02", "2021-06-01"]),
        "heading": st.sampled_from([1.0, 359.0, 15.0, 180.0, None]),
        "projection": st.sampled_from(["perspective", "perspective", "equirectangular"]),
        "standpoint": st.sampled_from([None, None, None, "named"]),
    }
)


def paired(frames):
    with Store() as store:
        return pair_up(read_panel(frames), Gates(), store, open_files=False)


@settings(derandomize=True, database=None, deadline=None, max_examples=15)
@given(st.lists(SHOT, min_size=12, max_size=30), st.integers(0, 1000))
def test_shuffled_rows_give_the_same_pairs_and_every_pair_passes_the_gates(shots, seed):
    frames = pd.DataFrame(shots).assign(path=[f"{number}.jpg" for number in range(len(shots))])
    first, second = paired(frames), paired(frames.sample(frac=1, random_state=seed))
    pd.testing.assert_frame_equal(first.table, second.table)
    fates = (each.frames.set_index("path")["gate"].sort_index() for each in (first, second))
    pd.testing.assert_series_equal(*fates)

    found = first.table[first.table["standpoint"] != "named"]
    assert (found["distance_m"] <= 10).all()
    assert not (found["heading_gap_deg"] > 20).any()
    assert (found["after_date"] - found["before_date"] >= pd.Timedelta(days=28)).all()
