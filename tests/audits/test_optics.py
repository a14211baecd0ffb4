import math
import shutil

import pytest
from support import pixel_detector
from support.chat_server import SIGHT_PROBES, by_brightness
from support.pages import words_of
from support.redrawing import assert_report_restores
from support.scenes import SPHERE, difference, photograph, save, world

import streetdiff
from streetdiff.audits import optics
from streetdiff.imagery.perturbations import Base
from streetdiff.imagery.pictures import InMemory


@pytest.fixture
def panoramas(tmp_path):
    save(tmp_path / "in" / "round.jpg", world())
    save(tmp_path / "in" / "flat.jpg", photograph(0))
    return tmp_path / "in"


def test_the_cameras_and_the_residual_error_are_the_papers():
    def spans(camera):
        return [2 * math.degrees(math.atan(n / 2 / camera.pixels_per_radian)) for n in camera.size]

    assert spans(optics.NARROW) + spans(optics.WIDE) == pytest.approx([61, 48, 96, 64], abs=0.1)
    pairs = optics.pairs_of([Base(InMemory(world(), "round"), SPHERE)])
    first, second = (picture.load() for picture in pairs["round", "normalised"])
    size = first.shape[1::-1]
    assert difference(first, photograph(0, 61, size=size)) < 5
    assert difference(second, photograph(3.1, 61 * 1.06, size=size)) < 5


def test_a_model_fooled_by_framing_is_cured_by_normalising(serve, cli, panoramas, tmp_path):
    def script(call):
        if len(call.images) == 1:
            return by_brightness(call)
        changed = call.images[0].shape != call.images[1].shape
        return {"evidence": "", "changed": changed, "kinds": ["facade", "boundary"]}

    server = serve(script)
    audit = ("audit", "optics", panoramas, "--out", tmp_path / "out", "--json", *server.options)
    planned = cli(*audit, "--dry-run").json["calls"]
    result = cli(*audit).json
    assert {row["condition"]: row["rate"] for row in result["false_change"]} == {
        "raw": 1,
        "normalised": 0,
        "identical": 0,
    }
    assert {(row["condition"], row["kind"]) for row in result["kinds"]} == {
        ("raw", "facade"),
        ("raw", "boundary"),
    }
    assert planned - SIGHT_PROBES == len(server.calls) == 2 + 3 + 5  # Probe, pairs and frames.
    (inliers,) = result["keypoints"]
    assert min(inliers["raw"], inliers["normalised"]) > 30
    assert inliers["photograph"] == "round.jpg"
    assert str(panoramas) not in words_of(tmp_path / "out")
    shutil.rmtree(panoramas)
    assert_report_restores(tmp_path / "out")


def test_with_no_model_the_detector_is_audited(tmp_path):
    grey = save(tmp_path / "round.jpg", world()[..., [1, 1, 1]])
    with pixel_detector.installed() as detector:
        result = streetdiff.audit_optics(grey, out=tmp_path / "out", vlm="none")
    verdicts = result.tables["verdicts"]
    assert verdicts[["instrument", "condition", "verdict"]].to_numpy().tolist() == [
        ["detector", condition, "unchanged"] for condition in optics.CONDITIONS
    ]
    assert detector.pairs == 3


def test_flat_photographs_alone_are_refused(photographs, tmp_path):
    with pytest.raises(streetdiff.InputError, match="6: not an equirectangular panorama"):
        streetdiff.audit_optics(photographs, out=tmp_path / "out")
