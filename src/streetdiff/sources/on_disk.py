"""Photographs that another tool downloaded and named after their ids."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from PIL import Image

from streetdiff.engine.progress import track
from streetdiff.errors import ItemError
from streetdiff.imagery.loading import image_files, reading
from streetdiff.panel.tables import LAT, LON

PLACE = (replace(LAT, required=True), replace(LON, required=True))


def paths_by_id(folder: Path) -> dict[str, str]:
    return {path.stem: str(path.absolute()) for path in image_files(folder)}


def are_images(paths: pd.Series) -> pd.Series:
    """Judged by each file's opening bytes, since its suffix may be wrong."""

    def opens(path: str) -> bool:
        try:
            with reading(Path(path)), Image.open(path):
                return True
        except ItemError:
            return False

    opened = [opens(path) for path in track(paths, "Checking photographs", len(paths))]
    return pd.Series(opened, paths.index, dtype=bool)
