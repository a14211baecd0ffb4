"""Masks with their photographs and the credits that open licences require: a data set, or COCO."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import NOT_IN_VIEW_ID, SIDES, Side, encode_map
from streetdiff.detect.rectify import size_on
from streetdiff.engine.files import as_json
from streetdiff.engine.progress import track, warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.exports.changes import ExportResult, Selection
from streetdiff.exports.targets import folder_writer
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import encode
from streetdiff.imagery.rendering import mask_on_source
from streetdiff.learn import reviews
from streetdiff.panel.frames import ATTRIBUTION_COLUMNS
from streetdiff.panel.tables import Column, read_table, write_table
from streetdiff.publishing.overlays import LEGEND, palette_png, polygons
from streetdiff.results import Failure
from streetdiff.runs.folder import read_manifest
from streetdiff.runs.pairs import MODEL_LABELLED, ComparedPair, described, name_of
from streetdiff.wording import count, listed

IMAGES, MASKS, CREDITS = "images", "masks", "credits.csv"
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


@dataclass(frozen=True)
class _Example:
    id: str
    sight: Sight
    images: dict[Side, str]
    """From the export's folder."""
    credits: dict[Side, Attribution]
    about: dict[str, str]
    """Its split, place and labels."""


@dataclass
class _Examples:
    """The chosen pairs, one at a time, with their photographs copied upright."""

    chosen: Selection
    files: Writer
    failures: list[Failure] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    caption_errors: list[tuple[str, str, str]] = field(default_factory=list)
    exported: list[dict[str, str]] = field(default_factory=list)

    @property
    def out(self) -> Path:
        return self.files.root

    def __iter__(self) -> Iterator[_Example]:
        root, results, ids = self.chosen.root, self.chosen.results, set()
        known, attributions = Credits(results.rows), dict[str, Attribution]()
        # Splits come from all the folder's pairs, so that they hold still as the review goes on.
        place_of = reviews.places(pd.DataFrame(map(reviews.whereabouts, results.compared())))
        split_of = reviews.splits(place_of)
        pairs = track(results.reviewed(), "Exporting pairs", len(place_of))
        for reviewed, place, split in zip(pairs, place_of, split_of, strict=True):
            pair, review = reviewed.pair, reviewed.review
            self.counts.update(reviews.counts(review) if review else ["pairs", reviewed.status])
            if review is None or not self.chosen.takes(reviewed):
                continue
            if reviewed.status == "accepted":
                self.caption_errors += [(pair.id, *e) for e in reviews.caption_errors(review)]
            for sight in _comparable(pair):
                try:
                    images = {side: self._copied(getattr(sight, side)) for side in SIDES}
                except ItemError as error:
                    self.failures.append(Failure(pair.id, str(error)))
                    break
                name = pair.id if sight.heading is None else f"{pair.id}_{sight.heading}"
                while name.casefold() in ids:
                    name += "_"
                ids.add(name.casefold())
                self.exported.append({"split": split, "place": place, "labels": reviewed.labels})
                credits = {side: known.of(pair, side) for side in SIDES}
                attributions |= {images[side]: credits[side] for side in SIDES}
                yield _Example(name, sight, images, credits, self.exported[-1])
        if not self.exported:
            causes = [failure.cause for failure in self.failures] or ["None could be compared."]
            raise InputError(f"No pair of {root} can be exported. {causes[0]}")
        self.files.prune(self.out / IMAGES)
        _write_credits(self.files, self.out / CREDITS, attributions)

    def result(self, path: Path) -> ExportResult:
        sizes = Counter(about["split"] for about in self.exported)
        by_model = sum(about["labels"] == MODEL_LABELLED for about in self.exported)
        summary = {name: int(self.counts[name]) for name in reviews.COUNTS} | {
            "exported": len(self.exported),
            "model_labelled": by_model,
            "splits": dict(sizes),
        }
        self.files.write_json(self.out / "curation.json", summary)
        errors = pd.DataFrame(self.caption_errors, columns=["id", "error", "phrase"])
        write_table(self.files, self.out / "caption_errors.csv", errors)
        shares = listed(f"{size:,} {split}" for split, size in sizes.most_common())
        lines = [
            f"Wrote {count(len(self.exported), 'pair')} to {path}: {shares}.",
            f"Of {count(self.counts['pairs'], 'pair')}, the review accepted "
            f"{self.counts['accepted']:,} and discarded {self.counts['discarded']:,}.",
        ]
        if self.counts["with_captions"]:
            lines.append(
                f"The captions invented {count(self.counts['captions_invented'], 'object')} and "
                f"missed {self.counts['captions_missed']:,}."
            )
        if by_model:
            lines.append(f"Marked {MODEL_LABELLED}: {by_model:,} that nobody has reviewed.")
        return ExportResult(
            headline="\n".join(lines),
            summary=summary | {"failed": len(self.failures), "path": path},
            failures=tuple(self.failures),
            path=path,
        )

    def _copied(self, picture: Picture) -> str:
        name = f"{IMAGES}/{picture.digest[:24]}.jpg"
        if not (self.out / name).exists():
            self.files.write(self.out / name, encode(picture.load(), "JPEG", quality=95))
        self.files.spare([self.out / name])
        return name


def _write_credits(files: Writer, path: Path, by_image: dict[str, Attribution]) -> None:
    rows = [(name, *astuple(one), one.licence_url, CHANGES_MADE) for name, one in by_image.items()]
    columns = ["image", "credit", "licence", "licence_url", "changes"]
    write_table(files, path, pd.DataFrame(rows, columns=columns))
    if unknown := sum(not (one.credit and one.licence) for one in by_image.values()):
        warn(
            f"{path} lacks the credit or the licence of {count(unknown, 'photograph')}. If they "
            "are not your own, give both in the frames table and run the study again."
        )


def write_dataset(chosen: Selection, out: Path, *, overwrite: bool) -> ExportResult:
    """A caption is the VLM's own, uncorrected, since a trained model will get no better one.

    The names that a local VLM gave to regions are no caption: they would give away the mask.
    """
    chosen.require_some()
    vlm = (read_manifest(chosen.root) or {}).get("vlm")
    captioned = vlm and not vlm["model"].startswith("local")
    files = folder_writer(chosen.root, out, "dataset", overwrite=overwrite)
    examples = _Examples(chosen, files)
    rows: list[dict[str, str]] = []
    for example in examples:
        detection, mask = example.sight.detection, f"{MASKS}/{len(rows):06}.png"
        files.write(out / mask, palette_png(detection.mask()))
        row = {"id": example.id, **example.images, "mask": mask, **example.about}
        row["objects"] = "; ".join(map(described, detection.lasting))
        for side, attribution in example.credits.items():
            row |= {f"{side}_{name}": text for name, text in asdict(attribution).items()}
        if captioned:
            phrases = chain(*astuple(detection.captions)) if detection.captions else ()
            row["caption"] = ". ".join(dict.fromkeys(phrases))
        rows.append(row)
    write_table(files, out / "pairs.csv", pd.DataFrame(rows))
    files.prune(out / MASKS)
    return examples.result(out / "pairs.csv")


def write_coco(chosen: Selection, out: Path, *, overwrite: bool) -> ExportResult:
    chosen.require_some()
    files = folder_writer(chosen.root, out, "coco", overwrite=overwrite)
    examples = _Examples(chosen, files)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    licences: dict[str, dict[str, Any]] = {}
    for example in examples:
        for side, credit in example.credits.items():
            images.append({"id": len(images) + 1, **_image(example, side)})
            if name := credit.licence:
                licence = {"id": len(licences) + 1, "name": name, "url": credit.licence_url}
                images[-1]["license"] = licences.setdefault(name, licence)["id"]
            for annotation in _annotations(example.sight, side):
                numbers = {"id": len(annotations) + 1, "image_id": len(images)}
                annotations.append(numbers | annotation)
    document = {
        "info": {
            "description": "Changes between photographs, exported by streetdiff",
            "changes": CHANGES_MADE,
        },
        "licenses": list(licences.values()),
        "categories": [{"id": kind, "name": name} for kind, name in sorted(LEGEND.items())],
        "images": images,
        "annotations": annotations,
    }
    files.write(out / "annotations.json", as_json(document))
    return examples.result(out / "annotations.json")


def _image(example: _Example, side: Side) -> dict[str, Any]:
    width, height = size_on(example.sight.detection, side)
    file = {"file_name": example.images[side], "width": width, "height": height}
    credit = {"credit": example.credits[side].credit} if example.credits[side].credit else {}
    return {**file, **credit, "pair": example.id, "side": side, **example.about}


def _annotations(sight: Sight, side: Side) -> Iterator[dict[str, Any]]:
    """Each object is outlined once, on the photograph that shows it."""
    ids = sight.detection.ids(side)
    for found in (one for one in sight.detection.objects if one.seen_in == side):
        mask = ids == found.id
        if rings := polygons(mask, holes=False):
            yield {
                "category_id": found.mask_class,
                "segmentation": rings,
                "bbox": cv2.boundingRect(mask.astype(np.uint8)),
                "area": int(mask.sum()),
                "iscrowd": 0,
                "score": round(found.confidence, 3),
                "attributes": {
                    "name": name_of(found),
                    "kind": found.kind,
                    "direction": found.direction,
                },
            }


def _comparable(pair: ComparedPair) -> list[Sight]:
    """The sights that have a verdict. A panorama paired with a flat photograph gives its view.

    A pair that is `cannot_tell` gives none, even if some of its views look unchanged.
    """
    if pair.verdict == "cannot_tell":
        return []
    sights = [sight for sight in pair.sights if not sight.detection.obstacle]
    framing = pair.comparison.framing if pair.comparison else None
    if not (sights and framing and framing.before and framing.after and framing.views):
        return sights
    if framing.before.is_panorama == framing.after.is_panorama:
        return sights
    (sight,), (view,) = sights, framing.views
    before, after = (
        mask_on_source(sight.detection.ids(side), getattr(framing, side), view, fill=NOT_IN_VIEW_ID)
        for side in SIDES
    )
    detection = replace(
        sight.detection, object_map=encode_map(after), object_map_before=encode_map(before)
    )
    return [Sight(None, *next(framing.shown(pair.before, pair.after)), view, view, detection)]
