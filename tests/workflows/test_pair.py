import shutil
from pathlib import Path

import pandas as pd
import pytest
from support.scenes import difference, photograph, save, world

import streetdiff
from streetdiff.errors import InputError
from streetdiff.panel.gates import Gates
from streetdiff.panel.pairs import read_pairs


def named(pairs):
    return [(Path(row.before).stem, Path(row.after).stem) for row in pairs.itertuples()]


def gates(result):
    return {Path(row.path).stem: row.gate for row in result.rejected.itertuples()}


def table(folder, text):
    """Write a frames table, and a photograph for each of its rows."""
    (folder / "frames.csv").write_text(text.replace(" ", "\n"))
    for name in pd.read_csv(folder / "frames.csv")["path"].dropna():
        save(folder / name, photograph(0, size=(64, 48)))
    return folder / "frames.csv"


def test_consecutive_months_pair_and_a_burst_counts_once(tmp_path):
    frames = table(
        tmp_path,
        "path,standpoint,date,heading c.jpg,s,2021-01,94 a.jpg,s,2019-06-01,87 "
        "a2.jpg,s,2019-06-02,87 b.jpg,s,2020-03,90 back.jpg,s,2019-09,270 undated.jpg,s,,90",
    )
    result = streetdiff.pair(frames, out=tmp_path / "out")
    assert named(result.pairs) == [("a", "b"), ("b", "c")]
    assert gates(result) == {"a2": "burst", "back": "heading", "undated": "date"}


def test_spaces_accents_heic_and_webp_from_two_folders_to_pairs(cli, tmp_path):
    old, new = tmp_path / "été 2019", tmp_path / "año 2023"
    save(old / "rue d'Orle\N{COMBINING ACUTE ACCENT}ans 街.HEIC", photograph(0, size=(64, 48)))
    save(new / "Rue d'Orléans 街.webp", photograph(0, size=(64, 48)))
    assert cli("pair", old, new, "--out", tmp_path / "résultat #1").status == 0
    (pair,) = read_pairs(tmp_path / "résultat #1" / "pairs.csv")
    assert difference(pair.before.picture.load(), pair.after.picture.load()) < 12


def test_view_missing_at_one_visit_is_not_bridged(tmp_path):
    frames = table(
        tmp_path,
        "path,standpoint,date,heading n1.jpg,s,2019-06,0 n2.jpg,s,2020-06,0 n3.jpg,s,2021-06,0 "
        "s1.jpg,s,2019-06,180 s3.jpg,s,2021-06,180",
    )
    assert named(streetdiff.pair(frames, out=tmp_path / "out").pairs) == [
        ("n1", "n2"),
        ("n2", "n3"),
    ]


@pytest.mark.parametrize(
    ("options", "expected", "removed"),
    [
        ({"same_season": True}, [("b", "d")], {"a": "season", "c": "season"}),
        ({"min_gap_days": 365}, [("a", "d")], {"b": "time_gap", "c": "time_gap"}),
    ],
)
def test_time_gates_apply_at_named_standpoints(tmp_path, options, expected, removed):
    frames = table(
        tmp_path,
        "path,standpoint,date a.jpg,s,2019-01 b.jpg,s,2019-06 c.jpg,s,2019-10 d.jpg,s,2020-07",
    )
    result = streetdiff.pair(frames, out=tmp_path / "out", gates=Gates(**options))
    assert (named(result.pairs), gates(result)) == (expected, removed)


def test_unreadable_photographs_are_listed_and_their_neighbours_pair(cli, tmp_path):
    frames = table(
        tmp_path,
        "path,standpoint,date a.jpg,s,2019-01 half.jpg,s,2019-06 "
        "gone.jpg,s,2019-10 d.jpg,s,2020-07",
    )
    (tmp_path / "gone.jpg").unlink()
    (tmp_path / "half.jpg").write_bytes((tmp_path / "a.jpg").read_bytes()[:900])
    ran = cli("pair", frames, "--out", tmp_path / "out", "--json")
    assert (ran.status, ran.json["failed"]) == (1, 2)
    assert "gone.jpg: there is no such file" in ran.err
    assert "half.jpg" in ran.err
    assert named(pd.read_csv(tmp_path / "out" / "pairs.csv")) == [("a", "d")]


def test_pairs_table_carries_the_cameras_and_moves_with_its_photographs(tmp_path):
    (home := tmp_path / "home").mkdir()
    frames = table(
        home,
        "path,lat,lon,date,heading,hfov,projection a.jpg,48,7,2019-06,87,61, "
        "b.jpg,48.00002,7,2021-06,300,,Spherical far.jpg,48.0002,7,2021-06,87,61,",
    )
    save(home / "b.jpg", world())
    result = streetdiff.pair(frames, out=home / "out")
    (miss,) = result.rejected.itertuples()
    assert (miss.gate, Path(miss.candidate).stem, round(miss.distance_m)) == ("distance", "b", 20)
    (pair,) = read_pairs(home.rename(tmp_path / "moved") / "out" / "pairs.csv")
    before, after = pair.before.camera(), pair.after.camera()
    assert (before.hfov_deg, before.heading_deg) == pytest.approx((61, 87), abs=0.01)
    assert (after.is_panorama, after.heading_deg) == (True, 300)
    again = streetdiff.pair(tmp_path / "moved" / "out" / "frames.csv", out=tmp_path / "again")
    assert again.pairs["id"].tolist() == [pair.id]


def test_subfolders_are_standpoints_and_exif_dates_beat_names(tmp_path):
    save(tmp_path / "in/mill/2025-01 export.jpg", photograph(0), date="2018:05:01 09:00:00")
    save(tmp_path / "in/mill/2020-06.jpg", photograph(0))
    result = streetdiff.pair(tmp_path / "in", out=tmp_path / "out")
    assert result.pairs["id"].tolist() == ["mill_2018-05_2020-06"]


def test_output_inside_the_folder_is_not_taken_for_photographs(tmp_path):
    for name in ("mill/2019-06.jpg", "mill/2020-06.jpg"):
        save(tmp_path / name, photograph(0))
    streetdiff.pair(tmp_path, out=tmp_path / "out")
    save(tmp_path / "out/mill_2019-06_2020-06/mask.png", photograph(0))
    assert streetdiff.pair(tmp_path, out=tmp_path / "out").summary["frames"] == 2


def test_heap_pairs_by_exif_position(tmp_path):
    for name, year, lat in [("a", 2019, 48), ("b", 2021, 48.00003), ("c", 2021, 48.1)]:
        tags = {"date": f"{year}:06:01 09:00:00", "at": (lat, -7), "heading": 90}
        save(tmp_path / "in" / f"{name}.jpg", photograph(0), **tags)
    result = streetdiff.pair(tmp_path / "in", out=tmp_path / "out")
    assert (named(result.pairs), gates(result)) == ([("a", "b")], {"c": "distance"})


def test_two_folders_need_no_dates(tmp_path):
    for name in ("old/a.jpg", "new/a.png", "new/extra.jpg"):
        save(tmp_path / name, photograph(0))
    result = streetdiff.pair(tmp_path / "old", tmp_path / "new", out=tmp_path / "out")
    (row,) = result.pairs.itertuples()
    assert (row.id, Path(row.before).parent.name, pd.isna(row.before_date)) == ("a", "old", True)
    assert "no photograph of this name" in result.rejected["reason"].item()


def test_table_can_be_paired_before_its_photographs_exist(tmp_path):
    frames = pd.DataFrame({"path": ["a", "b"], "lat": 1, "lon": 2, "date": ["2019-06", "06/2021"]})
    result = streetdiff.pair(frames, out=tmp_path)
    assert (named(result.pairs), result.complete) == ([("a", "b")], True)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg,48,7,2019-06 b.jpg,49,7,2021-06", "within 10 m"),
        ("a.jpg,48,7, b.jpg,48,7,1970-01-01", "no date"),
        ("a.jpg,,,2019-06 b.jpg,,,2021-06", "neither a standpoint nor a position"),
    ],
)
def test_empty_result_names_what_removed_the_last_row(tmp_path, rows, cause):
    frames = table(tmp_path, f"path,lat,lon,date {rows}")
    assert cause in streetdiff.pair(frames, out=tmp_path / "out").headline


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,date a.jpg,2019-06", "no column standpoint, or lat and lon"),
        ("path,date,lat a.jpg,2019-06,4", "only one of the columns lat and lon"),
        ("path,date,standpoint,projection a.jpg,2019-06,s,cube", "row 2, column projection"),
        ("path,date,standpoint,hfov a.jpg,2019-06,s,200", "row 2, column hfov"),
        ("path,date,standpoint,change_point a.jpg,2019-06,s, b.jpg,2020-06,s,1", "ones and blanks"),
    ],
)
def test_unusable_table_is_refused_before_anything_is_written(cli, tmp_path, text, message):
    ran = cli("pair", table(tmp_path, text), "--out", tmp_path / "out")
    assert (ran.status, (tmp_path / "out").exists()) == (2, False)
    assert message in ran.err


@pytest.mark.parametrize("ids", [["../up"], ["a/b"], [".."], ["same", "same"]])
def test_pair_id_must_name_one_folder(ids):
    with pytest.raises(InputError, match="column id"):
        read_pairs(pd.DataFrame({"id": ids, "before": "a.jpg", "after": "b.jpg"}))


def test_photographs_with_only_dates_pair_by_appearance(tmp_path):
    shots = {"a_2019-06": (0, 0), "b_2019-06": (0, 1), "c_2021-06": (6, 1), "d_2021-06": (4, 0)}
    for name, (heading, seed) in (shots | {"e_2021-06": (14, 0)}).items():
        save(tmp_path / "in" / f"{name}.jpg", photograph(heading, seed=seed))
    result = streetdiff.pair(tmp_path / "in", out=tmp_path / "out")
    assert named(result.pairs) == [("a_2019-06", "d_2021-06"), ("b_2019-06", "c_2021-06")]
    assert gates(result) == {"e_2021-06": "burst"}


def test_two_walks_pair_by_appearance_and_a_strange_street_does_not(data, tmp_path):
    for side, walk in {"old": "day_left", "new": "day_right"}.items():
        (tmp_path / side).mkdir()
        for place in (5, 25, 45):
            source = data / "gardens_point" / walk / f"Image{place:03}.jpg"
            shutil.copy(source, tmp_path / side / f"{side}{place}.jpg")
    shutil.copy(tmp_path / "new/new5.jpg", tmp_path / "new/twin.jpg")
    shutil.copy(data / "michigan/place1/visit01.jpg", tmp_path / "new/strange.jpg")
    result = streetdiff.pair(tmp_path / "old", tmp_path / "new", out=tmp_path / "out")
    expected = {(f"old{place}", f"new{place}") for place in (5, 25, 45)} | {("old5", "twin")}
    assert (set(named(result.pairs)), gates(result)) == (expected, {"strange": "appearance"})


@pytest.mark.parametrize("place", [{"standpoint": "s"}, {"lat": 48, "lon": 7}])
def test_visits_within_a_month_pair_when_asked(tmp_path, place):
    dates = ["2019-06-01 09:00", "2019-06-01 17:00", "2019-06-03", "2019-06-15", "2019-08-01"]
    frames = pd.DataFrame({"path": list("abcde"), "date": dates, **place})
    options = {"out": tmp_path, "table_only": True}
    assert named(streetdiff.pair(frames, **options).pairs) == [("a", "e")]
    assert "--min-gap-days" in streetdiff.pair(frames[:4], overwrite=True, **options).headline
    asked = streetdiff.pair(frames, gates=Gates(min_gap_days=7), **options)
    assert (named(asked.pairs), gates(asked)) == (
        [("a", "d"), ("d", "e")],
        dict.fromkeys("bc", "burst"),
    )
    assert asked.pairs["id"][0].endswith("_2019-06-01_2019-06-15")
