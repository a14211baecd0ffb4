"""A typed value in one file: dataclasses as JSON, with their tables as Arrow. Nothing is pickled.

The file is a zip archive of `value.json` and the tables, arrays and bytes that it refers to. It
names no class. The type that is asked for says how to read it, so classes may move or be renamed,
and a field may be added if it has a default.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from datetime import date, datetime
from enum import Enum
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import shapely
from pydantic import BaseModel, ConfigDict, TypeAdapter

from streetdiff.engine.files import whole_file
from streetdiff.engine.paths import route

_T = TypeVar("_T")

_VALUE = "value.json"
_TAG = "$"
"""The key that marks a JSON object as a value of a type that JSON lacks."""
_GARBLED = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, OSError, RuntimeError, ValueError)
"""What zipfile raises of a wrong checksum, length, name, method, flag or offset."""


class DamagedRecordError(ValueError):
    pass


def save(path: Path, value: object, root: Path) -> None:
    """The file appears whole or not at all. Each Path in `value` is kept as a route from `root`."""
    with whole_file(path) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        text = json.dumps(_Encoder(archive, root).encode(value))
        archive.writestr(zipfile.ZipInfo(_VALUE), text, zipfile.ZIP_DEFLATED)


def load(path: Path, root: Path) -> Any:
    """With a dict for each dataclass, and absolute paths. May raise DamagedRecordError."""
    content = io.BytesIO(path.read_bytes())

    def member(name: str) -> bytes:
        with _unless_garbled(path):
            return archive.read(name)

    with _unless_garbled(path):
        archive = zipfile.ZipFile(content)
    return json.loads(member(_VALUE), object_hook=_Decoder(member, root).decode)


@contextmanager
def _unless_garbled(path: Path) -> Iterator[None]:
    """Around zipfile's reading from memory. What passes its checksums is as it was saved."""
    try:
        yield
    except _GARBLED as error:
        raise DamagedRecordError(path) from error


def typed(plain: object, kind: type[_T]) -> _T:
    """What `load` gave, or a part of it, as a value of that type."""
    value: _T = _adapter(kind).validate_python((plain,))[0]  # type: ignore[arg-type]
    return value


@cache
def _adapter(kind: type) -> TypeAdapter[tuple[Any]]:
    # pydantic takes a config for a container but not for a bare dataclass, hence the 1-tuple.
    config = ConfigDict(arbitrary_types_allowed=True)
    return TypeAdapter(tuple[kind], config=config)  # type: ignore[valid-type, arg-type]


class _Encoder:
    def __init__(self, archive: zipfile.ZipFile, root: Path) -> None:
        self._archive, self._root = archive, root

    def encode(self, value: Any) -> Any:
        if value is pd.NA or value is pd.NaT:
            return {_TAG: "NA" if value is pd.NA else "NaT"}
        match value:
            case Enum():
                return self.encode(value.value)
            case None | bool() | int() | float() | str():
                return value
            case np.datetime64() | pd.Timestamp():
                return _tagged("timestamp", pd.Timestamp(value).isoformat())
            case np.generic():
                return self.encode(value.item())
            case datetime():
                return _tagged("datetime", value.isoformat())
            case date():
                return _tagged("date", value.isoformat())
            case Path():
                return _tagged("path", route(value, self._root))
            case bytes():
                return _tagged("bytes", self._member(value, ".bin"))
            case shapely.Geometry():
                return _tagged("shape", value.wkb_hex)
            case np.ndarray():
                np.save(buffer := io.BytesIO(), value, allow_pickle=False)
                return _tagged("array", self._member(buffer.getvalue(), ".npy"))
            case pd.RangeIndex():
                return _tagged("range", value.start, value.stop, value.step, value.name)
            case pd.Index():
                levels = self._columns(map(value.get_level_values, range(value.nlevels)))
                return _tagged("index", levels, self.encode(list(value.names)))
            case pd.Series():
                labels = map(self.encode, (value.index, value.name))
                return _tagged("series", self._columns([value]), *labels)
            case pd.DataFrame():
                columns = self._columns(column for _, column in value.items())
                geometry = getattr(type(value), "set_crs", None) and value.active_geometry_name
                labels = map(self.encode, (value.index, value.columns, geometry, value.attrs))
                return _tagged("table", columns, *labels)
            case tuple():
                return _tagged("tuple", *map(self.encode, value))
            case list() | range():
                return list(map(self.encode, value))
            case set() | frozenset():
                return list(map(self.encode, sorted(value)))
            case Mapping() if all(type(key) is str and key != _TAG for key in value):
                return {key: self.encode(one) for key, one in value.items()}
            case Mapping():
                return _tagged("mapping", *(self.encode(list(item)) for item in value.items()))
            case BaseModel():
                return self.encode(dict(value))
            case _ if is_dataclass(value):
                return {
                    f.name: self.encode(getattr(value, f.name)) for f in fields(value) if f.init
                }
        raise TypeError(f"A record cannot hold a {type(value).__name__}.")

    def _columns(self, columns: Iterable[Any]) -> dict[str, Any]:
        """Arrow takes those of numbers, dates and text. It would not give the others back whole."""
        typed, loose = {}, []
        for number, column in enumerate(columns):
            values = column.array
            match column.dtype.name:
                case "object":
                    loose.append([number, _tagged("objects", self.encode(list(column)))])
                case "geometry":
                    crs = values.crs and values.crs.to_wkt()
                    loose.append([number, _tagged("shapes", self.encode(list(column)), crs)])
                case "category":
                    parts = map(self.encode, (values.codes, values.categories, values.ordered))
                    loose.append([number, _tagged("categories", *parts)])
                case _:
                    typed[str(number)] = values
        pd.DataFrame(typed).to_feather(buffer := io.BytesIO(), compression="zstd")
        return _tagged("columns", self._member(buffer.getvalue(), ".arrow"), loose)

    def _member(self, content: bytes, suffix: str) -> str:
        name = f"{len(self._archive.filelist)}{suffix}"
        self._archive.writestr(zipfile.ZipInfo(name), content)
        return name


def _tagged(tag: str, *parts: object) -> dict[str, Any]:
    return {_TAG: tag, "of": parts}


class _Decoder:
    def __init__(self, member: Callable[[str], bytes], root: Path) -> None:
        self._member, self._root = member, root.resolve()

    def decode(self, value: dict[str, Any]) -> Any:
        """One JSON object, whose parts are decoded already."""
        match value.get(_TAG), value.get("of", ()):
            case "NA", _:
                return pd.NA
            case "NaT", _:
                return pd.NaT
            case "timestamp", [text]:
                return pd.Timestamp(text)
            case "datetime", [text]:
                return datetime.fromisoformat(text)
            case "date", [text]:
                return date.fromisoformat(text)
            case "path", [text]:
                return Path(os.path.normpath(self._root / text))
            case "bytes", [name]:
                return self._member(name)
            case "shape", [text]:
                return shapely.from_wkb(text)
            case "array", [name]:
                return np.load(io.BytesIO(self._member(name)), allow_pickle=False)
            case "tuple", parts:
                return tuple(parts)
            case "mapping", items:
                return dict(items)
            case "columns", [name, loose]:
                typed = pd.read_feather(io.BytesIO(self._member(name)))
                columns = {int(number): column for number, column in typed.items()} | dict(loose)
                return [columns[number] for number in sorted(columns)]
            case "objects", [cells]:
                return pd.Series(cells, dtype=object)
            case "categories", [codes, categories, ordered]:
                return pd.Series(pd.Categorical.from_codes(codes, categories, ordered))
            case "shapes", [cells, crs]:
                import geopandas  # It is slow to import, and few records have a layer.

                return geopandas.GeoSeries(cells, crs=crs)
            case "range", [start, stop, step, name]:
                return pd.RangeIndex(start, stop, step, name=name)
            case "index", [[level], [name]]:
                return pd.Index(level, dtype=level.dtype, tupleize_cols=False).rename(name)
            case "index", [levels, names]:
                return pd.MultiIndex.from_arrays(levels, names=names)
            case "series", [[column], index, name]:
                return column.set_axis(index).rename(name)
            case "table", [columns, index, names, geometry, attrs]:
                table = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
                table.index, table.columns, table.attrs = index, names, attrs
                return table.set_geometry(geometry) if geometry else table
        return value
