"""When two photographs cannot be compared."""

from collections.abc import Mapping

from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.detection import Side

MIN_CONTRAST = 4
"""A photograph's standard deviation, in levels of 255. A night street has about 20."""
MIN_SAME_PLACE = 0.9
"""Of the head's probability. On the `train` rows it parts rebuilt streets from other streets."""
MIN_COMMON_VIEW = 0.25


def obstacle(predictions: Mapping[Side, Prediction]) -> str | None:
    """The reason for `cannot_tell`, if there is one."""
    for side, prediction in predictions.items():
        if prediction.own.canvas[::4, ::4].std(axis=(0, 1)).max() < MIN_CONTRAST:
            return f"The {side} photograph is blank."
    if predictions["after"].same_place < MIN_SAME_PLACE:
        return (
            "Too little matches: the photographs show different places or face different ways, "
            "or nearly all changed."
        )
    common = max(prediction.warp.in_view.mean() for prediction in predictions.values())
    if common < MIN_COMMON_VIEW:
        return f"The photographs share only {common:.0%} of their view."
    return None
