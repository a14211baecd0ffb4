"""Video files as they really come."""

import av
import numpy as np
import pytest
from PIL import Image
from support import cameras

from streetdiff.drives.video import Video
from streetdiff.errors import InputError

WALL = cameras.wall_at(0)


def first_frame(path):
    return next(Video.open(path).frames()).pixels(1000).astype(int)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", range(4))
def test_a_turned_or_mirrored_video_is_as_a_player_shows_it(tmp_path, quarters, mirrored):
    def prepare(_, stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)

    path = cameras.write(tmp_path / "clip.mp4", [WALL] * 2, 2, prepare=prepare)
    shown = np.rot90(WALL, quarters)[:, :: -1 if mirrored else 1]
    assert np.abs(first_frame(path) - shown).mean() < 6


def test_a_cover_picture_is_not_the_video(tmp_path):
    with av.open(str(path := tmp_path / "clip.mp4"), "w") as container:
        cover, footage = container.add_stream("mjpeg", 2), container.add_stream("libx264", 2)
        cover.pix_fmt, cover.disposition = "yuvj420p", av.stream.Disposition.attached_pic
        footage.width, footage.height = cameras.SIZE
        for stream, pictures in [(cover, [255 - WALL]), (footage, [WALL] * 3)]:
            for picture in pictures:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
    assert len(list(Video.open(path).frames())) == 3
    assert np.abs(first_frame(path) - WALL).mean() < 6


def test_a_tag_that_is_not_unicode_does_no_harm(tmp_path):
    path = cameras.film(tmp_path / "clip.mp4", seconds=1, tags={"title": "Stra_e"})
    path.write_bytes(path.read_bytes().replace(b"Stra_e", "Straße".encode("latin-1")))
    assert Video.open(path).start == cameras.START


def test_no_frame_is_lost_between_distant_keyframes_of_mpeg_ts(tmp_path, read):
    path = cameras.film(tmp_path / "clip.ts", seconds=60, gop=50)
    for after_s in (19, 26, 49.5, 55):
        assert next(Video.open(path).frames(after_s)).time_s == pytest.approx(after_s)
    cameras.gpx(path.with_suffix(".gpx"), times_s=range(61))
    assert np.diff(read(path, spacing_m=16).along_m) == pytest.approx(16, abs=0.1)


@pytest.mark.parametrize(
    ("name", "program"),
    [("VID_00.insv", "Insta360 Studio"), ("GS010001.360", "GoPro Player"), ("a.mp4", "camera's")],
)
def test_a_raw_360_file_is_refused_by_name(tmp_path, read, name, program):
    path = cameras.write(tmp_path / name, [WALL[:, :64].copy()] * 2, 2, streams=2, kind="mp4")
    for given in (path, tmp_path):
        with pytest.raises(InputError, match=f"{name} is a 360° camera's raw file.*{program}"):
            read(given)


def test_live_photos_are_a_folder_of_photographs(tmp_path, read):
    for number in range(2):
        Image.fromarray(cameras.wall_at(40 * number)).save(tmp_path / f"IMG_{number}.jpg")
        cameras.film(tmp_path / f"IMG_{number}.mov", seconds=3)
    assert [frame.name for frame in read(tmp_path).frames] == ["IMG_0.jpg", "IMG_1.jpg"]
