import numpy as np
import pandas as pd
import pytest
from support.labelled import write_image

from streetdiff.errors import InputError
from streetdiff.learn.datasets import read_datasets, with_validation
from streetdiff.learn.examples import Example, facing_labels, sides_labelled
from streetdiff.learn.labels import LabelSettings

CHANGE = np.zeros((8, 8), np.uint8)
CHANGE[2:5, 3:7] = 1
OLD, NEW = np.full((8, 8, 3), 50), np.full((8, 8, 3), 200)
WHITE = CHANGE * 255
TOP = np.arange(8)[:, None] < 3

SEQUENCE = "Query/Query_Seq_Test/Warehouse_6/Seq_0"
# For each: its files, and the split and mask side that they stand for.
LAYOUTS = {
    "vl_cmu_cd": (
        {f"test/{d}/007_1_03_0.png": p for d, p in (("t0", OLD), ("t1", NEW), ("mask", WHITE))},
        ("test", "before"),
    ),
    "vl_cmu_cd_raw": (
        {
            "007/RGB/1_03.png": OLD,
            "007/RGB/2_03.png": NEW,
            "007/GT/gt03.png": np.where(CHANGE, 76, 255 * TOP),
        },
        (None, "before"),
    ),
    "pcd": ({"t1/a.jpg": OLD, "t0/a.jpg": NEW, "ground_truth/a.bmp": 255 - WHITE}, (None, "after")),
    "pscd": (
        {
            "t0/a.png": OLD,
            "t1/a.png": NEW,
            "mask_t0/a.png": WHITE * TOP,
            "mask_t1/a.png": WHITE * ~TOP,
        },
        (None, "after"),
    ),
    "change_vpr": (
        {"SF-XL/t0/a.png": OLD, "SF-XL/t1/a.png": NEW, "SF-XL/mask/a.png": WHITE},
        (None, "after"),
    ),
    "change_sim": (
        {
            f"{SEQUENCE}/t0/rgb/1.png": OLD,
            f"{SEQUENCE}/rgb/1.png": NEW,
            f"{SEQUENCE}/change_segmentation/1.png": CHANGE[..., None]
            * np.where(TOP[..., None], (25, 48, 16), (131, 192, 13)),
        },
        ("test", "after"),
    ),
    **{
        name: (
            {f"val/{d}/a.png": p for d, p in zip(folders, (OLD, NEW, WHITE), strict=True)},
            ("val", "after"),
        )
        for name, folders in {
            "levir_cd": ("A", "B", "label"),
            "s2looking": ("Image1", "Image2", "label"),
            "sysu_cd": ("time1", "time2", "label"),
            "cdd": ("A", "B", "OUT"),
        }.items()
    },
}


def lay_out(root, files):
    for name, pixels in files.items():
        write_image(root / name, pixels)
    return root


def read(source, **settings):
    return read_datasets([source], LabelSettings(**settings))


def table(ids="abc", **columns):
    files = {side: [f"{side}/{name}.png" for name in ids] for side in ("before", "after")}
    return pd.DataFrame({"id": list(ids), **files, "mask": None} | columns)


@pytest.mark.parametrize("name", LAYOUTS)
def test_each_benchmark_layout_gives_the_same_pair(tmp_path, name):
    files, expected = LAYOUTS[name]
    (one,) = read(lay_out(tmp_path, files))
    assert one.pair.before.picture.load().mean() < 60 < one.pair.after.picture.load().mean()
    assert np.array_equal(one.truth((8, 8)), CHANGE)
    assert (one.split, one.mask_side) == expected


def test_swapping_leaves_the_mask_on_its_own_photograph(tmp_path):
    (one,) = read(lay_out(tmp_path, LAYOUTS["change_vpr"][0]), swap=True)
    assert (one.mask_side, one.labelled_picture.load().mean()) == ("before", 200)


def test_each_of_pscds_masks_is_learned_on_its_own_photograph(tmp_path):
    for number, time in enumerate(("t0", "t1")):
        write_image(tmp_path / time / "a.png", np.full((4, 4, 3), number))
        write_image(tmp_path / f"mask_{time}" / "a.png", np.eye(4, k=number) * 255)
    examples = list(facing_labels(map(Example.of, read_datasets([tmp_path], LabelSettings()))))
    assert sides_labelled(examples) == ("before", "after")
    for number, one in enumerate(examples):
        assert (one.after.load() == number).all()
        assert (one.labels((4, 4)) == np.eye(4, k=number)).all()


def test_a_table_and_a_list_of_ids_take_an_encoding(tmp_path):
    (table := tmp_path / "pairs.csv").write_text(
        "id,before,after,mask\nКиїв,a.png,b.png,\nЛьвів,a.png,c.png,", "cp1251"
    )
    (ids := tmp_path / "bad.txt").write_text("Київ", "cp1251")
    (kept,) = read_datasets([table], LabelSettings(exclude=ids), encoding="cp1251")
    assert kept.id == "Львів"


def test_files_pair_by_name_and_a_pair_without_its_mask_is_left_out(tmp_path, caplog):
    photos = {f"{side}/{name}.png": OLD for side in "AB" for name in "ab"}
    (one,) = read(lay_out(tmp_path, photos | {"label/b.png": WHITE}))
    assert (one.id, one.masks[0].name) == ("b", "b.png")
    assert "lacking a photograph or a mask: a" in caplog.text


def test_a_copy_of_pcd_must_be_told_its_polarity(tmp_path):
    lay_out(tmp_path, {"t0/a.jpg": OLD, "t1/a.jpg": NEW, "mask/a.png": 255 - WHITE})
    with pytest.raises(InputError, match="--mask-polarity"):
        read(tmp_path)
    assert np.array_equal(read(tmp_path, mask_polarity="black")[0].truth((8, 8)), CHANGE)


def test_a_table_of_mostly_white_masks_must_be_told_too(tmp_path):
    rows = table(mask=str(write_image(tmp_path / "mask.png", 255 - WHITE)))
    with pytest.raises(InputError, match="--mask-polarity"):
        read(rows)
    assert read(rows, mask_polarity="white")[0].truth((8, 8)).sum() == 64 - 12


def test_tsunami_in_its_own_layout_matches_its_table(data):
    listed = {one.id: one for one in read(data / "tsunami" / "pairs.csv")}
    native = read(data / "tsunami_native")
    assert len(native) == 2
    for one in native:
        assert (one.truth((1024, 224)) == listed[one.id].truth((1024, 224))).mean() > 0.995


def test_levir_takes_its_splits_from_its_file_names(data):
    splits = pd.Series([one.split for one in read(data / "levir")])
    assert splits.value_counts().to_dict() == {"test": 7, "train": 3, "val": 1}


def test_excluded_pairs_go_and_a_mistyped_id_is_refused(tmp_path):
    bad = tmp_path / "bad.txt"
    bad.write_text("id\r\n# misses the bin\r\na.png\r\n\r\nc, blurred\r\n", encoding="utf-8-sig")
    assert [one.id for one in read(table(), exclude=bad)] == ["b"]
    bad.write_text("a\nq\n")
    with pytest.raises(InputError, match="no pair has: q"):
        read(table(), exclude=bad)


def test_a_column_changed_labels_the_pairs_that_have_no_mask(caplog):
    def labels(rows):
        pairs = read_datasets([rows], LabelSettings(), pair_labels=True)
        return {one.id: (one.changed, one.pair_only) for one in pairs}

    rows = table(changed=["yes", "no", None])
    assert labels(rows.drop(columns="mask")) == {"a": (True, True), "b": (False, False)}
    assert "changed is blank: c" in caplog.text
    masked = labels(rows.assign(mask=["a.png", None, None]))
    assert masked == {"a": (True, False), "b": (False, False), "c": (False, False)}
    with pytest.raises(InputError, match="row 1, column mask: the pair is changed and has no mask"):
        read(rows)
    with pytest.raises(InputError, match="column id: it is blank"):
        labels(rows.drop(columns="mask").assign(id=["a", "b", None]))
    with pytest.raises(InputError, match=r"no column mask, nor changed"):
        labels(table().drop(columns="mask"))


def test_an_unknown_split_is_named_with_its_row():
    with pytest.raises(InputError, match='row 3, column split: "tset" is not one of'):
        read(table(split=["Train", "Validation", "tset"]))


def test_validation_takes_whole_places_from_the_training_rows_only():
    ids = [f"p{number}" for number in range(44)]
    rows = table(
        ids, place=[number // 2 for number in range(44)], split=["train"] * 40 + ["test"] * 4
    )
    split = {one.id: one.split for one in with_validation(read(rows), seed=0)}
    assert list(split.values()).count("val") == 6
    assert all(
        split[first] == split[second] for first, second in zip(ids[::2], ids[1::2], strict=True)
    )
    assert [split[name] for name in ids[40:]] == ["test"] * 4
    assert split == {one.id: one.split for one in with_validation(read(rows[::-1]), seed=0)}
