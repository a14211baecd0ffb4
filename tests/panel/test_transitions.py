import numpy as np
import pandas as pd
import pytest
from support.scores import panel_of, table

from streetdiff import InputError
from streetdiff.panel.scores import read_scores


def test_a_missing_view_is_never_bridged_and_a_month_is_averaged():
    panel = panel_of("""standpoint,date,heading,safe
        a,2010-01-03,0,4 a,2010-01-20,0,6 a,2010-01-03,180,1
        a,2011-01,0,7
        a,2013-07,0,6 a,2013-07,180,9
        a,2014-07,0,7 a,2014-07,180,5""")
    assert panel.pairs.scores["safe"].tolist() == [2, -1, 1, -4]
    assert panel.transitions.scores["safe"].tolist() == [2, -1, -1.5]
    assert panel.transitions.about["interval_years"].tolist() == [1, 2.5, 1]


@pytest.mark.parametrize(
    ("first", "second", "pairs"), [(87, 94, 1), (359, 1, 1), (-2, 360, 1), (0, 30, 0), (0, 180, 0)]
)
def test_nearby_headings_are_one_view(first, second, pairs):
    panel = panel_of(f"standpoint,date,heading,safe a,2010-01,{first},4 a,2011-01,{second},5")
    assert len(panel.pairs) == pairs


def test_labels_on_lost_visits_count_once_and_blanks_make_no_control():
    panel = panel_of("""standpoint,date,change_point,safe
        lost,2010-01,0,1 lost,2011-01,1, lost,2012-01,1, lost,2013-01,0,2 lost,2014-01,0,3
        quiet,2010-01,,1 quiet,2011-01,0,2
        trailing,2010-01,0,1 trailing,2011-01,0,2 trailing,2012-01,1,
        undated,2010-01,0,1 undated,2011-01,0,2 undated,,1,3
        unknown,2010-01,0,1 unknown,2011-01,,2""")
    roles = ["change", "neither", "control", "neither", "neither", "neither"]
    assert panel.transitions.about["role"].tolist() == roles


def test_boring_is_flipped_so_that_positive_is_better():
    panel = panel_of("standpoint,date,safe,boring a,2010-01,4,4 a,2011-01,7/10,7")
    assert panel.pairs.scores.iloc[0].to_dict() == {"safe": 3, "boring": -3}


def test_standpoints_that_share_a_panorama_are_one_cluster():
    panel = panel_of("""standpoint,date,panorama_id,safe
        a,2010-01,p,1 b,2010-01,p,2 b,2011-01,q,2 c,2011-01,q,3
        d,2010-01,,4 007,2010-01,,4 7,2010-01,,4""")
    assert panel.standpoints.groupby("cluster")["name"].sum().tolist() == ["007", "7", "abc", "d"]


def test_own_dimensions_are_told_from_other_numbers():
    scores = read_scores(
        table("""standpoint,date,Shade_index,Building-Condition,ward,visit,price,changed,luminance,remark
        a,2010-01,3,4,1,1,900,0,0.4,x a,2011-01,5,4,1,2,950,1,0.5,y""")
    )
    assert scores.dimensions == ("building_condition", "Shade_index")
    assert "ward, price, changed" in scores.notes[1]


def test_another_scale_flips_about_its_own_middle():
    panel = panel_of("standpoint,date,boring a,2010-01,80", scale=(0, 100))
    assert (panel.frames.scores["boring"][0], panel.point) == (20, 10)


def test_one_instrument_is_analysed_alone():
    rows = "standpoint,date,instrument,safe a,2010-01,x,1 a,2011-01,x,2 a,2011-01,y,9"
    assert panel_of(rows, instrument="x").pairs.scores["safe"].tolist() == [1]
    with pytest.raises(InputError, match=r"2 instruments \(x, y\).*--instrument"):
        panel_of(rows)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("safe a,2010-01,11", 'row 1, column safe: "11" is outside 0 to 10'),
        ("shade a,2010-01,1 a,2011-01,2 a,2012-01,11", "row 3, column shade"),
        ("price a,2010-01,900", "no column of scores.*--scale"),
        ("safe a,,1 b,1970-01-01,2", "no usable row.*no date"),
        ("safe,change_point a,2010-01,1, a,2011-01,2,1", "only ones and blanks"),
        ("safe,city a,2010-01,1,Rome a,2011-01,2,Oslo", 'row 2, column city: .*"Oslo" here'),
    ],
)
def test_an_unusable_table_names_the_cause(rows, message):
    with pytest.raises(InputError, match=message):
        panel_of(f"standpoint,date,{rows}")


def test_long_form_gives_the_panel_of_wide_form():
    wide = table("""standpoint,date,heading,change_point,safe,boring
        a,2010-01,0,0,4,3 a,2010-01,0,0,6, a,2010-01,180,0,1,2
        a,2011-01,0,1,7,9 a,2011-01,180,1,,5""")
    long = wide.melt(list(wide)[:4], var_name="Question", value_name="Rating").sample(frac=1)
    expected, found = panel_of(wide), panel_of(long.assign(remark=long.index.astype(str) + "x"))
    assert found.frames.scores.equals(expected.frames.scores)
    assert found.pairs.about.equals(expected.pairs.about)
    with pytest.raises(InputError, match=r'row 2, column boring: "11" is outside'):
        panel_of("standpoint,date,dimension,score a,2010-01,safe,1 a,2010-01,boring,11")


@pytest.mark.parametrize(
    ("columns", "scales", "note"),
    [
        ({"safe": (0.1, 0.9)}, [(0, 1)], "not 0 to 10. If that is wrong, pass --scale"),
        ({"safe": (1, 5)}, [(0, 10)], "pass --scale 1 5"),
        ({"safe": (2, 8), "greenery": (0, 0.9)}, [(0, 10), (0, 10)], "pass --scale 0 1"),
        (
            {"safe": (2, 8), "GVI": (3, 40)},
            [(0, 10), (0, 100)],
            "GVI are read on a scale of 0 to 100",
        ),
    ],
)
def test_scores_on_another_scale_are_never_read_in_silence(columns, scales, note):
    rows = pd.DataFrame({name: np.linspace(*ends, 40) for name, ends in columns.items()})
    rows = rows.assign(standpoint=rows.index // 2, date=["2010-01", "2012-01"] * 20)
    scores = read_scores(rows)
    assert list(scores.scales.values()) == scales
    assert note in scores.notes[-1]
    assert "--scale" not in " ".join(read_scores(rows, scale=(0, 100)).notes)


def test_a_covariate_is_never_a_dimension():
    rows = table("standpoint,date,safe,greenery,cloud a,2010-01,4,1,2 a,2011-01,5,2,8")
    assert read_scores(rows, covariates=["Cloud", "greenery"]).dimensions == ("safe",)
    with pytest.raises(InputError, match="both a --dimension and a --covariate"):
        read_scores(rows, dimensions=["cloud"], covariates=["cloud"])
