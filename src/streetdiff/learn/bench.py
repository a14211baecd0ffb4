"""One evaluation: which models, on which pairs, and under which paper's protocol."""

import itertools
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any, Self, TypeAlias, TypeVar

from streetdiff.detect import functions
from streetdiff.detect.detection import Box, Side
from streetdiff.detect.langscd.config import read_config
from streetdiff.detect.settings import DetectorLike, DetectorSettings, detector_settings
from streetdiff.engine.paths import model_name, short_names
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.learn.datasets import in_split, in_split_if_any, read_datasets, spread
from streetdiff.learn.labels import CHANGESIM_COLOURS, Cropped, LabelledPair, LabelSettings, Window
from streetdiff.learn.leaderboard import Entry
from streetdiff.learn.metrics import PLAIN, Averaging, Predictor
from streetdiff.learn.predictions import SavedPredictions, from_detector, score
from streetdiff.learn.recipes import TrainSettings
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.panel.tables import TableSource
from streetdiff.results import RunLog
from streetdiff.runs.threshold import calibrated
from streetdiff.vlm.client import Vlm
from streetdiff.wording import count

_T = TypeVar("_T")
Several: TypeAlias = _T | Sequence[_T] | Mapping[str, _T]
"""One, a list, or a dict that names them."""
Model: TypeAlias = SavedPredictions | DetectorSettings


def _in_test(pair: LabelledPair) -> bool:
    """A folder or table that has no splits is taken to be the test split."""
    return pair.split in ("test", None)


def _listed_as_test(pair: LabelledPair) -> bool:
    return pair.split == "test"


def _in_changesim_test(pair: LabelledPair) -> bool:
    """The dusty and the dark copy of each sequence are left out."""
    path = Path(pair.pair.after.picture.name).resolve().as_posix()
    return bool(re.search(r"/Warehouse_[6-9]/Seq_[01]/", path))


def _in_pcd_fold(fold: int, pair: LabelledPair) -> bool:
    number = re.search(r"\d+$", pair.id)
    return number is not None and int(number[0]) % 10 // 2 == fold


@dataclass(frozen=True)
class Protocol:
    name: str
    averaging: Averaging
    size: tuple[int, int] | None = None
    """The width and height to which labels and predictions are resampled."""
    crops: tuple[Box, ...] = ()
    """At that size. Each is scored as a pair of its own."""
    splits: Mapping[str, Callable[[LabelledPair], bool]] = field(
        default_factory=lambda: {"test": _in_test}
    )
    """The first is the one that is published."""
    published_pairs: int | None = None
    """How many pairs that split has, where it is known."""
    t0_mask_only: bool = False
    advice: str = ""
    """How to get the split, where the folders do not give it."""

    @property
    def has_classes(self) -> bool:
        """Whether it tells kinds of change apart."""
        return len(self.averaging.classes) > 2

    @property
    def has_own_classes(self) -> bool:
        """Whether the values 1 to 4 mean something other than a MaskClass."""
        return self.averaging.classes == _CHANGESIM_CLASSES

    @property
    def description(self) -> str:
        size = "at {}×{}".format(*self.size) if self.size else "at the labels' own size"
        if self.crops:
            left, top, right, bottom = self.crops[0]
            size += f", on {count(len(self.crops), 'crop')} of {right - left}×{bottom - top}"
        return f"{self.averaging.meaning}, {size}"

    def in_split(
        self, pairs: Sequence[LabelledPair], split: str | None, encoding: str | None = None
    ) -> tuple[list[LabelledPair], str]:
        """The protocol's own split of that name or, failing that, the data set's."""
        split = split or next(iter(self.splits))
        if split not in self.splits:
            return in_split(pairs, split, encoding)
        if chosen := list(filter(self.splits[split], pairs)):
            return chosen, split
        advice = self.advice or "Give the benchmark's own folder, or choose pairs with --split."
        raise InputError(f"--protocol {self.name}: no pair is in its split {split}. {advice}")

    def applied(self, pair: LabelledPair) -> Iterator[LabelledPair]:
        """The pair as the protocol sees it, or else its crops."""
        if self.t0_mask_only:
            paths = (mask for mask in pair.masks if isinstance(mask, Path))
            own = tuple(path for path in paths if path.parent.name.casefold() != "mask_t1")
            if own != pair.masks:  # Their union lay on t1, whichever side that is.
                side: Side = "before" if pair.mask_side == "after" else "after"
                pair = replace(pair, masks=own, mask_side=side)
        if self.has_own_classes:
            pair = replace(pair, encoding="changesim")
        if self.size is None:
            yield pair
        elif not self.crops:
            yield replace(pair, window=Window(pair.id, self.size, (0, 0, *self.size)))
        else:
            for number, box in enumerate(self.crops):
                window = Window(pair.id, self.size, box)
                photographs = (pair.pair.before, pair.pair.after)
                before, after = (Photograph(Cropped(one.picture, window)) for one in photographs)
                name = f"{pair.id}.{number}" if len(self.crops) > 1 else pair.id
                yield replace(pair, pair=Pair(name, before, after, pair.caption), window=window)


_CHANGESIM_CLASSES = tuple(CHANGESIM_COLOURS)
_TWO_CLASSES = ("unchanged", "changed")
_PER_IMAGE = Averaging("per_image", every_pair=True)
_CHANGESIM_TEST = {"test": _in_changesim_test}

_PROTOCOLS = (
    # DoctorKey/C-3PO: src/train.py, src/dataset/ and the options in exp/sota/.
    Protocol("c3po-vl-cmu-cd", _PER_IMAGE, (512, 512), published_pairs=429),
    Protocol(
        "c3po-pcd",
        _PER_IMAGE,
        (1024, 256),
        # The five folds are equal in size, so the mean of their scores is that of all the pairs.
        splits={"all": lambda _: True} | {f"fold{k}": partial(_in_pcd_fold, k) for k in range(5)},
        published_pairs=100,
    ),
    # ChadLin9596/Robust-Scene-Change-Detection: src/datasets/ and src/torch_utils.py.
    Protocol("rscd-vl-cmu-cd", _PER_IMAGE, (512, 512), ((4, 4, 508, 508),), published_pairs=429),
    Protocol(
        "rscd-pscd",
        _PER_IMAGE,
        (1024, 224),
        tuple((left, 0, left + 224, 224) for left in range(1, 800, 57)),
        splits={"test": _listed_as_test},
        published_pairs=77,
        t0_mask_only=True,
        advice="Give --split pscd.test.index, the list in src/datasets/indices/ of RSCD's code.",
    ),
    # 1124jaewookim/towards-generalizable-scene-change-detection: src/test.py and src/utils.py.
    Protocol("gescf", Averaging("of_means", every_pair=True), (512, 512)),
    # SAMMiCA/ChangeSim: script/dataloader.py. It has no scoring code, so the rule is C-3PO's.
    Protocol(
        "changesim",
        Averaging("pooled", classes=_CHANGESIM_CLASSES),
        (320, 240),
        splits=_CHANGESIM_TEST,
    ),
    Protocol(
        "changesim-binary",
        Averaging("pooled", classes=_TWO_CLASSES),
        (320, 240),
        splits=_CHANGESIM_TEST,
    ),
    # justchenhao/BIT_CD: misc/metric_tool.py. Cutting images into tiles leaves pooled sums alone.
    Protocol("bit-levir-cd", Averaging("pooled", classes=_TWO_CLASSES)),
    # LangSCD's paper, Table 3, in which each IoU is F1 / (2 − F1), as only pooling makes it.
    Protocol(
        "nyc-cd",
        Averaging("pooled", classes=("unchanged", "object", "vegetation", "not_in_view")),
        published_pairs=1630,
    ),
)
PROTOCOLS: Mapping[str, Protocol] = {protocol.name: protocol for protocol in _PROTOCOLS}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise InputError(f"--protocol {name} is not one of: {', '.join(PROTOCOLS)}.")
    return PROTOCOLS[name]


@dataclass(frozen=True)
class Bench:
    pairs: Sequence[LabelledPair]
    split: str
    controls: Sequence[Pair]
    """The unchanged pairs that may set a detector's threshold."""
    labels: LabelSettings
    protocol: Protocol | None
    threshold: float
    encoding: str | None = None
    """Of the user's tables."""

    @classmethod
    def of(
        cls,
        datasets: TableSource | Sequence[TableSource],
        labels: LabelSettings,
        protocol: Protocol | None,
        *,
        split: str | None,
        limit: int | None,
        threshold: float,
        encoding: str | None = None,
    ) -> Self:
        """A protocol governs the first data set. Further ones then count only by their verdicts."""
        if not (sources := [source for _, source in _listed(datasets)]):
            raise InputError("Give at least one data set.")
        if protocol and labels.boxes:
            raise InputError(f"--protocol {protocol.name} scores masks, so leave out --boxes.")
        if protocol and protocol.has_classes:
            labels = replace(labels, count_not_in_view=True)
        every = read_datasets(sources, labels, pair_labels=True, encoding=encoding)
        first, *further = ([p for p in every if p.dataset == n] for n in range(len(sources)))
        pairs, name = (protocol.in_split if protocol else in_split)(first, split, encoding)
        pairs = spread(pairs, limit)
        others = spread([pair for own in further for pair in in_split_if_any(own, split)], limit)
        if protocol:
            pairs = [part for pair in pairs for part in protocol.applied(pair)]
            others = [replace(pair, verdict_only=True) for pair in others]
        pairs += others
        return cls(pairs, name, _controls(every, pairs), labels, protocol, threshold, encoding)

    def models(
        self,
        predictions: Several[str | os.PathLike[str]] | None,
        detector: Several[DetectorLike],
        baseline: str | None,
        device: str | None,
    ) -> dict[str, Model]:
        """By name, with `baseline` first. A mistake in any is raised before the first one runs."""
        folders = [] if predictions is None else _listed(predictions)
        detectors = [
            (name, detector_settings(one, None, device)) for name, one in _listed(detector)
        ]
        if folders and not _is_several(detector) and detectors[0][1].source == "default":
            _refuse_options(detectors.pop()[1])
        typed = [(name, os.fspath(folder)) for name, folder in folders]
        names = model_names([*typed, *((name, settings.name) for name, settings in detectors)])
        classed = self.protocol is not None and self.protocol.has_classes
        models: list[Model] = [
            *(
                SavedPredictions(Path(f), self.pairs, self.threshold, classed=classed)
                for _, f in folders
            ),
            *(self._checked(settings) for _, settings in detectors),
        ]
        if not models:
            raise InputError("Give at least one detector, or a folder of predictions.")
        cuts = (isinstance(one, SavedPredictions) or one.source == "function" for one in models)
        if self.threshold != functions.CUT and not any(cuts):
            raise InputError(
                "--threshold cuts the probabilities of --predictions or of a function. For this "
                "detector, give --alarm-threshold."
            )
        if baseline not in (None, *names):
            raise InputError(f"baseline {baseline} is not one of: {', '.join(names)}.")
        return dict(sorted(zip(names, models, strict=True), key=lambda one: one[0] != baseline))

    def run(
        self, models: Mapping[str, Model], vlm: Vlm | None, store: Store, log: RunLog
    ) -> Iterator[Entry]:
        """The models that come through. A stop ends the run, and keeps those that are finished."""
        for number, (name, model) in enumerate(models.items()):
            own = RunLog()
            entry = self._entry(name, model, vlm, store, own)
            if not (number and own.stopped):
                own.require(entry.board.scored)
            for item, cause in own.causes.items():
                log.fail(f"{name}, {item}" if len(models) > 1 else item, cause)
            log.stopped = own.stopped
            if entry.board.scored:
                yield entry
            if log.stopped:
                return

    def _entry(self, name: str, model: Model, vlm: Vlm | None, store: Store, log: RunLog) -> Entry:
        predictor: Predictor
        source: dict[str, Any]
        if isinstance(model, SavedPredictions):
            predictor, source, calibration, cut = (
                model,
                {"predictions": model.root.resolve().name},
                None,
                True,
            )
        else:
            settings, calibration = calibrated(model, vlm, store, log, self.controls, self.encoding)
            predictor = from_detector(settings, vlm, store, self.threshold)
            source, cut = {"detector": described(settings)}, settings.source == "function"
        averaging = self.protocol.averaging if self.protocol else PLAIN
        classes = self.labels.change_classes
        board = score(self.pairs, predictor, classes, log, averaging, f"Scoring {name}")
        failed = len(self.pairs) - len(board.scored)
        threshold = self.threshold if cut else None
        return Entry(name, board, failed, threshold, source, calibration)

    def _checked(self, settings: DetectorSettings) -> DetectorSettings:
        if settings.source == "function":
            functions.FunctionMarker.of(settings)
            if settings.false_alarm_rate and self.threshold != functions.CUT:
                raise InputError("Give --threshold or --false-alarm-rate, not both.")
        elif settings.source == "folder":
            read_config(Path(settings.name))
        if self.protocol is None:
            return settings
        if self.protocol.has_own_classes and settings.source != "function":
            raise InputError(
                f"--detector {settings.name} does not give the classes of {self.protocol.name}. "
                f"Use --protocol {self.protocol.name}-binary."
            )
        return replace(settings, gate=False)


def _is_several(given: object) -> bool:
    return isinstance(given, Sequence | Mapping) and not isinstance(given, str)


def _listed(given: Any) -> list[tuple[str | None, Any]]:
    """With the names that the caller gave."""
    if isinstance(given, Mapping):
        return [(str(name), one) for name, one in given.items()]
    return [(None, one) for one in (given if _is_several(given) else [given])]


def _refuse_options(settings: DetectorSettings) -> None:
    if settings != DetectorSettings(device=settings.device, gate=settings.gate):
        advice = " For recall at a false-alarm rate, give --recall-at." * bool(
            settings.false_alarm_rate
        )
        raise InputError(
            f"--predictions are scored as they are, so leave out the detector's options.{advice}"
        )


def _controls(every: Sequence[LabelledPair], scored: Sequence[LabelledPair]) -> list[Pair]:
    """Those of other splits, if there are any."""
    unchanged, splits = [one for one in every if not one.changed], {one.split for one in scored}
    return [one.pair for one in [one for one in unchanged if one.split not in splits] or unchanged]


def model_names(models: Sequence[tuple[str | None, str]]) -> list[str]:
    """From each model's stated name, if any, and its path: names that differ, and are short."""
    short = [name or PurePath(path).name or path for name, path in models]
    distinct = short_names(path for _, path in models)
    names: list[str] = []
    for (stated, path), name in zip(models, short, strict=True):
        name = stated or distinct[path] if short.count(name) > 1 else name
        copies = (f"{name} ({number})" for number in itertools.count(2))
        names.append(next(one for one in itertools.chain([name], copies) if one not in names))
    return names


_PATHS = (
    "model",
    "ignore",
    "unchanged",
    "boxes",
    "exclude",
    "start_from",
    "cache",
    "encoder",
    "text_model",
)


def described(settings: LabelSettings | TrainSettings | DetectorSettings) -> dict[str, Any]:
    """For a manifest, which is sent on with a model or a report, and so names no folder."""
    given = settings.as_dict() if isinstance(settings, DetectorSettings) else vars(settings)
    return given | {name: model_name(os.fspath(given[name])) for name in _PATHS if given.get(name)}
