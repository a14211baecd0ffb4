"""The default detector with its real networks, on scenes whose truth is known."""

import json

import cv2
import numpy as np
import pandas as pd
import pytest
from support import streets

from streetdiff import DetectorSettings
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile

BOARD = np.s_[200:270, 200:290]
FRONT = np.s_[170:390, 120:390]


def with_board(pixels, where=BOARD):
    board = np.full((140, 180, 3), (250, 210, 20), np.uint8)
    cv2.putText(board, "WORKS", (8, 85), cv2.FONT_HERSHEY_SIMPLEX, 1.5, (0, 0, 0), 5)
    pixels = pixels.copy()
    pixels[where] = cv2.resize(board, pixels[where].shape[1::-1], interpolation=cv2.INTER_AREA)
    return pixels


def iou(mask, where):
    truth = np.zeros_like(mask)
    truth[where] = True
    return (mask & truth).sum() / (mask | truth).sum()


@pytest.fixture(scope="module")
def boarded(photo):
    return InMemory(with_board(photo("lane").load()))


def test_a_new_object_is_outlined_on_both_photographs(detector, photo, boarded):
    shifted = InMemory(photo("lane").load()[20:, 60:].copy())
    detection = detector.detect(shifted, boarded)
    (found,) = detection.objects
    assert (detection.verdict, found.direction) == ("changed", "appeared")
    assert iou(detection.mask() == MaskClass.OBJECT, BOARD) > 0.85
    assert iou(detection.mask("before") == MaskClass.OBJECT, np.s_[180:250, 140:230]) > 0.6
    assert np.abs(np.subtract(found.bbox, (200, 200, 290, 270))).max() < 8
    assert np.reshape(detection.before_to_after, (2, 3)) @ (300, 300, 1) == pytest.approx(
        (360, 320), abs=6
    )


def test_a_missing_object_is_marked_where_it_stood(detector, photo, boarded):
    detection = detector.detect(boarded, photo("lane"))
    assert [found.direction for found in detection.objects] == ["removed"]
    assert iou(detection.mask() == MaskClass.OBJECT, BOARD) > 0.7


def test_an_object_on_a_quarter_percent_of_the_frame_is_found(detector, photo):
    small = np.s_[230:260, 300:336]
    detection = detector.detect(photo("lane"), InMemory(with_board(photo("lane").load(), small)))
    assert iou(detection.mask() == MaskClass.OBJECT, small) > 0.6


def test_an_object_outside_the_other_frame_is_not_change(detector, photo, boarded):
    detection = detector.detect(InMemory(photo("lane").load()[:, 330:].copy()), boarded)
    assert detection.verdict == "unchanged"
    assert (detection.mask()[BOARD] == MaskClass.NOT_IN_VIEW).all()
    assert detection.common_view == pytest.approx(1 - 330 / 751, abs=0.05)


def test_a_longer_lens_is_not_change(detector, photo):
    middle = cv2.resize(photo("bridge").load()[120:440, 180:600], (840, 640))
    detection = detector.detect(photo("bridge"), InMemory(middle))
    assert detection.verdict == "unchanged"
    assert iou(detection.mask("before") == 0, np.s_[120:440, 180:600]) > 0.75


def test_a_second_viewpoint_is_not_change(detector, photo):
    assert detector.detect(photo("lane"), photo("bridge")).verdict == "unchanged"


def test_different_places_cannot_be_told(detector, photo):
    detection = detector.detect(photo("offices"), photo("bridge"))
    assert (detection.verdict, detection.objects) == ("cannot_tell", ())
    assert "different places" in detection.reason


def test_positions_let_a_change_through_the_gate_but_prove_nothing_unchanged(photo, boarded):
    doubter, lane = Detector(DetectorSettings()), photo("lane")
    doubter.score["place"].weight.zero_()
    doubter.score["place"].bias.fill_(-1)
    assert doubter.detect(lane, boarded).verdict == "cannot_tell"
    assert doubter.detect(lane, boarded, placed=True).verdict == "changed"
    assert doubter.detect(lane, photo("bridge"), placed=True).verdict == "cannot_tell"


def test_two_rows_of_plain_walls_in_other_colours_are_not_one_place(detector):
    def row(seed):
        rng, pixels = np.random.default_rng(seed), np.full((360, 480, 3), 110, np.uint8)
        for left in range(0, 480, 80):
            pixels[:250, left : left + 80] = rng.integers(40, 230, 3)
        for x, y in rng.integers(0, (460, 230), (40, 2)):
            pixels[y : y + 14, x : x + 10] = rng.integers(0, 255, 3)
        return InMemory(pixels)

    assert detector.detect(row(0), row(1)).verdict == "cannot_tell"
    assert detector.detect(row(0), InMemory(row(0).load()[:, 30:].copy())).verdict == "unchanged"


@pytest.mark.parametrize("size", [(300, 400), (1, 1)])
def test_two_blank_frames_are_not_an_unchanged_street(detector, size):
    black, grey = (InMemory(np.full((*size, 3), level, np.uint8)) for level in (0, 9))
    detection = detector.detect(black, grey)
    assert (detection.verdict, detection.mask().shape) == ("cannot_tell", size)


def test_masks_have_the_size_of_a_large_photograph(detector, photo, boarded):
    large = InMemory(cv2.resize(boarded.load(), None, fx=4, fy=4))
    detection = detector.detect(photo("lane"), large)
    assert (detection.mask().shape, detection.mask("before").shape) == ((2252, 3004), (563, 751))
    assert iou(detection.mask() == MaskClass.OBJECT, np.s_[800:1080, 800:1160]) > 0.85


def test_surfaces_are_told_apart(detector, photo):
    surfaces = detector.surfaces(photo("bridge"))
    seen = [surfaces[y, x] for x, y in ((400, 50), (330, 500), (50, 200))]
    assert seen == [Surface.SKY, Surface.GROUND, Surface.BUILT]


def test_a_cyclist_is_not_construction(detector, data):
    names = "03b565dd-c427-4148-b5d1-ec2b39aff75a", "39f18706-4207-4019-a658-40274196e2b0"
    before, after = (PhotoFile(data / "berlin" / f"{name}.jpeg") for name in names)
    detection, torso = detector.detect(before, after), np.s_[600:750, 1420:1570]
    assert detection.verdict == "unchanged"
    assert (detection.mask()[torso] == MaskClass.TRANSIENT).mean() > 0.8
    assert detector.movers(after)[torso].mean() > 0.8


def test_an_empty_street_has_no_movers(detector, photo):
    assert not detector.movers(photo("bridge")).any()


def with_speed_limit(pixels, limit, centre):
    pixels = pixels.copy()
    cv2.circle(pixels, centre, 36, (200, 30, 30), cv2.FILLED, cv2.LINE_AA)
    cv2.circle(pixels, centre, 28, (235, 235, 235), cv2.FILLED, cv2.LINE_AA)
    corner = centre[0] - 20, centre[1] + 10
    cv2.putText(pixels, limit, corner, cv2.FONT_HERSHEY_DUPLEX, 1.0, (20, 20, 20), 2, cv2.LINE_AA)
    return InMemory(pixels)


def test_a_sign_is_altered_only_if_its_words_are(detector, photo):
    lane = photo("lane").load()
    before = with_speed_limit(lane[20:, 60:], "30", (190, 220))
    assert detector.detect(before, with_speed_limit(lane, "30", (256, 240))).verdict == "unchanged"
    (found,) = detector.detect(before, with_speed_limit(lane, "50", (256, 240))).lasting
    assert (found.direction, found.kind) == ("altered", "traffic sign")
    assert np.abs(np.subtract(found.bbox, (220, 204, 292, 276))).max() < 10


def test_two_things_side_by_side_are_two_objects(detector, photo):
    left, right = np.s_[330:400, 250:300], np.s_[335:400, 335:385]
    pixels = photo("lane").load().copy()
    for where, colour in ((left, (30, 130, 60)), (right, (30, 70, 170))):
        pixels[where] = colour
        pixels[where][:10] = np.divide(colour, 2)
    detection = detector.detect(photo("lane"), InMemory(pixels))
    masks = [detection.ids() == found.id for found in detection.lasting]
    assert all(max(iou(mask, where) for mask in masks) > 0.7 for where in (left, right))


def test_the_threshold_parts_the_three_answers_and_leaves_the_score_alone(detector, photo, boarded):
    def at(threshold):
        return Detector(DetectorSettings(alarm_threshold=threshold)).detect(photo("lane"), boarded)

    score = detector.detect(photo("lane"), boarded).score
    reached, missed, far_off = at(score), at(score + (1 - score) / 10), at(1.0)
    assert [each.verdict for each in (reached, missed, far_off)] == [
        "changed",
        "cannot_tell",
        "unchanged",
    ]
    assert [each.score for each in (reached, missed, far_off)] == pytest.approx([score] * 3)
    assert "of the after photograph" in missed.reason


def test_a_lower_threshold_puts_no_unchanged_pair_in_doubt(detector, photo):
    pair = photo("lane"), photo("bridge")
    lower = DetectorSettings(alarm_threshold=detector.detect(*pair).score + 0.01)
    assert Detector(lower).detect(*pair).verdict == "unchanged"


def test_an_ignored_part_is_out_of_view_in_both_photographs(detector, photo, boarded):
    masked = np.zeros((563, 751), bool)
    masked[190:280, 190:300] = True
    detection = detector.detect(photo("lane"), boarded, ignored={"after": masked})
    assert detection.verdict == "unchanged"
    for side in ("before", "after"):
        assert (detection.mask(side)[BOARD] == MaskClass.NOT_IN_VIEW).all()


@pytest.fixture(scope="module")
def avenue():
    """A rendered street, through a function of where the camera stands and what is put in it."""

    def seen(along_m, *things, new=False):
        street = streets.Street(30, seed=3)
        for thing in things:
            street.add(*thing)
        camera = Camera.pinhole((640, 400), 80, street.heading_deg(along_m))
        light = streets.EVENING if new else streets.Light()
        return InMemory(street.render(street.at(along_m, 1.5), camera, new=new, light=light))

    return seen


def test_a_kiosk_that_the_camera_has_passed_is_out_of_view_and_no_change(detector, avenue):
    kiosk = "kiosk", 9, 5.5
    before, after = avenue(0, kiosk), avenue(8, kiosk)
    on_kiosk = (before.load() != avenue(0).load()).any(axis=2)
    detection = detector.detect(before, after)
    assert not detection.lasting
    assert (detection.mask("before")[on_kiosk] == MaskClass.NOT_IN_VIEW).mean() > 0.5


def test_a_felled_tree_is_a_change_unless_trees_are_turned_off(detector, avenue):
    pair = avenue(0, ("tree", 16, -4.8)), avenue(1, new=True)
    found = detector.detect(*pair).lasting
    assert [(one.kind, one.direction) for one in found] == [("tree", "removed")]
    assert Detector(DetectorSettings(trees=False)).detect(*pair).verdict == "unchanged"


def test_a_repainted_front_is_a_change(detector, photo):
    lab = cv2.cvtColor(photo("lane").load(), cv2.COLOR_RGB2Lab)
    front = np.zeros(lab.shape[:2], bool)
    front[FRONT] = True
    lab[front, 1:] = 122, 95
    detection = detector.detect(photo("lane"), InMemory(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB)))
    assert (detection.mask()[front] == MaskClass.OBJECT).mean() > 0.5


def test_a_cleared_street_is_marked_throughout(detector, data):
    folder = data / "tsunami"
    row = pd.read_csv(folder / "pairs.csv", index_col="id").loc[94]
    before, after, mask = (PhotoFile(folder / row[name]) for name in ("before", "after", "mask"))
    detection = detector.detect(before, after)
    assert detection.verdict == "changed"
    assert iou(np.isin(detection.mask(), (1, 2, 4)), mask.load()[..., 0] > 127) > 0.6


def test_local_change_is_marked_beyond_the_things_that_were_found(detector, data):
    folder, part = data / "tsunami", np.s_[:, 320:640]
    row = pd.read_csv(folder / "pairs.csv", index_col="id").loc[50]
    *pair, mask = (PhotoFile(folder / row[x]).load()[part] for x in ("before", "after", "mask"))
    detection = detector.detect(*(InMemory(pixels.copy()) for pixels in pair))
    assert iou(np.isin(detection.mask(), (1, 2, 4)), mask[..., 0] > 127) > 0.6


def test_rubble_cleared_from_the_foot_of_standing_buildings_is_found(detector, data):
    folder, part = data / "tsunami", np.s_[:, 352:672]
    row = pd.read_csv(folder / "pairs.csv", index_col="id").loc[98]
    *pair, mask = (PhotoFile(folder / row[x]).load()[part] for x in ("before", "after", "mask"))
    detection = detector.detect(*(InMemory(pixels.copy()) for pixels in pair))
    assert detection.lasting[0].kind in ("rubbish", "construction site")
    assert detection.lasting[0].confidence > 0.8
    assert (mask[detection.mask() == MaskClass.OBJECT] > 127).mean() > 0.7


def test_trees_in_leaf_and_a_passing_car_are_no_change(detector, data):
    row = pd.read_csv(data / "unchanged.csv", index_col="id").loc["cmu-01"]
    detection = detector.detect(PhotoFile(data / row.before), PhotoFile(data / row.after))
    assert detection.score < 0.5
    assert not detection.lasting
    assert detection.mask()[382, 440] == MaskClass.TRANSIENT


@pytest.fixture(scope="module")
def car(data):
    """A real car, 300 px wide, with its mask as a fourth channel."""
    coco = json.loads((data / "facades" / "test" / "_annotations.coco.json").read_text())
    (car,) = (one["id"] for one in coco["categories"] if one["name"] == "car")
    cars = [one for one in coco["annotations"] if one["category_id"] == car]
    drawn = max((one for one in cars if min(one["bbox"]) > 10), key=lambda one: one["area"])
    name = next(one["file_name"] for one in coco["images"] if one["id"] == drawn["image_id"])
    source = PhotoFile(data / "facades" / "test" / name).load()
    outline = np.int32(drawn["segmentation"][0]).reshape(-1, 2)
    cut = np.dstack([source, cv2.fillPoly(np.zeros_like(source[..., 0]), [outline], 1)])
    left, top, width, height = cv2.boundingRect(outline)
    return cv2.resize(cut[top : top + height, left : left + width], (300, 300 * height // width))


def with_car(pixels, car):
    """The photograph with the car in its lane, and the car's mask."""
    layer = np.zeros((*pixels.shape[:2], 4), np.uint8)
    layer[500 - len(car) : 500, 120:420] = car
    return InMemory(np.where(layer[..., 3:], layer[..., :3], pixels)), layer[..., 3] > 0


def test_a_car_that_fills_the_lane_is_not_lasting(detector, photo, car):
    after, on_car = with_car(photo("bridge").load(), car)
    detection = detector.detect(photo("bridge"), after)
    assert detection.verdict == "unchanged"
    assert (detection.mask()[on_car] == MaskClass.TRANSIENT).mean() > 0.7


def test_a_board_behind_a_car_is_not_gone_but_out_of_view(detector, photo, car):
    where = np.s_[415:465, 235:305]
    before = InMemory(with_board(photo("bridge").load(), where))
    after, on_car = with_car(before.load(), car)
    assert on_car[where].all()
    assert detector.detect(before, photo("bridge")).lasting
    detection = detector.detect(before, after)
    assert not detection.lasting
    assert (detection.mask("before")[where] == MaskClass.NOT_IN_VIEW).mean() > 0.7
    assert (detection.mask()[on_car] == MaskClass.TRANSIENT).mean() > 0.7


def test_snow_and_a_low_sun_are_no_change(detector, data):
    visits = (PhotoFile(data / f"michigan/place1/visit0{n}.jpg") for n in (3, 4))
    assert detector.detect(*visits).verdict != "changed"
