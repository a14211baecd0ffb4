"""How published papers score their benchmarks: the split, the size, the classes and the rule."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from streetdiff.detect.detection import Box, Side
from streetdiff.errors import InputError
from streetdiff.learn.datasets import Cropped, LabelledPair, Window, in_split
from streetdiff.learn.layouts import CHANGESIM_COLOURS
from streetdiff.learn.metrics import Averaging
from streetdiff.learn.options import ProtocolName
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.wording import count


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
    name: ProtocolName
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

    def departure(self, scored: Sequence[LabelledPair]) -> str | None:
        """Why a score of these pairs is not the published one's equal, if that is plain."""
        found = len({pair.whole_id for pair in scored if not pair.verdict_only})
        if self.published_pairs in (None, found):
            return None
        return (
            f"{self.name} is published on {self.published_pairs:,} pairs, and this run scored "
            f"{found:,}, so the figures are not comparable with the paper's."
        )

    def applied(self, pair: LabelledPair) -> Iterator[LabelledPair]:
        """The pair as the protocol sees it, or else its crops."""
        if self.t0_mask_only:
            own = tuple(path for path in pair.masks if path.parent.name.casefold() != "mask_t1")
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
