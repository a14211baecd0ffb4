import math
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from enum import IntEnum
from pathlib import Path
from unittest import mock

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.typing import NDArray

from streetdiff.engine import records

ROWS = pd.DataFrame(
    {
        "name": ["a", None, "é"],
        "score": [0.1, math.nan, math.inf],
        "count": pd.array([1, None, 3], dtype="Int64"),
        "changed": pd.array([True, None, False], dtype="boolean"),
        "date": pd.to_datetime(["2019-03-04", None, "2024-01-01"]).as_unit("s"),
        "role": pd.Categorical(["b", "a", "b"], ["b", "a", "unused"]),
        "mixed": [1, "two", (3.0, None)],
        7: np.array([1, 2, 3], np.uint8),
    }
)
TABLES = {
    "every type": ROWS,
    "no rows": ROWS.iloc[:0],
    "no columns": ROWS[[]],
    "nothing": pd.DataFrame(),
    "two levels": ROWS.set_index(["role", "date"]),
    "turned": ROWS.set_index(["role", "name"])[["score"]].T,
    "filtered": ROWS.iloc[[2, 0]],
    "like names": ROWS[["score", "score"]],
}


def kept(value, folder):
    records.save(folder / "record.zip", value, folder)
    return records.load(folder / "record.zip", folder)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_comes_back_as_it_was(name, tmp_path):
    pd.testing.assert_frame_equal(kept(TABLES[name], tmp_path), TABLES[name], check_exact=True)


def test_a_layer_keeps_its_shapes_and_crs(tmp_path):
    layer = geopandas.GeoDataFrame({"n": [1, 2]}, geometry=[shapely.Point(8, 50), None], crs=4326)
    back = kept(layer, tmp_path)
    assert (back.crs, list(back.geometry)) == (layer.crs, list(layer.geometry))


class Mark(IntEnum):
    OBJECT = 1


@dataclass(frozen=True)
class Part:
    marks: dict[tuple[int, int], Mark]
    jpeg: bytes
    day: date | None = None


@dataclass(frozen=True)
class Whole:
    parts: tuple[Part, ...]
    photograph: Path
    drift: pd.Series
    weights: NDArray[np.float32]
    summary: dict


def test_dataclasses_come_back_typed_and_move_with_their_photographs(tmp_path):
    parts = (Part({(0, 1): Mark.OBJECT}, b"\xff\x00", date(2019, 3, 4)),)
    drift, weights = pd.Series({"estimate": 0.5, "note": "x"}), np.ones((2, 3), np.float32)
    old, new = tmp_path / "old", tmp_path / "new"
    whole = Whole(parts, old / "a.jpg", drift, weights, {"$": np.float32(0.5), "n": np.int64(3)})
    records.save(old / "run" / "record.zip", whole, old / "run")
    old.rename(new)

    back = records.typed(records.load(new / "run" / "record.zip", new / "run"), Whole)

    assert (back.parts, back.photograph) == (parts, new / "a.jpg")
    assert back.parts[0].marks[0, 1] is Mark.OBJECT
    assert back.summary == {"$": 0.5, "n": 3}
    pd.testing.assert_series_equal(back.drift, drift)
    np.testing.assert_array_equal(back.weights, weights, strict=True)


def test_what_cannot_be_kept_leaves_the_earlier_record(tmp_path):
    kept([1], tmp_path)
    with pytest.raises(TypeError, match="cannot hold a function"):
        kept([kept], tmp_path)
    assert records.load(tmp_path / "record.zip", tmp_path) == [1]


def test_any_flipped_bit_is_noticed_or_does_no_harm(tmp_path):
    kept(value := ["text", b"bytes"], tmp_path)
    whole = (path := tmp_path / "record.zip").read_bytes()
    for bit in range(8 * len(whole)):
        path.write_bytes((int.from_bytes(whole) ^ 1 << bit).to_bytes(len(whole)))
        with suppress(records.DamagedRecordError):
            assert records.load(path, tmp_path) == value


@pytest.mark.parametrize("fault", [MemoryError, ImportError, ValueError])
def test_a_fault_of_the_machine_or_a_library_is_no_damage(tmp_path, monkeypatch, fault):
    kept(ROWS, tmp_path)
    monkeypatch.setattr(pd, "read_feather", mock.Mock(side_effect=fault))
    with pytest.raises(fault) as raised:
        records.load(tmp_path / "record.zip", tmp_path)
    assert raised.type is fault
