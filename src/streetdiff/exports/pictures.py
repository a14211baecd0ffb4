"""The pictures that a layer's features point to."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from streetdiff.engine.paths import route, shown, without_folders
from streetdiff.engine.progress import warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import ItemError
from streetdiff.runs.blurring import is_as_chosen
from streetdiff.runs.survey_files import Feature


@dataclass(frozen=True)
class RunPicture:
    """A property that is to be the path of one of the run's pictures."""

    path: Path
    draw: Callable[[], bytes]
    """Draws it again. May raise ItemError."""


def linked(features: Iterable[Feature], root: Path, files: Writer, layer: Path) -> list[Feature]:
    """The features, with a path for each RunPicture.

    A picture that is sharp but should be blurred, or the reverse, is drawn again beside the layer.
    """
    beside = layer.with_name(f"{layer.name.replace('.', '_')}_pictures")
    paths: dict[Path, str | None] = {}

    def path_to(picture: RunPicture) -> str | None:
        if is_as_chosen(picture.path):
            return shown(picture.path, root, layer.parent)
        copy = beside / route(picture.path, root)
        try:
            files.write(copy, picture.draw())
        except ItemError as error:
            warn(f"A picture is left out: {without_folders(str(error))}")
            return None
        return route(copy, layer.parent)

    def resolved(value: object) -> object:
        if not isinstance(value, RunPicture):
            return value
        if value.path not in paths:
            paths[value.path] = path_to(value)
        return paths[value.path]

    files.check([layer])
    features = [
        one | {"properties": {name: resolved(value) for name, value in one["properties"].items()}}
        for one in features
    ]
    files.prune(beside)
    return features
