import shutil
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import charts, scenes
from support.pixel_detector import with_object
from support.redrawing import assert_report_restores
from support.review_page import decide, finish
from support.scenes import save

import streetdiff
from streetdiff.detect.comparison import Comparison
from streetdiff.detect.corrections import Classify
from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map
from streetdiff.detect.rectify import Framing
from streetdiff.places.retrieval import Places, advise, ranks, recall


def photograph(heading_deg, seed):
    """With half its green in its red, so that nothing in it is the stand-in's magenta."""
    pixels = scenes.photograph(heading_deg, seed=seed)
    pixels[..., 0] = pixels[..., 0] // 2 + pixels[..., 1] // 2
    return pixels


def compared(mask_class=None, *, old_only=0, new_only=0, obstacle=None):
    """An object over a fifth of the frame, and these many of its ten columns out of view."""

    def ids(unseen):
        return encode_map(np.array([[255] * unseen + [0] * (8 - unseen) + [1, 1]], np.uint8))

    found = ChangedObject(1, mask_class, "altered", "thing", (0,) * 4, (0,) * 4, 0.9)
    detection = Detection((found,) * bool(mask_class), ids(new_only), ids(old_only), 1, obstacle)
    return Comparison(Framing(None, None), (detection,))


@pytest.mark.parametrize(
    ("comparison", "action", "because"),
    [
        (compared(), "keep", "Nothing lasting"),
        (compared(MaskClass.TRANSIENT), "keep", "Nothing lasting"),
        (compared(MaskClass.OBJECT), "replace", "1 altered"),
        (compared(MaskClass.OBJECT, old_only=6), "add", "60% of the old view"),
        (compared(new_only=5), "add", "50% of its view is new"),
        (compared(MaskClass.VEGETATION), "add", "Another season"),
        (compared(obstacle="Glare."), "add", "Glare."),
    ],
)
def test_only_a_change_in_full_view_replaces(comparison, action, because):
    advice = advise(comparison)
    assert (advice.action, because in advice.reason) == (action, True)


def test_panorama_of_which_half_could_not_be_compared_replaces_nothing():
    views = compared(MaskClass.OBJECT).detections + compared(obstacle="Glare.").detections
    comparison = mock.Mock(detections=views, verdict="changed", reason="")
    assert advise(comparison).action == "add"


def test_recall_counts_the_rank_of_the_first_right_photograph():
    rows = [  # The angle stands for a photograph's look.
        ("old", "a", "2020-01", 0),
        ("old", "b", "2020-01", 50),
        ("new", "a", "2021-06", 70),
        ("new", "c", "2021-06", 150),
        ("query", "a", "2021-07", 68),
        ("query", "b", "2020-02", 52),
        ("query", "c", "2021-07", 150),
        ("query", "nowhere", "2021-07", 0),
    ]
    frames = pd.DataFrame(rows, columns=["survey", "standpoint", "date", "angle"])
    frames = frames.assign(date=pd.to_datetime(frames["date"]), lat=np.nan, lon=np.nan)
    looks = np.c_[np.cos(np.radians(frames["angle"])), np.sin(np.radians(frames["angle"]))]
    old, query = (np.array(frames["survey"] == name) for name in ("old", "query"))

    table = recall(ranks(frames, looks, Places.of(frames, 25), query, {"old": old, "all": ~query}))

    found = table.set_index(["policy", "gap", "k"])["recall"]
    assert [found["old", "1–2 years", k] for k in (1, 5)] == [0, 1]
    assert (found["old", "0–3 months", 1], found["old", "new place", 20]) == (1, 0)
    assert (found["old", "all", 5], found["all", "all", 1]) == (pytest.approx(2 / 3), 1)


@pytest.fixture
def surveys(tmp_path):
    """Of four places, one stays, one changes, one is not seen again and one is new."""
    built = with_object(photograph(0, seed=2), (140, 100, 180, 140))
    shots = {
        "old": {1: photograph(0, seed=1), 2: photograph(0, seed=2), 3: photograph(0, seed=3)},
        "new": {1: photograph(1, seed=1), 2: built, 4: photograph(0, seed=4)},
        "queries": {place: photograph(3, seed=place) for place in (2, 4)},
    }
    for year, (survey, pictures) in enumerate(shots.items(), start=2020):
        for place, pixels in pictures.items():
            tags = {"date": f"{year}:06:01 12:00:00", "at": (50 + place / 100, 4)}
            save(tmp_path / survey / f"{survey}{place}.png", pixels, **tags)
    return [tmp_path / survey for survey in shots]


@pytest.mark.usefixtures("detector")
@charts.put_back()
def test_plan_gives_reasons_measures_recall_and_touches_no_photograph(surveys, tmp_path, cli):
    old, new, queries = surveys
    (new / "cut short.jpg").write_bytes(b"\xff\xd8\xff")
    files = {file: file.read_bytes() for file in tmp_path.glob("*/*")}
    out = tmp_path / "out"

    ran = cli("refresh", old, new, "--queries", queries, "--out", out, "--vlm", "none", "--json")

    assert (ran.status, "cut short.jpg" in ran.err) == (1, True)
    assert all(file.read_bytes() == content for file, content in files.items())
    plan = pd.read_csv(out / "plan.csv").fillna("")
    assert plan["reason"].all()
    assert plan[["action", "old", "new"]].to_numpy().tolist() == [
        ["replace", "../old/old2.png", "../new/new2.png"],
        ["add", "", "../new/new4.png"],
        ["keep", "../old/old1.png", "../new/new1.png"],
        ["keep", "../old/old3.png", ""],
    ]
    assert ran.json["sizes"] == {"never update": 3, "this plan": 4, "keep everything": 6}
    table = pd.read_csv(out / "tables" / "recall.csv").query("gap == 'all' and k == 20")
    assert table["recall"].tolist() == [0.5, 1, 1]

    decide(out, "new2", Classify((0, 1), MaskClass.UNCHANGED))
    finish(out)
    assert "Replace 0 of 3" in (out / "report.html").read_text()
    assert "Replace 1 of 3" not in (out / "report.html").read_text()
    assert list(pd.read_csv(out / "database.csv")["path"])[:2] == [
        "../old/old1.png",
        "../old/old2.png",
    ]
    assert pd.read_csv(out / "tables" / "recall.csv").query("gap == 'all' and k == 20")[
        "recall"
    ].tolist() == [0.5, 1, 1]
    assert (
        streetdiff.refresh(old, new, queries=queries, out=out, vlm="none").summary["replace"] == 0
    )

    assert_report_restores(out)

    later = streetdiff.refresh(out / "database.csv", queries, out=tmp_path / "later", vlm="none")
    assert later.summary["sizes"]["never update"] == 4


@pytest.mark.usefixtures("detector")
def test_latest_photograph_decides_so_a_passing_object_replaces_nothing(surveys, tmp_path):
    old, new, queries = surveys
    shutil.copy(queries / "queries2.png", new)
    plan = streetdiff.refresh(old, new, out=tmp_path / "out", vlm="none").plan
    assert "replace" not in set(plan["action"])
    assert plan.set_index("pair")["reason"]["new2"].startswith("A later")


@pytest.mark.usefixtures("detector")
def test_rerun_may_move_or_add_photographs_but_drops_none_unasked(surveys, tmp_path, cli):
    old, new, queries = surveys
    out = tmp_path / "out"

    def rerun(*options):
        return cli("refresh", old, new, "--out", out, "--vlm", "none", *options)

    assert rerun().status == 0
    new = new.rename(tmp_path / "acme ltd")
    assert rerun("--queries", queries).status == 0
    assert "acme" not in (out / "report.html").read_text()
    plan = (out / "plan.csv").read_text()
    assert "--overwrite" in rerun().err
    (new / "new4.png").unlink()
    ran = rerun("--queries", queries)
    assert (ran.status, "(new4.png)" in ran.err, (out / "plan.csv").read_text()) == (2, True, plan)
    assert rerun("--overwrite").status == 0
    assert "new4" not in (out / "plan.csv").read_text()
    assert not (out / "tables" / "recall.csv").exists()


@pytest.mark.usefixtures("detector")
def test_older_photograph_that_could_not_be_compared_is_added(surveys, tmp_path, detector):
    plain = detector.detect
    detector.detect = lambda *pair, **options: plain(*pair, **options).undecided("Glare.")
    plan = streetdiff.refresh(surveys[1], surveys[0], out=tmp_path / "out", vlm="none").plan
    assert plan.dropna()["action"].tolist() == ["add", "add"]


@pytest.mark.usefixtures("detector")
def test_surveys_with_no_place_in_common_are_added_up(surveys, tmp_path):
    old, new, _ = surveys
    for name in ("new1.png", "new2.png"):
        (new / name).unlink()
    summary = streetdiff.refresh(old, new, out=tmp_path / "out", vlm="none").summary
    assert (summary["keep"], summary["add"]) == (3, 1)


def test_queries_that_cannot_be_marked_are_refused(surveys, tmp_path, cli):
    old, new, queries = surveys
    for file in queries.iterdir():
        Image.open(file).save(file, exif=b"")
    for given, advice in ((new, "would find itself"), (queries, "could be marked right")):
        ran = cli(
            "refresh", old, new, "--queries", given, "--out", tmp_path / "out", "--vlm", "none"
        )
        assert (ran.status, advice in ran.err) == (2, True)
