"""The frames table: one row per photograph, or per lost visit."""

import pandas as pd

PLACE_COLUMNS = ("path", "date", "standpoint", "lat", "lon", "heading", "city", "change_point")

CAMERA_COLUMNS = (
    "projection",  # perspective, fisheye or equirectangular
    "hfov",  # Degrees across the upright photograph. `focal` wins where both are given.
    "focal",  # Pixels ÷ the longer side, with k1 and k2 as in OpenSfM.
    "k1",
    "k2",
    "pitch",  # Degrees above the horizon.
    "roll",  # Degrees clockwise, seen from behind the camera.
    "crop_left",  # The part of the sphere that a panorama holds, as shares of the whole.
    "crop_top",
    "crop_width",
    "crop_height",
)

CREDIT_COLUMNS = (
    "credit",
    "licence",
    "source",
    "source_id",
    "panorama_id",
    "sequence",
    "retrieved",
)

COLUMNS = PLACE_COLUMNS + CAMERA_COLUMNS + CREDIT_COLUMNS


def is_panorama(frames: pd.DataFrame) -> pd.Series:
    stated = frames.reindex(columns=["projection", "hfov"])
    return stated["projection"].isin(["equirectangular", "spherical"]) | stated["hfov"].isin([360])
