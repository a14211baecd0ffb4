"""Running the pipeline over a command's pairs, and keeping each pair's folder up to date."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streetdiff.detect.comparison import Comparison, Draft
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.paths import route
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.panel.pairs import SIDES, Pair
from streetdiff.results import RunLog
from streetdiff.runs import pair_files
from streetdiff.runs.blurring import publishable, search_on_cluster
from streetdiff.runs.decisions import Decisions
from streetdiff.runs.folder import BLANKED, PAIRS, OutputFolder, read_manifest
from streetdiff.runs.index import INDEX, NOT_REACHED, Outcome, read_index
from streetdiff.runs.pair_files import Record, pictures_of
from streetdiff.runs.reruns import stop_before_loss
from streetdiff.runs.seen import keep_seen, seen_records
from streetdiff.runs.threshold import calibrated
from streetdiff.vlm.client import Vlm, without_private
from streetdiff.wording import count

_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(?=(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$))', re.IGNORECASE
)
"""A forbidden character, a last dot or space, or the start of a device's name."""


class PairRunner:
    """One run of the whole pipeline, as `compare`, `study`, `annotate` and `refresh` make it."""

    def __init__(
        self,
        settings: DetectorSettings,
        vlm: Vlm | None,
        store: Store,
        log: RunLog | None = None,
        *,
        words: Callable[[DetectorSettings, Vlm | None], ExplainPairs] = ExplainPairs,
        controls: Sequence[Pair] = (),
        encoding: str | None = None,
    ) -> None:
        """With a false-alarm rate in `settings`, the threshold is set here. See `calibrated`."""
        self.vlm, self.log = vlm, log or RunLog()
        settings, self.calibration = calibrated(settings, vlm, store, self.log, controls, encoding)
        self.settings = settings
        self._pipeline = Pipeline(settings, store, self.log, vlm=vlm, words=words(settings, vlm))

    @property
    def findings(self) -> list[str]:
        """What a report says of the run itself."""
        return [self.calibration.finding] if self.calibration else []

    @property
    def summary(self) -> dict[str, Any]:
        counts = {"failed": len(self.log.causes), "vlm_calls": self.vlm.calls if self.vlm else 0}
        return counts | (self.calibration.summary if self.calibration else {})

    def describe(self) -> dict[str, Any]:
        """For a manifest."""
        prompts = {"prompts": self.vlm.instrument.prompts.model_dump()} if self.vlm else {}
        return self.settings.as_dict() | self._pipeline.detect.fingerprint | prompts

    def unwritten(self, pair: Pair) -> Outcome:
        """One pair, with no folder. An unreadable photograph raises ItemError."""
        for draft in list(self._pipeline.run([pair])):
            return Outcome(pair, draft.reprojected(), draft.problem)
        if pair.id in self.log.causes:
            raise ItemError(self.log.causes[pair.id])
        return Outcome(pair, None)

    def rehearse(self, pairs: Sequence[Pair], folder: OutputFolder | None = None) -> None:
        """For a dry run: add to the VLM's estimate the calls that these pairs would need."""
        if not self.vlm:
            return
        notice("The detector runs, to find what the VLM would be asked. Its work is kept.")
        seen = self._seen(folder, pairs, redetect=False) if folder else {}
        deque(self._pipeline.run([pair for pair in pairs if pair.id not in seen]), maxlen=0)
        # A question that was not asked is no failure.
        causes = self.log.causes.items()
        self.log.causes = {item: cause for item, cause in causes if "dry run" not in cause}

    def write(
        self,
        pairs: Sequence[Pair],
        folders: Mapping[str, Path],
        out: OutputFolder,
        redetect: bool | Collection[str] = False,
    ) -> Iterator[Outcome]:
        """Each pair's outcome, once it is in its folder. Other pairs' folders are cleared.

        A pair whose folder is current costs no model call and no write. One that was reviewed
        keeps what its reviewer saw, and one that cannot be read now keeps its earlier result.
        """
        seen = self._seen(out, pairs, redetect)
        for parent in {out.path, out.path / PAIRS}:
            clear_others(out.files, parent, folders.values())
        unfinished, stale = {pair.id: pair for pair in pairs}, []
        for name, record in seen.items():
            yield self._restored(out.files, unfinished.pop(name), record, folders[name])
        for framed in self._pipeline.rectified(list(unfinished.values())):
            kept = pair_files.whole_record(folders[framed.pair.id])
            if kept and kept.key == self._pipeline.key(framed):
                pair_files.update_pictures(
                    out.files, folders[framed.pair.id], pictures_of(framed.pair)
                )
                yield Outcome(unfinished.pop(framed.pair.id), kept.comparison)
            else:
                stale.append(framed)
        if stale and not self.log.stopped:
            search_on_cluster(one for framed in stale for one in pictures_of(framed.pair))
            drafts, store = self._to_draw(self._pipeline.finish(stale)), self._pipeline.store
            drawn = running.run(DrawPairs(), drafts, store, total=len(stale), chained=True)
            for done in self.log.kept(drawn, lambda item: item.draft.pair.id):
                pair = unfinished.pop(done.item.draft.pair.id)
                pair_files.write_files(out.files, folders[pair.id], done.value.files)
                yield Outcome(pair, done.value.comparison, done.item.draft.problem)
        records = (pair_files.whole_record(folders[name]) for name in unfinished)
        if self.log.stopped and any(record and record.key for record in records):
            stop_before_loss(out.files, self.log.stopped)
        same = _at_the_same_paths(unfinished, out.path)
        for pair in unfinished.values():
            yield self._failed(out.files, pair, folders[pair.id], known=pair.id in same)

    def _to_draw(self, drafts: Iterable[Draft]) -> Iterator["_ToDraw"]:
        for draft in drafts:
            try:
                shown = tuple(map(publishable, pictures_of(draft.pair)))
            except ItemError as error:
                self.log.fail(draft.pair.id, str(error))
            else:
                yield _ToDraw(draft, shown)

    def _seen(
        self, out: OutputFolder, pairs: Sequence[Pair], redetect: bool | Collection[str]
    ) -> dict[str, Record]:
        keep_seen(out, pairs)
        seen = seen_records(out.path, pairs, redetect)
        if seen:
            kept = count(len(seen), "reviewed pair keeps", "reviewed pairs keep")
            notice(f"{kept} the detection that was reviewed. --redetect detects a pair again.")
        return seen

    def _restored(self, files: Writer, pair: Pair, record: Record, folder: Path) -> Outcome:
        kept = pair_files.whole_record(folder)
        if not (kept and kept.comparison == record.comparison):
            pair_files.write_files(files, folder, pair_files.drawn(pair, record))
        return Outcome(pair, record.comparison)

    def _failed(self, files: Writer, pair: Pair, folder: Path, *, known: bool) -> Outcome:
        cause, kept = self.log.causes.get(pair.id), pair_files.whole_record(folder)
        if cause and kept and known and _unreadable(pair):
            return Outcome(pair, kept.comparison, cause)
        pair_files.write_no_result(files, folder, cause or NOT_REACHED)
        return Outcome(pair, None, cause)


def _at_the_same_paths(pairs: Mapping[str, Pair], root: Path) -> set[str]:
    """The ids that the last run had for these very files, or for its own copies of them."""
    if not (pairs and (root / INDEX).is_file()):
        return set()
    return {
        name
        for name, *paths in read_index(root)[["id", *SIDES]].itertuples(index=False)
        if name in pairs
        and all(
            then.startswith(f"{BLANKED}/") or then == route(now, root)
            for then, now in zip(paths, pair_files.photograph_paths(root, pairs[name]), strict=True)
        )
    }


def _unreadable(pair: Pair) -> bool:
    try:
        pair.before.picture.load(), pair.after.picture.load()
    except ItemError:
        return True
    return False


@dataclass(frozen=True)
class _ToDraw:
    draft: Draft
    shown: tuple[Picture, ...]


@dataclass(frozen=True)
class _Drawn:
    comparison: Comparison
    files: dict[str, bytes]


class DrawPairs(Stage[_ToDraw, _Drawn]):
    title = "Drawing masks"
    value_type = _Drawn
    stored = False
    threads = 2  # So that drawing goes on beside the next pair's detection.

    def key(self, item: _ToDraw) -> str:
        return content_key("draw", item.draft.pair.id)

    def __call__(self, item: _ToDraw) -> _Drawn:
        draft = item.draft
        record = Record(draft.key, draft.reprojected(), pair_files.digests_of(draft.pair))
        return _Drawn(record.comparison, pair_files.drawn(draft.pair, record, item.shown))


def described_vlm(vlm: Vlm | None, root: Path, *, kept: bool = False) -> dict[str, Any] | None:
    """For a manifest. A reviewed or `kept` pair is not asked about again, so its prompts stay."""
    now = vlm.describe() if vlm else None
    earlier = (read_manifest(root) or {}).get("vlm")
    if not (earlier and (kept or Decisions(root).by_pair())):
        return now
    earlier = without_private(earlier)
    return now | {"prompts": earlier["prompts"] | now["prompts"]} if now else earlier


def folders_for(ids: Iterable[str], parent: Path, reserved: Collection[str]) -> dict[str, Path]:
    """A folder named by each id, in a way that Windows allows, unless it has one already.

    A name that is taken, whatever its case, gets `_` added.
    """
    existing = {result.parent.name for result in parent.glob(f"*/{pair_files.RESULT}")}
    names = {name: name if name in existing else _NOT_ON_WINDOWS.sub("_", name) for name in ids}
    wanted, taken = {name.casefold() for name in names}, set(reserved)
    folders = {}
    for name, free in names.items():
        while free.casefold() in taken or (free != name and free.casefold() in wanted):
            free += "_"
        taken.add(free.casefold())
        folders[name] = parent / free
    return folders


def clear_others(files: Writer, parent: Path, folders: Iterable[Path]) -> None:
    """Remove the files of pairs that an earlier run had and this one does not."""
    results = [*parent.glob(pair_files.RESULT), *parent.glob(f"*/{pair_files.RESULT}")]
    for stale in {result.parent for result in results} - set(folders):
        pair_files.clear(files, stale)
