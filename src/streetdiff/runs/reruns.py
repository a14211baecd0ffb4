"""What a folder of pairs holds from its last finished run, and what a rerun would lose of it.

Other settings for the same photographs lose nothing, since the store keeps both results.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.paths import route
from streetdiff.engine.stage import content_key
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.imagery.pictures import PhotoFile, Picture, verify
from streetdiff.panel.pairs import SIDES, Pair
from streetdiff.results import RunLog
from streetdiff.runs.folder import BLANKED, OutputFolder
from streetdiff.runs.pairs import FOUND, SOURCES, Compared, CompareRecord, pictures_of
from streetdiff.wording import count, listed

_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(?=(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$))', re.IGNORECASE
)
"""A forbidden character, a last dot or space, or the start of a device's name."""


class Earlier:
    """The pairs of the folder's last finished run. A new folder has none."""

    def __init__(self, folder: OutputFolder) -> None:
        self.folder, record = folder, folder.earlier(CompareRecord)
        self.pairs = pairs = record.pairs if record else None
        rows = pairs.rows[list(FOUND)].join(pairs.sources) if pairs else pd.DataFrame()
        self._rows = rows.reindex(columns=[*FOUND, *SOURCES]).set_index("id")
        self.folders = set(self._rows["folder"])
        self.compared = self._rows.dropna(subset="common_view")
        """By id, FOUND and SOURCES of each pair that has a result."""
        self.photographs = {*self.compared["before"], *self.compared["after"]}
        """Those pairs' paths, from the folder."""

    def lost_by(self, pairs: Sequence[Pair], folders: Mapping[str, str]) -> list[str]:
        """The ids that a run would drop, or whose folders would get other photographs."""
        now = {folders[pair.id]: pair for pair in pairs if pair.id in folders}
        return sorted(
            str(name)
            for name, then in self.compared.to_dict("index").items()
            if then["folder"] not in now or self._is_exchanged(now[then["folder"]], then)
        )

    def permit_loss(self, names: Sequence[str], noun: str = "pair") -> None:
        if names:
            self.folder.files.permit(
                f"{self.folder.path} holds the results of {count(len(names), noun)} that this run "
                f"would drop ({listed(names, limit=4)})."
            )

    def permit_stop(self, cause: str) -> None:
        """For a run that was cut short with less than the folder holds, as under a mistyped key."""
        if not self.folder.files.overwrite:
            raise RunStoppedError(
                f"{cause} The earlier report and tables in {self.folder.path} are kept. To replace "
                "them with those of an unfinished run, pass --overwrite."
            )

    def are_among(self, pairs: Sequence[Pair]) -> bool:
        """Whether there were pairs, and `pairs` has each of them, with the same photographs."""
        now = {pair.id: pair for pair in pairs}
        for name, then in self._rows.to_dict("index").items():
            if name not in now:
                return False
            for side, picture in pictures_of(now[name]).items():
                if self._route(picture) != then[side]:
                    return False
                with suppress(ItemError):
                    if pd.notna(digest := then[f"{side}_digest"]) and digest != picture.digest:
                        return False
        return self.pairs is not None

    def is_same_but_unreadable(self, pair: Pair) -> bool:
        """Whether that compared pair has the paths that it had, and cannot be read there now."""
        then, pictures = self.compared.loc[pair.id], pictures_of(pair)
        if all(self._is_at(picture, then[side]) for side, picture in pictures.items()):
            try:
                pair.before.picture.load(), pair.after.picture.load()
            except ItemError:
                return True
        return False

    def digests(
        self, paths: Iterable[str], log: RunLog, scored: Collection[str] = ()
    ) -> dict[str, str]:
        """The digest at each path. One that has gone or been damaged keeps its own.

        Results are keyed by a photograph's digest, so the store remembers the digest at each path.
        If it has none for an unreadable photograph that was compared or `scored`, the run stops.
        """
        root, store, digests, unknown = self.folder.path, self.folder.results, {}, []
        for name in dict.fromkeys(paths):
            path = Path(name)
            key = content_key("photograph at", way := route(path, root))
            earlier = json.loads(store.get(key) or "null")
            try:
                if (digest := PhotoFile(path).digest) != earlier:
                    if earlier:
                        verify(path)
                    store.put(key, json.dumps(digest))
                digests[name] = digest
            except ItemError as error:
                if earlier:
                    digests[name] = earlier
                    log.fail(str(path), f"{error} Any earlier results are kept.")
                elif way in self.photographs or way in scored:
                    unknown.append(str(path))
        if unknown:
            raise RunStoppedError(
                f"{root} has results of {count(len(unknown), 'photograph')} that cannot be read "
                f"now ({listed(unknown, limit=4)}). They are kept as they are. Put the photographs "
                "back, or take them out of the input."
            )
        return digests

    def _is_exchanged(self, pair: Pair, then: Mapping[Any, Any]) -> bool:
        """Whether a side is another file than before, and not the same one moved."""
        pictures = pictures_of(pair)
        if not (elsewhere := [s for s in SIDES if not self._is_at(pictures[s], then[s])]):
            return False
        stored = Compared.at(then["address"], self.folder.comparisons)
        known = dict(zip(SIDES, (stored and stored.photographs) or (), strict=False))
        try:
            return any(known.get(s) and known[s] != pictures[s].digest for s in elsewhere)
        except ItemError:
            return True

    def _is_at(self, picture: Picture, path: str) -> bool:
        """A blanked copy stands for whichever photograph it was made from."""
        return path.startswith(f"{BLANKED}/") or self._route(picture) == path

    def _route(self, picture: Picture) -> str | None:
        return route(picture.path, self.folder.path) if isinstance(picture, PhotoFile) else None


def folders_for(
    ids: Iterable[str], parent: str, existing: Collection[str], reserved: Collection[str] = ()
) -> dict[str, str]:
    """A folder in `parent` for each id, named in a way that Windows allows unless it is `existing`.

    A name that is taken, whatever its case, gets `_` added.
    """
    kept = {Path(folder).name for folder in existing}
    names = {name: name if name in kept else _NOT_ON_WINDOWS.sub("_", name) for name in ids}
    wanted, taken = {name.casefold() for name in names}, set(reserved)
    folders = {}
    for name, free in names.items():
        while free.casefold() in taken or (free != name and free.casefold() in wanted):
            free += "_"
        taken.add(free.casefold())
        folders[name] = Path(parent, free).as_posix()
    return folders
