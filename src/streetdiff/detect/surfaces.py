"""What a patch of street is made of."""

from enum import IntEnum


class Surface(IntEnum):
    SKY = 0
    GROUND = 1
    """Road, pavement, lawn and snow."""
    PLANT = 2
    BUILT = 3
    """Buildings, and every fixed object: signs, fences, bins, rubble."""
    MOVER = 4
    """People and vehicles, the one that carries the camera included."""
