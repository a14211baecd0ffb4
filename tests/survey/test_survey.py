"""`survey` as a command: what it refuses, and what it does with the method's findings."""

import json
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.chat_server import ChatServer
from support.registers import OPTIONS, Route, Street, Truth, finding, register

import streetdiff
from streetdiff.detect.settings import HEAD_WEIGHTS
from streetdiff.imagery.cameras import Camera
from streetdiff.runs import survey_things
from streetdiff.runs.survey import Shot

DRIVES = Path(__file__).with_name("format_1") / "drives"


@pytest.fixture
def street(tmp_path):
    return Street([Truth("bin", 5, 20, "o-"), Truth("bench", 5, 40, "-o")], [Route()] * 2, tmp_path)


def test_look_for_keeps_the_changes_that_its_words_describe(street, tmp_path, monkeypatch):
    def leads(self, view, phrases):
        return [-1, 0 if view.drive == 1 else -1]

    monkeypatch.setattr(survey_things.Recorder, "leads", leads)
    changes = street.survey(tmp_path / "out", look_for="crane, park seat").changes
    assert changes[["kind", "name"]].to_numpy().tolist() == [["bench", "park seat"]]


def test_the_judge_has_the_last_word_and_what_it_doubts_is_not_gone(street, tmp_path):
    def script(call):
        """It sees the bench come, and not the bin go."""
        navy = [
            (np.abs(image - np.array([0, 0, 128])).sum(axis=2) < 40).mean() for image in call.images
        ]
        finding = "changed" if navy[1] > navy[0] else "not_visible"
        return {"evidence": "", "finding": finding, "name": "Park bench."}

    listed = register(tmp_path / "r.csv", ("a", "bin", 5, 20))
    judge = streetdiff.DetectorSettings(judge=True)
    with ChatServer(script) as server:
        result = street.survey(
            tmp_path / "out", inventory=listed, detector=judge, vlm=server.settings()
        )
    assert (list(result.changes["name"]), list(result.assets["status"])) == (
        ["park bench"],
        ["not_seen"],
    )


def test_a_tuned_detector_is_said_to_be_of_no_use(street, tmp_path, caplog):
    (tuned := tmp_path / "tuned").mkdir()
    shutil.copy(HEAD_WEIGHTS, tuned)
    street.survey(tmp_path / "out", detector=tuned)
    assert "has no use for --detector" in caplog.text


def test_a_dry_run_counts_a_call_for_each_change_and_leaves_the_survey_as_it_is(street, tmp_path):
    def files():
        return {path: path.read_bytes() for path in (tmp_path / "out").glob("*.*")}

    street.survey(tmp_path / "out")
    written = files()
    dry, naming = (
        streetdiff.VlmSettings("local", dry_run=True),
        streetdiff.DetectorSettings(names=1),
    )
    plan = street.survey(tmp_path / "out", vlm=dry, detector=naming)
    assert (plan.summary["calls"], files()) == (2, written)


def test_what_is_amiss_with_the_inputs_is_said_before_any_work(street, tmp_path, caplog):
    tables = [pd.read_csv(table).drop(columns=["lat", "lon"]) for table in street.tables]
    with (
        mock.patch("streetdiff.places.routes.mapping.map_pass", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        streetdiff.survey(*tables, out=tmp_path / "out", **OPTIONS)
    assert "No pass has positions" in caplog.text

    listed, dry = register(tmp_path / "r.csv", ("a", "LB2", 5, 20)), {"dry_run": True}
    street.survey(tmp_path / "dry", inventory=listed, vlm=streetdiff.VlmSettings("local", **dry))
    assert 'not_seen: "LB2"' in caplog.text


def test_an_interrupted_survey_resumes_and_pays_for_no_name_twice(street, tmp_path):
    out, real = tmp_path / "out", survey_things.name_object

    def until_the_second(*question):
        if server.calls:
            raise KeyboardInterrupt
        return real(*question)

    with ChatServer(lambda call: {"name": "park bench"}) as server:
        with (
            mock.patch.object(survey_things, "name_object", until_the_second),
            pytest.raises(KeyboardInterrupt),
        ):
            street.survey(out, vlm=server.settings())
        with pytest.raises(streetdiff.InputError):
            streetdiff.export(out, format="csv")
        changes = street.survey(out, vlm=server.settings()).changes
    assert (list(changes["name"]), len(server.calls)) == (["park bench"] * 2, 2)


def test_an_edited_table_of_changes_is_replaced_only_when_asked(street, tmp_path):
    street.survey(out := tmp_path / "out")
    written = (table := out / "changes.csv").read_text()
    table.write_text(edited := written.replace("bench", "seat"))
    for again in (street.survey, streetdiff.report):
        with pytest.raises(streetdiff.InputError, match=r"changes\.csv.*--overwrite"):
            again(out)
    assert table.read_text() == edited
    streetdiff.report(out, overwrite=True)
    assert table.read_text() == written


def test_a_panorama_gives_a_view_of_the_thing_even_across_its_seam(tmp_path):
    pixels = np.zeros((400, 800, 3), np.uint8)
    pixels[190:230, -10:] = pixels[190:230, :10] = 255
    Image.fromarray(pixels).save(path := tmp_path / "sphere.png")
    shot = Shot("sphere", path, Camera("equirectangular", (800, 400), heading_deg=30), None)
    view = survey_things.view_of(tmp_path, 0, shot, (790 / 800, 190 / 400, 810 / 800, 230 / 400))
    picture = Image.open(tmp_path / view.picture).convert("L")
    white = np.divide(picture.point(lambda level: level > 128).getbbox(), picture.size * 2)
    assert survey_things.box_of(view) == pytest.approx(white, abs=0.01)


def test_with_no_positions_changes_are_listed_by_frame(tmp_path):
    old, new = sorted((DRIVES.with_name("survey") / "frames").iterdir())
    shutil.copytree(new, walk := tmp_path / "client walk")
    (walk / "broken.jpg").write_text("<html>")
    with finding(("appeared", "bin", ())):
        streetdiff.survey(old, walk, out=(out := tmp_path / "out"), **OPTIONS)
    layer = json.loads((out / "changes.geojson").read_text())["features"]
    assert layer
    assert all(
        one["geometry"] is None and (walk / one["properties"]["new_frame"]).is_file()
        for one in layer
    )
    with pytest.raises(streetdiff.InputError, match="has a position"):
        streetdiff.export(out, format="maproulette")

    streetdiff.export(out, format="csv", out=tmp_path / "sent" / "far" / "changes.csv")
    streetdiff.export(out, format="worklist", out=tmp_path / "sent" / "far")
    sent = [*out.glob("[a-z]*.*"), *tmp_path.glob("sent/far/*.*")]
    text = "".join(file.read_text() for file in sent)
    assert "broken.jpg" in text
    assert not [name for name in ("client walk", "format_1", tmp_path.name) if name in text]


def test_routes_that_never_meet_are_named(cli, tmp_path):
    drives = shutil.copytree(DRIVES, tmp_path / "drives")
    track = drives / "new.gpx"
    track.write_text(track.read_text().replace('lat="50.', 'lat="51.'))
    ran = cli(
        "survey", drives / "old.mp4", drives / "new.mp4", "--hfov", 80, "--out", tmp_path / "out"
    )
    assert ran.status == 2
    assert "never meet" in ran.err
    assert "111 km apart" in ran.err


def test_the_demo_drives_never_replace_a_users_own(cli, tmp_path):
    assert cli("demo-drives", "--out", tmp_path).status == 0
    assert {file.suffix for file in tmp_path.iterdir()} == {".mp4", ".gpx", ".csv"}
    (tmp_path / "old.mp4").write_bytes(b"mine")
    assert cli("demo-drives", "--out", tmp_path).status == 2
    assert (tmp_path / "old.mp4").read_bytes() == b"mine"
