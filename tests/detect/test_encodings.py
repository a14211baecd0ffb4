"""A visit that a later run adds to a study, with the real detector."""

from unittest import mock

import pytest

import streetdiff
from streetdiff import DetectorSettings
from streetdiff.detect import encodings
from streetdiff.detect.default.detector import Detector
from streetdiff.models.dinov2 import Dinov2


@pytest.fixture
def studied(photo, tmp_path):
    """Studies the first few visits as a new process would, with nothing in the detector's memory.
    Gives the last pair's row, and the number of photographs that DINOv2 saw."""
    paths = [tmp_path / "copy.jpg", photo("bridge").path, photo("bridge_signs").path]
    paths[0].write_bytes(paths[1].read_bytes() + b"\0")
    encode = Dinov2.on_device

    def run(visits):
        rows = (f"a,{2020 + n}-06,{path}\n" for n, path in enumerate(paths[:visits]))
        (tmp_path / "panel.csv").write_text("standpoint,date,path\n" + "".join(rows))
        with (
            mock.patch(
                "streetdiff.detect.pipeline.detector_for", return_value=Detector(DetectorSettings())
            ),
            mock.patch.object(Dinov2, "on_device", autospec=True, side_effect=encode) as dino,
        ):
            result = streetdiff.study(tmp_path / "panel.csv", out=tmp_path / "out", vlm="none")
        latest = result.changes.sort_values("id").iloc[-1]
        return latest, dino.call_count / 2  # It sees each at two sizes.

    return run


def kept(tmp_path):
    return list((tmp_path / "out" / "store" / "encodings").glob("*"))


def test_a_further_visit_encodes_its_own_photograph_alone_and_is_judged_as_ever(
    studied, tmp_path, signs
):
    assert studied(2)[1] == 2
    (second,) = kept(tmp_path)
    pair, encoded = studied(3)
    assert (pair["verdict"], encoded) == ("changed", 1)
    assert pair["confidence"] == pytest.approx(signs[0].score, abs=1e-3)
    (third,) = kept(tmp_path)
    assert third != second


def test_a_damaged_encoding_is_made_again_and_a_full_folder_takes_no_more(
    studied, tmp_path, monkeypatch
):
    studied(2)
    (second,) = kept(tmp_path)
    second.write_bytes(second.read_bytes()[:1000])
    monkeypatch.setattr(encodings, "MOST_BYTES", 10**6)
    pair, encoded = studied(3)
    assert (pair["verdict"], encoded, kept(tmp_path)) == ("changed", 2, [])
