"""What the real SigLIP 2 makes of a suspect's crops."""

import numpy as np

from streetdiff.detect import kinds, networks
from streetdiff.detect.default.crops import closer_look
from streetdiff.detect.default.suspects import Suspect
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import size_of

NO_ENTRY, ROAD = (28, 213, 114, 297), (380, 470, 466, 554)


def look(before, after, *boxes):
    photographs = {"before": before.load(), "after": after.load()}
    shares = np.divide(boxes, size_of(photographs["after"]) * 2)
    suspects = [
        Suspect("after", box, box, {}, None, "box", np.zeros(len(kinds.LABELS))) for box in shares
    ]
    return closer_look(suspects, photographs, networks.image_embedder(kinds.MODEL, "cpu"))


def test_a_new_sign_is_named_and_is_clearer_than_bare_road(photo):
    (sign, _), evidence = look(photo("bridge"), photo("bridge_signs"), NO_ENTRY, ROAD)
    assert sign == ("traffic sign", False)
    assert evidence["clarity"][0] > evidence["clarity"][1] + 1


def test_snow_on_a_lawn_looks_more_like_weather_than_a_sign_does(photo, data):
    snowy, clear = (PhotoFile(data / f"michigan/place1/visit0{n}.jpg") for n in (3, 7))
    width, height = size_of(snowy.load())
    _, lawn = look(clear, snowy, (0.25 * width, 0.85 * height, 0.55 * width, height))
    _, sign = look(photo("bridge"), photo("bridge_signs"), NO_ENTRY)
    assert lawn["weather"][0] > 5 * sign["weather"][0]


def test_a_sign_that_stood_there_before_is_in_both(photo):
    (sign,), _ = look(photo("bridge_signs"), photo("bridge_signs"), NO_ENTRY)
    assert sign == ("traffic sign", True)
