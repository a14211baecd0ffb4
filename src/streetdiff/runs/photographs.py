"""Photographs that an earlier run read and this one cannot: moved away, or damaged since.

Results are keyed by a photograph's digest, so the folder remembers the digest at each path.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from streetdiff.engine.paths import route
from streetdiff.engine.stage import content_key
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.imagery.pictures import PhotoFile, verify, with_digests
from streetdiff.panel.pairs import SIDES
from streetdiff.results import RunLog
from streetdiff.runs.folder import SCORES, TABLES, OutputFolder
from streetdiff.runs.index import INDEX, read_index
from streetdiff.wording import count, listed


@contextmanager
def keeping_results(paths: Iterable[str], folder: OutputFolder, log: RunLog) -> Iterator[None]:
    """Within the block, such photographs among `paths` keep their results. They are logged.

    That holds while the settings stay the same. A pair that would have to be detected again keeps
    its folder through PairRunner. The others among `paths` are hashed here, once for the run.
    """
    store, digests, unknown = folder.results, {}, []
    for path in map(Path, dict.fromkeys(paths)):
        key = content_key("photograph at", route(path, folder.path))
        earlier = json.loads(store.get(key) or "null")
        try:
            if (digest := PhotoFile(path).digest) != earlier:
                if earlier:
                    verify(path)
                store.put(key, json.dumps(digest))
            digests[path] = digest
        except ItemError as error:
            if earlier is None:
                unknown.append(path)
                continue
            digests[path] = earlier
            log.fail(str(path), f"{error} Any earlier results are kept.")
    _refuse_to_drop(unknown, folder.path)
    with with_digests(digests):
        yield


def _refuse_to_drop(unreadable: list[Path], root: Path) -> None:
    """A folder of release 0.1.0 remembers no digests, so a run would drop their results."""
    if not unreadable:
        return
    used: set[str] = set()
    if (root / INDEX).is_file():
        compared = read_index(root).dropna(subset="common_view")
        used.update(*(compared[side] for side in SIDES))
    if (root / TABLES / SCORES).is_file():
        scored = pd.read_parquet(root / TABLES / SCORES).reindex(columns=["path", "image"])
        used.update(scored.dropna()["path"])
    if names := [str(path) for path in unreadable if route(path, root) in used]:
        raise RunStoppedError(
            f"{root} has results of {count(len(names), 'photograph')} that cannot be read now "
            f"({listed(names, limit=4)}). They are kept as they are. Put the photographs back, or "
            "take them out of the input."
        )
