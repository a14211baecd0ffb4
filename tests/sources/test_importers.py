import shutil

import pandas as pd
import pytest
from support.imagery_service import jpeg
from support.redrawing import assert_report_restores

import streetdiff

STREET_VIEW = """panoid,lat,lon,year,month,input_latitude,input_longitude
whole,1.3,103.7,2019.0,6.0,1,103
whole,1.3,103.7,2019.0,6.0,2,104
-half,1.3,103.7,2022,1,1,103
undated,1.3,103.7,,,1,103
absent,1.3,103.7,2020,1,1,103
page,1.3,103.7,2021,1,1,103
"""
MAPILLARY = """is_pano,id,captured_at,compass_angle,creator_id,sequence_id,lon,lat
True,26003698152608405,1537759996000,234.5,103054445271649,drive,103.7,1.3
False,2,9,0,7,drive,103.7,1.3
"""


def save(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_zensvi_downloads(cli, tmp_path, out):
    files = {
        "gsv_pids.csv": STREET_VIEW,
        "gsv_panorama/batch_1/whole.jpg": jpeg(size=(64, 32)),
        "gsv_panorama/batch_2/-half.jpg": jpeg(size=(64, 16)),
        "gsv_panorama/batch_2/undated.jpg": jpeg(),
        "gsv_panorama/batch_2/page.jpg": "<html>",
        "mly_pids.csv": MAPILLARY,
        "mly_svi/batch_1/26003698152608405.png": jpeg(),
        "mly_svi/batch_1/2.png": jpeg(),
    }
    ran = cli("import", "zensvi", save(tmp_path / "zen", files), "--out", out, "--json")
    assert ran.json["set_aside"] == {
        "no image file": 1,
        "no believable date": 2,
        "listed twice": 1,
        "the file is not an image": 1,
    }
    frames = pd.read_csv(out / "frames.csv", dtype=str).fillna("")
    assert frames[["path", "date", "heading", "crop_height"]].to_numpy().tolist() == [
        ["../zen/gsv_panorama/batch_1/whole.jpg", "2019-06-01 00:00:00", "", ""],
        ["../zen/gsv_panorama/batch_2/-half.jpg", "2022-01-01 00:00:00", "", "0.5"],
        ["../zen/mly_svi/batch_1/26003698152608405.png", "2018-09-24 03:33:16", "234.5", ""],
    ]
    assert set(frames["projection"]) == {"equirectangular"}
    assert frames["credit"][2] == "user 103054445271649, Mapillary"
    assert_report_restores(out)


@pytest.mark.parametrize("whole_bytes", [10**6, 0], ids=["whole", "in pieces"])
def test_streetscapes_tables_are_joined(tmp_path, out, monkeypatch, whole_bytes):
    monkeypatch.setattr("streetdiff.sources.imports.WHOLE_TABLE_BYTES", whole_bytes)
    files = {
        "data/metadata_common_attributes.csv": (
            "uuid,source,orig_id,lat,lon,datetime_local,heading,projection_type,hFoV\n"
            "a,Mapillary,1,52,9,2016-10-14 15:12:03+02:00,181,fisheye,91\n"
            "b,KartaView,2,52,9,2019-10-14 15:12:03-04:00,10,perspective,60\n"
            "not-downloaded,KartaView,3,520,9,never,10,perspective,60\n"
        ),
        "data/metadata_mly1.csv": (
            "uuid,mly_camera_parameters,mly_computed_compass_angle,mly_computed_geometry\n"
            "a,\"[0.49, -0.2, 0.03]\",186,\"{'type': 'Point', 'coordinates': [9.5, 52.5]}\"\n"
        ),
        "data/simplemaps.csv": "uuid,city\nb,Orléans\n",
        "data/visual.csv": "uuid,glare\nnot-downloaded,yes\n",
        "data/contextual.csv": "uuid,weather\na,rainy\n",
    } | {f"img/1_50/{name}.jpeg": jpeg() for name in ("a", "b", "stray")}
    save(tmp_path, files)
    result = streetdiff.import_streetscapes(tmp_path / "data", images=tmp_path / "img", out=out)
    a, b = (row.dropna().to_dict() for _, row in result.frames.iterrows())
    assert {"lat": 52.5, "heading": 186, "k1": -0.2, "weather": "rainy"}.items() <= a.items()
    assert "hfov" not in a
    assert {"hfov": 60, "city": "Orléans", "source": "kartaview"}.items() <= b.items()
    assert b["date"] == pd.Timestamp("2019-10-14 15:12:03")
    assert result.summary["set_aside"] == {"in no table": 1}
    assert_report_restores(out)


@pytest.mark.parametrize(
    ("tool", "files", "message"),
    [
        ("zensvi", {"notes.txt": ""}, "neither gsv_pids.csv nor mly_pids.csv"),
        ("zensvi", {"mly_pids.csv": MAPILLARY}, "no image file (2)"),
        ("zensvi", {}, "is not a folder"),
        ("streetscapes", {"metadata.csv": "uuid\na"}, "--images"),
        ("streetscapes", {"a.jpeg": jpeg()}, "metadata_common_attributes.csv"),
    ],
)
def test_a_folder_with_nothing_to_import_is_explained(cli, tmp_path, out, tool, files, message):
    ran = cli("import", tool, save(tmp_path / "in", files), "--out", out)
    assert ran.status == 2
    assert message in ran.err
    assert not out.exists()


def test_recorded_zensvi_indexes(data, tmp_path, out):
    folder = tmp_path / "zen"
    shutil.copytree(data / "services/zensvi", folder)
    folder.chmod(0o755)
    files = [
        "gsv_panorama/batch_1/-3vfS0_iiYVZKh_LEVlHew.jpg",
        "mly_svi/batch_1/1490939261369101.png",
    ]
    result = streetdiff.import_zensvi(save(folder, dict.fromkeys(files, jpeg())), out=out)
    assert result.frames["date"].tolist() == [pd.Timestamp("2022-10-15 04:08:08.311")]
    assert result.summary["set_aside"] == {"no image file": 12, "no believable date": 1}


def test_real_streetscapes_sample(data, out):
    frames = streetdiff.import_streetscapes(data / "streetscapes", out=out).frames
    assert len(frames) == 40
    row = frames.set_index("source_id").loc["487029289408518"]
    assert row[["lat", "heading", "focal"]].tolist() == pytest.approx(
        [52.102410681533, 186.53866704577, 0.77183327437733]
    )
    assert row[["weather", "licence"]].tolist() == ["clear", "CC-BY-SA-4.0"]


def test_zensvi_details_halves_and_kartaview(tmp_path, out):
    lens = 'perspective,"[0.8, -0.1, 0.01]",4000,3000'
    refined = "77,\"{'type': 'Point', 'coordinates': [103.8, 1.4]}\""
    files = {
        "mly_pids.csv": "id,captured_at,compass_angle,is_pano,lon,lat\n"
        + "".join(f"{id_},1537759996000,10,{id_ == 3},103.7,1.3\n" for id_ in (1, 2, 3)),
        "pids_urls.csv": "id,camera_type,camera_parameters,width,height,computed_compass_angle,"
        f"computed_geometry\n1,{lens},{refined}\n2,{lens},,\n",
        "mly_svi/batch_1/1.png": jpeg(size=(64, 48)),
        "mly_svi/batch_1/2.png": jpeg(size=(64, 24)),
        "mly_svi/batch_1/3.png": jpeg(size=(64, 16)),
        "kv_pids.csv": "id,lat,lon,shotDate,heading,sequenceId,userId,is_pano\n"
        "4,1.3,103.7,2023-03-06 02:29:12.000,178.5,8,44,True\n",
        "kv_svi/batch_1/4.png": jpeg(size=(64, 16)),
    }
    frames = streetdiff.import_zensvi(save(tmp_path / "zen", files), out=out).frames
    assert frames[["lon", "heading", "focal", "crop_height"]].fillna(0).to_numpy().tolist() == [
        [103.8, 77, 0.8, 0],
        [103.7, 10, 0, 0],
        [103.7, 10, 0, 0.5],
        [103.7, 178.5, 0, 0.5],
    ]
    kartaview = frames.iloc[-1][["credit", "licence", "date"]].astype(str).tolist()
    assert kartaview == ["user 44, KartaView", "CC-BY-SA-4.0", "2023-03-06 02:29:12"]


def test_an_import_replaces_no_other_unasked_and_takes_an_encoding(cli, tmp_path, out):
    def download(name):
        index = MAPILLARY.replace("26003698152608405", name).replace("drive", "Київ")
        files = {"mly_pids.csv": index.encode("cp1251"), f"mly_svi/batch_1/{name}.png": jpeg()}
        return (
            "import",
            "zensvi",
            save(tmp_path / name, files),
            "--out",
            out,
            "--encoding",
            "cp1251",
        )

    assert [cli(*download(name)).status for name in ("11", "11", "12")] == [0, 0, 2]
    assert pd.read_csv(out / "frames.csv")[["source_id", "sequence"]].to_numpy().tolist() == [
        [11, "Київ"]
    ]
    assert cli(*download("12"), "--overwrite").status == 0
