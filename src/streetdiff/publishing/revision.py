"""A written report, with what a review has outdated exchanged.

The page itself is the record of all the rest, such as a study's analysis and a run's failures. So
a revision needs no model and no input table, and works on the reports of release 0.1.0 too.
"""

import base64
import io
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bs4 import BeautifulSoup
from PIL import Image

from streetdiff.imagery.pictures import as_picture
from streetdiff.publishing import pairs
from streetdiff.publishing.page import Bullets, Link, Note, Page, Part, Photo, Section, Written
from streetdiff.runs.blurring import blur_in_force

_OPENINGS = (
    "After review,",
    "Over the visits,",
    "No object changed over the visits",
    "Replace ",
    "The right place comes first",
    "The decisions on ",
    "These masks are ",
    "The analysis under the review",
    "The analysis of the noise here",
    "The plan predates",
)
"""Of each sentence above a report's sections that depends on the review, in any release."""
_JPEG = "data:image/jpeg;base64,"


@dataclass(frozen=True)
class Earlier:
    """What a review leaves standing of a report."""

    title: str
    findings: Sequence[str] = ()
    notes: Sequence[Note] = ()
    sections: Sequence[Section] = ()
    naming: str = ""
    """The note on how the objects were named and chosen."""

    @classmethod
    def read(cls, path: Path, outdated: Collection[str]) -> "Earlier":
        """`outdated` are further sentences to leave out."""
        html: Any = BeautifulSoup(path.read_bytes() if path.is_file() else "", "html.parser")
        if not html.select_one("header .finding"):
            return cls("Changes")
        said = [one.text for one in html.select("header > p:not(.note), header li")]
        notes = map(_note, html.select("header .note"))
        sections, naming = [], ""
        for section in html.select("main > section"):
            title = section.h2.extract().text
            if title == pairs.TITLE and (note := section.select_one(".note.neutral")):
                naming = note.text
            if title != pairs.TITLE and blur_in_force().enabled:
                _blur_photographs(section)
            sections.append(Section(title, [Written(section.decode_contents().strip())]))
        return cls(
            html.h1.text,
            [text for text in said if text not in outdated and stands(text)],
            [note for note in notes if stands(note.text)],
            sections,
            naming,
        )

    def revised(
        self, findings: Sequence[str], notes: Sequence[Note], sections: Sequence[Section]
    ) -> Page:
        """The new findings lead. A new section takes the place of its namesake."""
        first, *others = *findings, *self.findings
        lead: list[Part] = [Bullets(others)] if others else []
        by_title = {section.title: section for section in (*self.sections, *sections)}
        return Page(self.title, first, list(by_title.values()), [*lead, *self.notes, *notes])


def stands(sentence: str) -> bool:
    return not sentence.startswith(_OPENINGS)


def _blur_photographs(section: Any) -> None:
    """Those that were written sharp."""
    for image in section.select(f'img[src^="{_JPEG}"]:not([data-blurred])'):
        picture = as_picture(Image.open(io.BytesIO(base64.b64decode(image["src"][len(_JPEG) :]))))
        photo = Photo.of(picture, longest_side=max(picture.load().shape))
        image["src"], image["data-blurred"] = _JPEG + base64.b64encode(photo.jpeg).decode(), ""


def _note(element: Any) -> Note:
    link = element.a and element.a.extract()
    return Note(element.text.strip(), element["class"][-1], link and Link(link.text, link["href"]))
