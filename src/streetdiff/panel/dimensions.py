"""The twelve perception dimensions and their scale."""

DIMENSIONS = (
    "safe",
    "lively",
    "beautiful",
    "wealthy",
    "boring",
    "depressing",
    "greenery",
    "enclosure",
    "building_condition",
    "cleanliness",
    "road_condition",
    "walkability",
)
FLIPPED = ("boring", "depressing")
"""Stored as given, and reported as 10 minus the score, so that positive means better."""
SCALE = (0.0, 10.0)
