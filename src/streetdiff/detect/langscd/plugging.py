"""How a LangSCD model joins a comparison. Nothing here loads torch until a pair is marked."""

import re
from collections.abc import Iterable
from dataclasses import replace

from streetdiff.detect.detection import Detection, Labels
from streetdiff.detect.langscd.captions import caption_of
from streetdiff.detect.langscd.folder import reads_captions
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.captions import Captions


def captions_for(
    settings: DetectorSettings,
    vlm: Vlm | None,
    stated: str | None,
    views: Iterable[tuple[Picture, Picture]],
) -> tuple[str, ...]:
    """A caption for each view of a pair, if the detector reads them. A table's comes first."""
    if not reads_captions(settings.model):
        return ()
    return tuple(caption_of(vlm, *view) if stated is None else stated for view in views)


def marked_by(
    settings: DetectorSettings, before: Picture, after: Picture, caption: str = ""
) -> Labels | None:
    """What `Detector.detect` takes as `marked`. The default detector marks for itself."""
    if settings.model == "default":
        return None
    from streetdiff.detect.langscd.marker import marker_for

    marker = marker_for(settings.model, settings.device, settings.segmenter)
    return marker.mark(before, after, caption)


def with_stated_caption(detection: Detection, stated: str | None) -> Detection:
    """With a table's caption as the phrases that semantic matching looks for, on both sides."""
    if stated is None:
        return detection
    phrases = tuple(filter(None, map(str.strip, re.split(r"[.,;\n]", stated.lower()))))
    return replace(detection, captions=Captions(phrases, phrases, (), ()))
