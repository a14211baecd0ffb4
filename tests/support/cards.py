"""Plain grey pictures, which `chat_server.by_brightness` scores by a known rule."""

import numpy as np

from streetdiff.imagery.pictures import InMemory


def grey(level):
    return InMemory(np.full((24, 32, 3), level, np.uint8), f"grey {level}")


def greys(count):
    return [grey(level) for level in np.linspace(0, 255, count).round().astype(int)]
