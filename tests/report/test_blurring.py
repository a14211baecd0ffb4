"""People and number plates are blurred in what is sent on, and nowhere else."""

import base64
import io
import json
import re
import shutil
from pathlib import Path
from unittest import mock

import cv2
import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import mannequin, pixel_detector
from support.chat_server import ChatServer
from support.mannequin import is_sharp, with_mannequin
from support.panels import observer, results_in, street, write_panel
from support.registers import three_drives
from support.review_page import decide, finish

import streetdiff
from streetdiff.detect.corrections import Judge
from streetdiff.detect.privacy import Blurred, FindPrivate, Patch, tiles
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile, load_rgb
from streetdiff.imagery.rendering import VirtualView
from streetdiff.reviewer.server import serving
from streetdiff.runs.blurring import Blur, Blurrer

TESTS = Path(__file__).parents[1]
INPUTS = {"store", "frames", "exposure"}
"""Folders of sharp photographs for models and reviewers, to which no report links."""


def decoded(content):
    return np.array(Image.open(io.BytesIO(content)).convert("RGB"))


def embedded(html):
    return [decoded(base64.b64decode(one)) for one in re.findall(r'jpeg;base64,([^"]+)', html)]


def pictures_in(folder):
    """Every photograph in a file or a page, by name."""
    pictures = {}
    for path in folder.rglob("*.*"):
        name = path.relative_to(folder)
        if path.suffix == ".html":
            pictures |= {f"{name} {n}": one for n, one in enumerate(embedded(path.read_text()))}
        elif path.suffix in (".jpg", ".png") and not (
            name.parts[0] in INPUTS or "mask" in str(name)
        ):
            pictures[str(name)] = load_rgb(path)
    assert pictures
    return pictures


def sharp_in(folder):
    return {name for name, pixels in pictures_in(folder).items() if is_sharp(pixels)}


def without_a_model():
    return mannequin.installed(mock.Mock(side_effect=streetdiff.InputError("It is not here.")))


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """The working folder: two visits with a person in each, and a kiosk in the second."""
    folder = write_panel(tmp_path / "photos", standpoints=1, years=(2020, 2022)).parent
    for path in folder.glob("*.png"):
        Image.fromarray(with_mannequin(load_rgb(path))).save(path)
    pair = {"id": ["p"], "before": "s0_2020.png", "after": "s0_2022.png", "changed": 0}
    pd.DataFrame(pair).to_csv(folder / "pairs.csv", index=False)
    pd.read_csv(folder / "frames.csv")[:1].to_csv(folder / "old.csv", index=False)
    pd.read_csv(folder / "frames.csv")[1:].to_csv(folder / "new.csv", index=False)
    (folder / "spheres").mkdir()
    sphere = with_mannequin(np.full((256, 512, 3), 90, np.uint8), 240, 112)
    pd.DataFrame({"path": ["spheres/a.png"], "hfov": 360}).to_csv(
        folder / "spheres.csv", index=False
    )
    Image.fromarray(sphere).save(folder / "spheres" / "a.png")
    monkeypatch.chdir(folder)
    with pixel_detector.installed():
        yield folder


@pytest.fixture
def run(photos, tmp_path):
    streetdiff.compare(pairs="pairs.csv", out=tmp_path / "run", vlm="none")
    return tmp_path / "run"


def alarmed(call):
    if call.keys == ["evidence", "changed", "kinds"]:
        return {"evidence": "A kiosk.", "changed": True, "kinds": []}
    return observer(call)


@pytest.mark.parametrize(
    "command",
    [
        "compare s0_2020.png s0_2022.png --vlm none",
        "study frames.csv --vlm none",
        "annotate pairs.csv --vlm none",
        "refresh old.csv new.csv --vlm none",
        "audit optics spheres.csv --vlm none",
        "evaluate pairs.csv --vlm none",
        "perturb s0_2020.png --families exposure",
        "audit prompts pairs.csv --vlm any --vlm-url URL",
    ],
)
def test_each_picture_of_a_command_is_blurred_unless_it_is_told_not_to(
    photos, cli, tmp_path, command
):
    out = tmp_path / "out"
    with ChatServer(alarmed) as server:
        words = [*command.replace("URL", server.url).split(), "--out", out]
        with without_a_model():
            assert cli(*words, "--no-blur").status == 0
        sharp, others = sharp_in(out), results_in(out)
        assert cli(*words).status == 0
    assert sharp
    assert sharp_in(out) == set()
    kept = [name for name in others if re.search(r"mask|\.csv|detection|^exposure", name)]
    assert kept
    assert all((out / name).read_bytes() == others[name] for name in kept)


def test_the_review_page_and_training_sets_stay_sharp(run):
    with serving(run) as (url, _):
        assert is_sharp(decoded(httpx.get(f"{url}pairs/0/0/after.jpg").content))
    for format in ("coco", "dataset"):
        folder = streetdiff.export(run, format=format, unreviewed=True).path.parent
        assert len(sharp_in(folder)) == len(pictures_in(folder)) == 2
    with pytest.raises(streetdiff.InputError, match="training set"):
        streetdiff.export(run, format="coco", blur=True)


def test_a_finish_an_export_and_a_rerun_need_no_model(run):
    shutil.rmtree(run / "figures")
    decide(run, "p", Judge("accepted"))
    with without_a_model():
        finish(run)
        streetdiff.export(run, format="geojson")
        streetdiff.compare(pairs="pairs.csv", out=run, vlm="none")
    assert sharp_in(run) == set()


def test_no_picture_is_written_if_it_cannot_be_blurred(photos, cli, tmp_path):
    with without_a_model():
        ran = cli("compare", "--pairs", "pairs.csv", "--vlm", "none", "--out", tmp_path / "out")
    assert (ran.status, "--no-blur" in ran.err) == (2, True)
    assert not [p for p in (tmp_path / "out").rglob("*") if p.suffix in (".png", ".jpg", ".html")]


def overlay_of(layer):
    (feature,) = json.loads(layer.read_text())["features"]
    return load_rgb(layer.parent / feature["properties"]["overlay"])


def test_a_runs_choice_holds_until_another_is_made(run):
    streetdiff.compare(pairs="pairs.csv", out=run, vlm="none", blur=False)
    sharp = sharp_in(run)
    decide(run, "p", Judge("accepted"))
    finish(run)
    assert sharp_in(run) == sharp == set(pictures_in(run))
    assert not is_sharp(overlay_of(streetdiff.export(run, format="geojson", blur=True).path))
    assert is_sharp(overlay_of(streetdiff.export(run, format="geojson").path))
    finish(run, blur=True)
    finish(run)
    assert sharp_in(run) == set()


def test_a_sharp_overlay_that_cannot_be_drawn_again_is_not_linked(run, caplog):
    streetdiff.compare(pairs="pairs.csv", out=run, vlm="none", blur=False)
    assert "p/overlay.png" in (run / "report.html").read_text()
    Path("s0_2020.png").unlink()
    finish(run, blur=True)
    assert "p/overlay.png" not in (run / "report.html").read_text()
    assert "may be sharp" in caplog.text


def everything(pixels, model, device):
    return (Patch((0, 0, 1, 1), cells=1),)


def is_flat(pixels):
    """Whether most of its upper left is one colour."""
    corner = pixels[36:62, :30].astype(int)
    return np.median(np.abs(corner - np.median(corner, axis=(0, 1)))) < 2


def test_a_released_study_is_blurred_in_an_export_and_by_a_finish(tmp_path):
    root = shutil.copytree(TESTS / "study" / "format_1", tmp_path / "old") / "study"
    overlays = list(root.glob("pairs/*/overlay.png"))
    (copy := root / "figures" / "changes" / f"{'a' * 24}.jpg").parent.mkdir(parents=True)
    copy.write_bytes(b"sharp")
    assert not any(is_flat(load_rgb(path)) for path in overlays)
    with mannequin.installed(everything):
        assert is_flat(overlay_of(streetdiff.export(root, format="geojson").path))
        finish(root)
    assert all(is_flat(load_rgb(path)) for path in overlays)
    assert not copy.exists()


def test_a_released_survey_is_blurred_and_its_review_stays_sharp(tmp_path):
    root = shutil.copytree(TESTS / "survey" / "format_1", tmp_path / "old") / "survey"
    with mannequin.installed(everything):
        layer = streetdiff.export(root, format="csv").path
        assert all(
            load_rgb(layer.parent / p).std(axis=(0, 1)).max() < 2
            for p in pd.read_csv(layer)["after"]
        )
        finish(root)
    with without_a_model():
        finish(root)
        with serving(root) as (url, _):
            reviewed = decoded(httpx.get(f"{url}pairs/0/0/after.jpg").content)
    files = [*root.glob("changes/*/*.jpg"), *root.glob("figures/changes/*.jpg")]
    assert len(files) > 8
    assert (
        max(load_rgb(path).std(axis=(0, 1)).max() for path in files)
        < 2
        < reviewed.std(axis=(0, 1)).min()
    )


def test_a_new_survey_writes_only_blurred_pictures(tmp_path):
    street, register = three_drives(tmp_path)
    with mannequin.installed(everything):
        street.survey(out := tmp_path / "out", inventory=register)
    pictures = pictures_in(out)
    assert {Path(name).parts[0].split()[0] for name in pictures} == {
        "report.html",
        "figures",
        "changes",
        "assets",
    }
    assert all(map(is_flat, pictures.values()))


def test_views_are_rendered_from_a_panorama_that_is_searched_once():
    panorama = InMemory(with_mannequin(street(7, size=(512, 256)), 240, 112))
    sphere, finder = Camera("equirectangular", (512, 256)), mock.Mock(side_effect=mannequin.find)
    views = [VirtualView(panorama, sphere, Camera.pinhole((96, 96), 90, deg)) for deg in (0, 20)]
    with mannequin.installed(finder):
        blur = Blurrer(Blur())
        assert [is_sharp(blur(view).load()) for view in views] == [False, False]
    assert (finder.call_count, is_sharp(views[0].load())) == (1, True)


@pytest.mark.parametrize("blur", [True, False])
def test_a_notebook_follows_the_choice(photos, blur):
    result = streetdiff.compare("s0_2020.png", "s0_2022.png", vlm="none", blur=blur)
    assert [is_sharp(one) for one in embedded(result._repr_html_())] == [not blur]


@pytest.mark.parametrize("size", [(1, 1), (2048, 1536), (1536, 2048), (4096, 2048), (9000, 300)])
def test_tiles_lie_within_the_photograph(size):
    boxes = np.array(list(tiles(size)))
    assert len(boxes) <= 9
    assert ((boxes[:, :2] >= 0) & (boxes[:, :2] < boxes[:, 2:]) & (boxes[:, 2:] <= size)).all()


def detail_left(photograph, *boxes):
    """For each box in pixels, the share of its edges' strength that outlasts the real blurring."""
    with mannequin.installed(mannequin.real_finder):
        blurred = Blurred(photograph, FindPrivate()(photograph))
    then, now = (
        np.abs(cv2.Laplacian(cv2.blur(one.load(), (3, 3)), cv2.CV_32F))
        for one in (photograph, blurred)
    )
    return [now[t:b, x:r].sum() / then[t:b, x:r].sum() for x, t, r, b in boxes]


def test_the_real_model_blurs_a_cyclist_and_a_plate_and_spares_the_street(data):
    (path,) = (data / "berlin").glob("39f18706*")
    helmet, jacket = (1480, 480, 1590, 520), (1380, 620, 1560, 740)
    bin_, bus_stop = (220, 460, 400, 720), (590, 30, 760, 620)
    left = detail_left(PhotoFile(path), helmet, jacket, bin_, bus_stop)
    assert max(left[:2]) < 0.5
    assert min(left[2:]) > 0.95
    (path,) = (data / "berlin").glob("03b565dd*")
    plate_and_grille = (1580, 900, 1730, 1020)
    assert detail_left(PhotoFile(path), plate_and_grille)[0] < 0.5


def test_the_real_model_spares_a_street_with_nobody_in_it():
    lane = PhotoFile(Path(streetdiff.__file__).parent / "workflows/demo_panel/lane_banner.jpg")
    banner, whole = detail_left(lane, (130, 175, 178, 300), (0, 0, 751, 563))
    assert (banner, whole > 0.95) == (1, True)
