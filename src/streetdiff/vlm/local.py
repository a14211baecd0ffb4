"""The back end for a model in this process. Its weights load on the first uncached question."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass

from streetdiff.engine.http import RateLimiter
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.questions import Chat, Reply, YesNo, shown

_IMAGE_TOKENS = 64
"""One SmolVLM tile."""
_LONGEST_ANSWER = 3
"""In multiples of the usual length. A small model that goes on for longer has lost its way."""


@dataclass(frozen=True)
class LocalBackend:
    model: str
    revision: str
    device: str
    limiter: RateLimiter
    threads: int = 1

    @property
    def name(self) -> str:
        return f"local:{self.model}"

    def identity(self, wording: Chat | YesNo) -> object:
        """The revision alone names the weights, wherever their folder is."""
        return "local", self.revision

    def image_tokens(self, size: tuple[int, int]) -> int:
        return _IMAGE_TOKENS

    def reply(self, wording: Chat | YesNo, pictures: Sequence[Picture], replicate: int) -> Reply:
        self.limiter.refuse_if_stopped()
        (pixels,) = map(shown, pictures)
        self.limiter.admit()
        from streetdiff.models.local_vlm import local_vlm

        network = local_vlm(self.model, self.device)
        # Precision is reported rather than keyed, so that a cache replays on any machine, and a
        # run that mixes two precisions is warned of like any other change of model.
        served = f"{self.revision[:12]} in {str(network.runtime.dtype).removeprefix('torch.')}"
        if isinstance(wording, YesNo):
            log_odds = network.yes_log_odds(pixels, wording.questions)
            if not all(map(math.isfinite, log_odds)):
                raise ItemError("The model's probabilities are not numbers.")
            return Reply(json.dumps([round(value, 4) for value in log_odds]), served)
        limit = _LONGEST_ANSWER * wording.usual_tokens
        text = network.answer(pixels, wording.prompt, max_tokens=limit)
        if not text:
            raise ItemError("The reply is empty." if text == "" else "The reply did not end.")
        return Reply(text, served)
