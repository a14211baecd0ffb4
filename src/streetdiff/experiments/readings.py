"""Perception scores for labelled pictures, as a table."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import pandas as pd

from streetdiff.experiments.tally import Tally
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.perception import Reading, score

Label = TypeVar("Label", bound=Hashable)


def readings_of(
    vlm: Vlm, pictures: Mapping[Label, Picture], tally: Tally, **options: Any
) -> Iterator[tuple[Label, Reading]]:
    """As they arrive. No two pictures may be the same. `options` are those of `score`."""
    labels = {picture.digest: label for label, picture in pictures.items()}
    for done in tally.kept(score(vlm, list(pictures.values()), **options)):
        yield labels[done.item.digest], done.value


def as_table(
    vlm: Vlm, readings: Iterable[tuple[Label, Reading]], order: Iterable[Label]
) -> pd.DataFrame:
    """A row for each label that was scored, and a column for each dimension."""
    names = list(vlm.instrument.dimensions)
    rows = {label: [reading.scores[name] for name in names] for label, reading in readings}
    scored = [label for label in order if label in rows]
    return pd.DataFrame([rows[label] for label in scored], pd.Index(scored), names, dtype=float)


def scores_of(
    vlm: Vlm, pictures: Mapping[Label, Picture], tally: Tally, **options: Any
) -> pd.DataFrame:
    return as_table(vlm, readings_of(vlm, pictures, tally, **options), pictures)


def difference(later: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """On the rows that both have."""
    both = earlier.index[earlier.index.isin(later.index)]
    return later.loc[both] - earlier.loc[both]


def by_model(tables: Mapping[str, pd.DataFrame], column: str = "model") -> pd.DataFrame:
    """One table, with a first column that says whose each row is."""
    return pd.concat(tables, names=[column]).reset_index(column).reset_index(drop=True)
