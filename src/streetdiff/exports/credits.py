"""Each exported photograph's credit and licence, which open licences require of every copy."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.detect.detection import Side
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.panel.frames import ATTRIBUTION_COLUMNS
from streetdiff.panel.tables import Column, read_table
from streetdiff.runs.pairs import ComparedPair

CHANGES_MADE = "The photographs were re-encoded, and some are views rendered from the originals."
"""The Creative Commons licences ask that changes be indicated."""

_FRAMES = (Column("path", "path", required=True), *map(Column, ATTRIBUTION_COLUMNS))
_CREATIVE_COMMONS = re.compile(r"cc[- ](by(?:[- ]n[cd]|[- ]sa)*)[- ](\d\.\d)")
_ADDRESSES = {
    "cc0-1.0": "https://creativecommons.org/publicdomain/zero/1.0/",
    "etalab-2.0": "https://www.etalab.gouv.fr/licence-ouverte-open-licence/",
}


@dataclass(frozen=True)
class Attribution:
    credit: str = ""
    licence: str = ""

    @classmethod
    def of(cls, row: Mapping[str, object], prefix: str = "") -> "Attribution":
        cells = (row.get(prefix + name) for name in ATTRIBUTION_COLUMNS)
        return cls(*("" if pd.isna(cell) else str(cell) for cell in cells))

    @property
    def licence_url(self) -> str:
        """Blank unless the licence is an address, or one that the imagery services use."""
        name = self.licence.casefold()
        if found := _CREATIVE_COMMONS.fullmatch(name):
            return f"https://creativecommons.org/licenses/{found[1].replace(' ', '-')}/{found[2]}/"
        return self.licence if name.startswith("http") else _ADDRESSES.get(name, "")


class Credits:
    """From the run's own table, then a frames.csv above the photograph, then its tags."""

    def __init__(self, rows: pd.DataFrame) -> None:
        self._pairs = rows.set_index("id")
        self._listed: dict[Path, dict[Path, Attribution]] = {}

    def of(self, pair: ComparedPair, side: Side) -> Attribution:
        path: Path = getattr(pair, side).path
        found = [Attribution.of(self._pairs.loc[pair.id], f"{side}_")]
        # `fetch` writes its table one folder above its photographs.
        found += [self._in(folder).get(path, Attribution()) for folder in path.parents[:2]]
        with suppress(ItemError):
            found.append(Attribution.of(read_metadata(path).columns))
        return Attribution(
            next((one.credit for one in found if one.credit), ""),
            next((one.licence for one in found if one.licence), ""),
        )

    def _in(self, folder: Path) -> dict[Path, Attribution]:
        if folder not in self._listed:
            self._listed[folder] = {}
            with suppress(InputError):
                rows = read_table(folder / "frames.csv", _FRAMES).rows.dropna(subset="path")
                self._listed[folder] = {
                    Path(row["path"]).resolve(): Attribution.of(row)
                    for row in rows.to_dict("records")
                }
        return self._listed[folder]
