import json
import math

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pycocotools.coco import COCO
from support.panels import street
from support.pixel_detector import with_object
from support.review_page import decide
from support.scenes import save

import streetdiff
from streetdiff.detect.corrections import Add, Classify, Describe, Judge, Weigh
from streetdiff.detect.detection import MaskClass, encode_map
from streetdiff.learn.reviews import places, splits

FIRST, SECOND = "s0_2020-06_2022-06", "s4_2020-06_2022-06"
FALSE = Classify((0, 1), MaskClass.UNCHANGED)


def features(root, **options):
    path = streetdiff.export(root, format="geojson", **options).path
    return json.loads(path.read_text())["features"]


def test_geojson_has_the_cameras_position_and_the_reviews_corrections(study):
    assert [one["properties"]["labels"] for one in features(study)] == ["model-labelled"] * 2
    decide(study, FIRST, FALSE)
    decide(study, SECOND, Describe((0, 1), "café"), Weigh(True), Judge("accepted"))
    (feature,) = features(study)
    assert feature["geometry"] == {"type": "Point", "coordinates": [13, 52.004]}
    expected = {
        "name": "café",
        "status": "lasting",
        "last_seen_absent": "2020-06-01",
        "first_seen": "2022-06-01",
        "still_there": True,
        "substantial": True,
        "labels": "reviewed",
        "bearing_deg": None,
    }
    assert feature["properties"].items() >= expected.items()


def test_bearing_and_position_come_from_exif(detector, tmp_path):
    # An 18 mm lens spans 90°, so its focal length is half the width: 48 pixels here.
    tags = {"heading": 350, "focal_35mm": 18, "at": (-33.5, -70.25)}
    save(tmp_path / "a.png", street(1), date="2019:03:04 10:00:00", heading=None)
    save(tmp_path / "b.png", with_object(street(1), (62, 22, 82, 42)), **tags)
    streetdiff.compare(tmp_path / "a.png", tmp_path / "b.png", out=tmp_path / "out", vlm="none")
    (feature,) = features(tmp_path / "out", out=tmp_path / "map.geojson")
    about = feature["properties"]
    assert about["bearing_deg"] == pytest.approx(math.degrees(math.atan(24 / 48)) - 10, abs=1.2)
    assert feature["geometry"]["coordinates"] == [-70.25, -33.5]
    assert (about["status"], about["last_seen_absent"]) == ("unconfirmed", "2019-03-04")


def test_object_in_a_panorama_has_its_bearing_and_is_told_once(detector, tmp_path):
    plain = np.full((256, 512, 3), 90, np.uint8)
    # The centre column faces east, so column 320 faces 135°, where two views overlap.
    built = with_object(plain, (316, 118, 324, 138))
    paths = [save(tmp_path / f"{n}.png", p) for n, p in enumerate([plain, built, built.copy()])]
    frames = pd.DataFrame({"path": paths, "date": ["2020-06", "2021-06", "2022-06"]})
    frames = frames.assign(standpoint="s", heading=90, hfov=360)
    streetdiff.study(frames, out=tmp_path / "out", vlm="none")
    (feature,) = features(tmp_path / "out")
    assert feature["properties"]["bearing_deg"] == pytest.approx(135, abs=1)
    assert (feature["properties"]["status"], feature["geometry"]) == ("lasting", None)


def test_panorama_paired_with_a_flat_photograph_is_exported_as_their_view(detector, tmp_path):
    plain = np.full((256, 512, 3), 90, np.uint8)
    paths = [save(tmp_path / "old.png", plain), save(tmp_path / "new.png", plain[:120, :160])]
    cameras = {"before_hfov": 360, "before_heading": 0, "after_hfov": 90, "after_heading": 90}
    pairs = pd.DataFrame([{"id": "a", "before": paths[0], "after": paths[1], **cameras}])
    streetdiff.compare(pairs=pairs, out=tmp_path / "out", vlm="none")
    due_east = np.zeros((256, 512), np.uint8)
    due_east[118:138, 374:394] = 255
    addition = Add((0, 1), "before", encode_map(due_east), (0.75, 0.5), 0)
    decide(tmp_path / "out", "a", addition, Judge("accepted"))

    path = streetdiff.export(tmp_path / "out", format="dataset").path

    files = pd.read_csv(path).loc[0, ["before", "after", "mask"]]
    before, after, mask = (np.array(Image.open(path.parent / file)) for file in files)
    assert before.shape[:2] == after.shape[:2] == mask.shape
    assert np.argwhere(mask == 1).mean(axis=0) / mask.shape == pytest.approx([0.5, 0.5], abs=0.02)
    assert features(tmp_path / "out")[0]["properties"]["bearing_deg"] == pytest.approx(90, abs=1)


def test_coco_outlines_decode_to_the_masks(study):
    decide(study, FIRST, Judge("discarded"))
    path = streetdiff.export(study, format="coco").path
    coco = COCO(path)
    (annotation,) = coco.loadAnns(coco.getAnnIds())
    image = coco.imgs[annotation["image_id"]]
    assert (len(coco.imgs), image["pair"], image["side"]) == (30, SECOND, "after")
    assert Image.open(path.parent / image["file_name"]).size == (image["width"], image["height"])
    assert (annotation["bbox"], annotation["area"]) == ([20, 10, 30, 30], 900)
    truth = np.array(Image.open(study / "pairs" / SECOND / "mask.png"))
    assert (coco.annToMask(annotation) == truth).all()


def test_data_set_holds_the_accepted_pairs_as_corrected_and_counts_the_corrections(study, cli):
    ran = cli("export", study, "--format", "dataset")
    assert (ran.status, "has been accepted" in ran.err) == (2, True)
    decide(study, FIRST, Describe((0, 1), "=bus shelter"), Judge("accepted"))
    decide(study, SECOND, FALSE, Judge("accepted"))
    decide(study, "s1_2020-06_2022-06", Judge("discarded"))
    out = study.parent / "labelled"

    counts = cli("export", study, "--format", "dataset", "--out", out, "--json").json

    rows = pd.read_csv(out / "pairs.csv").set_index("id")
    assert [np.array(Image.open(out / mask)).sum() for mask in rows["mask"]] == [900, 0]
    assert rows.loc[FIRST, ["objects", "caption"]].tolist() == ["'=bus shelter appeared", "a kiosk"]
    expected = {"pairs": 16, "accepted": 2, "discarded": 1, "objects_removed": 1, "with_objects": 1}
    assert counts.items() >= (expected | {"captions_invented": 2, "captions_missed": 1}).items()

    decide(study, SECOND, Judge("discarded"))
    streetdiff.export(study, format="dataset", out=out)
    assert [len(list((out / kind).iterdir())) for kind in ("images", "masks")] == [2, 1]

    everything = pd.read_csv(streetdiff.export(study, format="dataset", unreviewed=True).path)
    assert everything["labels"].value_counts().to_dict() == {"model-labelled": 13, "reviewed": 1}
    assert everything.groupby(everything["id"].str[:2])["split"].nunique().max() == 1
    assert everything.set_index("id")["split"][FIRST] == rows["split"][FIRST]


def test_pairs_that_share_a_photograph_a_standpoint_or_a_spot_are_one_place():
    rows = [
        ("a", "1", "2", None, None),
        ("b", "2", "3", None, None),
        ("c", "4", "5", "square", None),
        ("d", "6", "7", "square", 50.0),
        ("e", "8", "9", None, 50.0002),  # 22 m north
        ("f", "10", "11", None, 50.001),
        ("g", "12", "13", None, None),
    ]
    pairs = pd.DataFrame(rows, columns=["id", "before", "after", "standpoint", "lat"])
    assert places(pairs.assign(lon=4.0)) == list("aacccfg")


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ([1] * 100, {"train": 70, "test": 20, "val": 10}),
        ([1] * 3, {"train": 2, "test": 1}),
        ([50], {"train": 50}),
    ],
)
def test_splits_come_near_their_shares_and_leave_something_to_train_on(sizes, expected):
    place_of = [f"p{number}" for number, size in enumerate(sizes) for _ in range(size)]
    assert pd.Series(splits(place_of)).value_counts().to_dict() == expected


def test_release_regenerates_every_table_with_no_image_or_local_path(study, tmp_path):
    decide(study, FIRST, Weigh(True))
    release = streetdiff.export(study, format="release", out=tmp_path / "release").path.parent

    again = streetdiff.analyze(release, out=tmp_path / "again")

    assert {"noise", "drift"} <= again.tables.keys()
    for name in again.tables:
        made, published = (root / "tables" / f"{name}.csv" for root in (tmp_path / "again", study))
        assert made.read_bytes() == published.read_bytes(), name
    for file in filter(lambda path: path.is_file(), release.rglob("*")):
        assert file.suffix in (".csv", ".json", ".jsonl", ".parquet", ".md", "")
        text = pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else file.read_text()
        assert not any(private in text for private in ("photos/", "base64", "127.0.0.1")), file
    replies = [json.loads(line) for line in (release / "replies.jsonl").read_text().splitlines()]
    scored = {one["images"][0]: one for one in replies if one["task"] == "perception"}
    for row in pd.read_parquet(release / "tables" / "scores_reviewed.parquet").itertuples():
        assert json.loads(scored[row.image]["reply"]["text"])["safe"]["score"] == row.safe
        assert "safe" in scored[row.image]["wording"]["prompt"]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--format", "coco", "--out", "{home}/photos"], "holds other files"),
        (["--format", "dataset", "--unreviewed", "--out", "{home}/study"], "being exported"),
        (["--format", "coco", "--out", "{home}/a.json"], "give --out a folder"),
        (["--format", "geojson", "--out", "{home}/study/summary.json"], "being exported"),
        (["--format", "coco", "--temporary"], "only to --format geojson"),
    ],
)
def test_export_overwrites_nothing_of_anothers(study, cli, arguments, advice):
    ran = cli("export", study, *(word.format(home=study.parent) for word in arguments))
    assert (ran.status, advice in ran.err) == (2, True)
