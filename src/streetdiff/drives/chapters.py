"""The files of one filmed drive: its chapters in order, and the GPS logs beside them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from streetdiff.drives import gps
from streetdiff.drives.gps import Log
from streetdiff.drives.video import RAW_360, VIDEO_SUFFIXES, Video
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import IMAGE_SUFFIXES, image_files
from streetdiff.wording import listed

_GOPRO = re.compile(r"(?:GOPR|G[HLPSX](?P<chapter>\d\d))(?P<recording>\d{4})", re.IGNORECASE)
_LIVE_PHOTO_S = 4.0


@dataclass(frozen=True, eq=False)
class Chapter:
    """One file. A recording is the chapters that a camera wrote with no pause between them."""

    video: Video
    tagged_s: float
    """From the first recording's start to its own recording's, by the camera's clock."""
    played_s: float
    """The playing time of its recording before it."""
    log: Log | None
    """The one of its own name."""

    @property
    def follows_unseen(self) -> bool:
        """Whether it bears the start time of an earlier chapter, of which nothing is here."""
        return not self.played_s and _gopro_place(self.video.path)[1] > 1


@dataclass(frozen=True, eq=False)
class Filmed:
    name: str
    chapters: Sequence[Chapter]
    logs: Sequence[Log]
    """All that lie beside the videos."""
    warnings: Sequence[str]

    @property
    def subject(self) -> str:
        """How a warning opens. A page can cut the folders off a file's path, and only there."""
        return Path(self.name).absolute().name if Path(self.name).is_dir() else self.name

    @cached_property
    def digest(self) -> str:
        return _as_one([chapter.video.digest for chapter in self.chapters])

    @property
    def digests(self) -> set[str]:
        return {chapter.video.digest for chapter in self.chapters}

    @cached_property
    def track_digest(self) -> str | None:
        """Of the logs. A track inside the videos is part of `digest`."""
        return _as_one([file_digest(log.path) for log in self.logs]) if self.logs else None


def _as_one(digests: Sequence[str]) -> str:
    return digests[0] if len(digests) == 1 else content_key(*digests)


def videos_in(folder: Path) -> list[Path]:
    """None if it is a folder of photographs. Previews and raw files give way to other videos."""
    files = _visible(folder, "*")
    if not any(file.suffix.lower() in VIDEO_SUFFIXES for file in files) and not image_files(folder):
        files = _visible(folder, "**/*")  # A memory card.
    videos = [file for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
    videos = [one for one in videos if one.suffix.lower() not in {".lrv", *RAW_360}] or videos
    stills = {file.stem for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    if len(stills - {video.stem for video in videos}) > len(videos):
        return []
    live = (one.stem in stills and _seconds(Video.open(one)) < _LIVE_PHOTO_S for one in videos)
    return [] if all(live) else videos


def _visible(folder: Path, pattern: str) -> list[Path]:
    shown = (
        path
        for path in folder.glob(pattern)
        if not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    return sorted(filter(Path.is_file, shown))


def open_filmed(given: Path, paths: Sequence[Path]) -> Filmed:
    """`paths` are the videos of `given`, which is one of them or their folder."""
    videos, errors = list[Video](), list[InputError]()
    for path in sorted(paths, key=_name_order):
        try:
            videos.append(Video.open(path))
        except InputError as error:  # A power cut leaves the last chapter with no index.
            errors.append(error)
    if not videos:
        raise errors[0]
    if all(video.start for video in videos):
        videos.sort(key=_start_s)
    if len({video.size for video in videos}) > 1:
        sizes = {video.size: video.path.name for video in videos[::-1]}
        each = listed(f"{name} is {width}×{height}" for (width, height), name in sizes.items())
        raise InputError(f"{given} holds videos of several cameras: {each}. Give each a folder.")
    beside = [file for folder in {path.parent for path in paths} for file in _visible(folder, "*")]
    if not given.is_dir():
        beside = [file for file in beside if _is_namesake(file, given)]
    logs = [gps.read_log(file) for file in sorted(beside) if gps.format_of(file)]
    fullest = sorted(logs, key=lambda log: -len(log.fixes))
    chapters = [
        Chapter(video, *at, next((g for g in fullest if _is_namesake(g.path, video.path)), None))
        for video, at in zip(videos, _laid_out(videos), strict=True)
    ]
    return Filmed(str(given), chapters, logs, [f"{one} It is left out." for one in errors])


def _is_namesake(log: Path, video: Path) -> bool:
    return log.stem.casefold() in {video.stem.casefold(), video.name.casefold()}


def _laid_out(videos: Sequence[Video]) -> Iterator[tuple[float, float]]:
    """Each one's `tagged_s` and `played_s`. With no start times, each follows the last."""
    tagged_s = played_s = 0.0
    yield tagged_s, played_s
    dated = all(video.start for video in videos)
    for last, video in pairwise(videos):
        (recording, chapter), (next_recording, next_chapter) = (
            _gopro_place(one.path) for one in (last, video)
        )
        own_s, ended_s = _start_s(video) - _start_s(videos[0]), tagged_s + played_s + _seconds(last)
        if not dated or video.start == last.start:
            if dated and not recording and _letters(last.path) != _letters(video.path):
                raise filmed_at_once(last, video)
            # A camera cuts its chapters at one size, so a missing one was about as long.
            missing = next_chapter - chapter - 1 if recording == next_recording else 0
            played_s += _seconds(last) * (1 + max(missing, 0))
        elif abs(own_s - ended_s) < 1:  # A tag has only whole seconds.
            played_s += _seconds(last)
        else:
            tagged_s, played_s = own_s, 0.0
        yield tagged_s, played_s


def filmed_at_once(first: Video, second: Video) -> InputError:
    return InputError(
        f"{first.path} and {second.path.name} were filmed at the same time, as by a front and a "
        "rear camera. Give each camera a folder, and remove any copies."
    )


def _seconds(video: Video) -> float:
    return video.duration_s or 0.0


def _start_s(video: Video) -> float:
    return video.start.timestamp() if video.start else 0.0


def _letters(path: Path) -> str:
    return re.sub(r"\d", "", path.stem.casefold())


def _gopro_place(path: Path) -> tuple[str, int]:
    """The recording and the chapter, from 1. GX020042 follows GX010042, and GP010042 GOPR0042."""
    if not (named := _GOPRO.fullmatch(path.stem)):
        return "", 1
    return named["recording"], int(named["chapter"] or 0) + (path.stem[1] in "OPop")


def _name_order(path: Path) -> tuple[tuple[str, int], list[int | str]]:
    return _gopro_place(path), numerically(str(path))


def numerically(name: str) -> list[int | str]:
    """A key by which frame9 comes before frame10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
