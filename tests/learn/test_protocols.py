"""Each protocol against its rule, worked by hand or with Pillow and scikit-learn."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import f1_score, jaccard_score
from support.labelled import write_image

import streetdiff
from streetdiff import InputError, LabelSettings
from streetdiff.learn.bench import PROTOCOLS, Bench

PHOTO = np.full((8, 16, 3), 90)


def columns(start, stop, width=16, height=8):
    return np.tile(np.isin(np.arange(width), range(start, stop)), (height, 1)) * 255


def lay_out(root, folders, masks, photo=PHOTO):
    for name, mask in masks.items():
        for folder, pixels in zip(folders, (photo, photo, mask), strict=True):
            write_image(root / folder / f"{name}.png", pixels)
    return root


def predicted(root, masks):
    for name, mask in masks.items():
        write_image(root / "m" / f"{name}.png", mask)
    return root / "m"


def test_the_help_lists_every_protocol():
    assert all(name in streetdiff.evaluate.__doc__ for name in PROTOCOLS)


@pytest.mark.parametrize(
    ("protocol", "f1"),
    [
        (None, 0.4),
        ("c3po-vl-cmu-cd", 0.8 / 3),
        ("gescf", 1.25 / 3),
        ("bit-levir-cd", 2 * 4 / (10 + 11)),
        # The crop takes 4 of 512 columns from the left of each mask.
        ("rscd-vl-cmu-cd", 2 * (2 * 60 / (60 + 252)) / 3),
    ],
)
def test_the_same_masks_under_each_rule(tmp_path, protocol, f1):
    # Precision and recall are 1 and 1/4, then 1/4 and 1. The third pair is unchanged.
    truths = {"001_1_00_0": columns(0, 8), "002_1_00_0": columns(0, 2), "003_1_00_0": columns(0, 0)}
    marks = dict(zip(truths, (columns(0, 2), columns(0, 8), columns(0, 1)), strict=True))
    lay_out(tmp_path / "set" / "test", ("t0", "t1", "gt"), truths)
    lay_out(tmp_path / "set" / "train", ("t0", "t1", "gt"), {"004_1_00_0": columns(0, 4)})
    folder = predicted(tmp_path, marks | {"still": columns(0, 16)})
    photos = {
        side: [tmp_path / f"set/test/t{n}/001_1_00_0.png"]
        for n, side in enumerate(("before", "after"))
    }
    still = pd.DataFrame({"id": ["still"], "changed": 0} | photos)
    result = streetdiff.evaluate([tmp_path / "set", still], predictions=folder, protocol=protocol)
    assert result.f1 == result.models["f1"][0] == pytest.approx(f1)
    assert result.summary["false_alarms"]["called_changed"] == 2
    assert ("published on 429 pairs" in result.headline) == ("vl-cmu-cd" in (protocol or ""))


def test_pcd_has_five_folds_by_the_last_digit(tmp_path):
    masks = {f"{number:08}": 255 - columns(0, 4) for number in (1, 2, 13, 14)}
    lay_out(tmp_path / "set", ("t0", "t1", "ground_truth"), masks)
    folder = predicted(tmp_path, dict.fromkeys(masks, columns(0, 4)))
    result = streetdiff.evaluate(
        tmp_path / "set", predictions=folder, protocol="c3po-pcd", split="fold1"
    )
    assert (result.pairs["id"].tolist(), result.f1) == (["00000002", "00000013"], 1)


def test_pscd_is_cut_into_15_crops_of_the_first_mask(tmp_path):
    size, root = {"width": 1024, "height": 224}, tmp_path / "set"
    photo = np.dstack([np.tile(np.arange(1024) // 4, (224, 1))] * 3)
    lay_out(root, ("t0", "t1", "mask_t0"), dict.fromkeys("ab", columns(0, 100, **size)), photo)
    for name in "ab":
        write_image(root / "mask_t1" / f"{name}.png", columns(500, 600, **size))
    (listed := tmp_path / "test.index").write_text("b.png\n")
    # Crops start at 1, 58, 115 and so on. Only the first two hold change, 99 and 42 columns of it.
    folder = predicted(tmp_path, {"b": columns(0, 79, **size)})
    options = {"predictions": folder, "protocol": "rscd-pscd"}
    with pytest.raises(InputError, match=r"--split pscd\.test\.index"):
        streetdiff.evaluate(root, **options)
    result = streetdiff.evaluate(root, split=str(listed), **options)
    assert result.f1 == pytest.approx((2 * 78 / (78 + 99) + 2 * 21 / (21 + 42)) / 15)
    predicted(tmp_path, {"b.1": columns(0, 42, 224, 224)})
    assert streetdiff.evaluate(root, split=str(listed), **options).pairs["f1"][1] == 1
    bench = Bench.of(
        root, LabelSettings(), PROTOCOLS["rscd-pscd"], split="all", limit=1, threshold=0
    )
    assert bench.pairs[14].mask_side == "before"
    assert np.array_equal(bench.pairs[14].pair.after.picture.load(), photo[:, 799:1023])


def test_changesim_keeps_its_kinds_and_only_its_test_sequences(tmp_path):
    colours = np.array([(0, 0, 0), (81, 38, 0), (41, 36, 132), (25, 48, 16), (131, 192, 13)])
    truth, guess = np.random.default_rng(0).integers(-8, 5, (2, 7, 13)).clip(0).astype(np.uint8)
    folders = ("t0/rgb", "rgb", "change_segmentation")
    for sequence in ("Warehouse_6/Seq_0", "Warehouse_6/Seq_0_dark", "Warehouse_5/Seq_1"):
        lay_out(tmp_path / "set" / sequence, folders, {"1": colours[truth]})
    flat = [np.ravel(Image.fromarray(m).resize((320, 240), Image.NEAREST)) for m in (truth, guess)]

    def summary(protocol, mask):
        folder = predicted(tmp_path, {"Warehouse_6_Seq_0_1": mask})
        return streetdiff.evaluate(tmp_path / "set", predictions=folder, protocol=protocol).summary

    for mask in (guess, colours[guess]):
        five = summary("changesim", mask)
        assert (five["pairs"], five["classes"][3]["class"]) == (1, "rotated")
        assert five["mean_iou"] == pytest.approx(jaccard_score(*flat, average="macro"))
    binary = summary("changesim-binary", colours[guess])
    assert binary["macro_f1"] == pytest.approx(f1_score(*np.sign(flat), average="macro"))
    with pytest.raises(InputError, match="changesim-binary"):
        streetdiff.evaluate(tmp_path / "set", protocol="changesim")


def test_nyc_cd_counts_what_is_not_in_view_and_vehicles_as_objects(tmp_path):
    truth, guess = np.uint8([[0, 0, 1, 1, 2, 2, 3, 3]]), np.uint8([[0, 3, 1, 4, 2, 0, 3, 3]])
    lay_out(tmp_path / "set", ("A", "B", "label"), {"a": truth})
    folder = predicted(tmp_path, {"a": guess})
    summary = streetdiff.evaluate(tmp_path / "set", predictions=folder, protocol="nyc-cd").summary
    assert summary["f1"] == pytest.approx(5 / 6)
    assert summary["macro_f1"] == pytest.approx((1 / 2 + 1 + 2 / 3 + 4 / 5) / 4)
