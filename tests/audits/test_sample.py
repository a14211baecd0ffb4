import shutil

import pandas as pd
import pytest
from support.scenes import photograph, save, world

from streetdiff import InputError
from streetdiff.audits.sample import draw_sample, flat, list_photographs


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpus")
    paths = [save(folder / f"{n}.png", photograph(17 * n, size=(16, 12))) for n in range(20)]
    continents = ["Europe"] * 14 + ["Asia"] * 3 + ["Africa"] * 3
    return pd.DataFrame({"File": map(str, paths), "Continent": continents, "Weather": "Clear"})


def drawn(source, count=150, **options):
    return draw_sample(list_photographs(source), count, admit=flat, **options)


def test_continents_take_turns_and_a_larger_sample_keeps_the_smaller(rows):
    small, large = drawn(rows, 6), drawn(rows[::-1], 12)
    assert rows[small.rows["reason"].isna().to_numpy()]["Continent"].value_counts().eq(2).all()
    assert small.bases == large.bases[:6] != drawn(rows, 6, seed=1).bases


def test_no_standpoint_gives_two_photographs_until_each_has_given_one(rows):
    rows = rows.assign(standpoint=["busy"] * 17 + ["a", "b", "c"]).drop(columns="Continent")
    assert rows[drawn(rows, 4).rows["reason"].isna().to_numpy()]["standpoint"].is_unique


def test_only_clean_daylight_is_kept_and_a_blank_label_is_no_reason(rows):
    labelled = rows[:6].assign(
        Weather=["Foggy", "clear", "clear", "clear", "clear", None],
        Lighting_Condition=["day", "night", "day", "day", "day", None],
        Glare=["no", "no", "yes", "no", "no", None],
        projection=[None, None, None, "spherical", None, None],
    )
    assert drawn(labelled, only_clean=True).rows["reason"].fillna("").tolist() == [
        *("weather is foggy", "lighting_condition is night", "glare is yes", "a panorama", "", "")
    ]


def test_a_filter_that_leaves_nothing_is_named(rows):
    with pytest.raises(InputError, match=r"20: weather is rain\)\. Pass --no-filter"):
        drawn(rows.assign(Weather="rain"), only_clean=True)


def test_copies_and_broken_files_are_set_aside_and_a_panorama_is_seen_ahead(tmp_path):
    shutil.copy(save(tmp_path / "round.png", world()), tmp_path / "round again.png")
    (tmp_path / "page.jpg").write_text("<html>")
    sample = drawn(tmp_path)
    assert sorted(sample.rows["reason"].dropna()) == ["a copy of another", "unreadable"]
    assert list(sample.unreadable) == [str(tmp_path / "page.jpg")]
    assert sample.bases[0].camera.hfov_deg == pytest.approx(90)
