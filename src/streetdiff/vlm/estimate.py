"""What a dry run finds."""

from dataclasses import dataclass, field
from typing import Any

from streetdiff.engine.files import as_json
from streetdiff.vlm.questions import Chat, YesNo

CHARACTERS_PER_TOKEN = 4
"""The usual rule of thumb for English."""


@dataclass
class Estimate:
    """The calls that a real run would send, if none had to be retried."""

    price_in: float | None
    price_out: float | None
    input_tokens: int = 0
    output_tokens: int = 0
    cached: int = 0
    _keys: set[str] = field(default_factory=set)

    def add(self, key: str, wording: Chat | YesNo, image_tokens: int) -> None:
        if key in self._keys:
            return
        self._keys.add(key)
        if isinstance(wording, Chat):
            text, written = wording.prompt + as_json(wording.schema), wording.usual_tokens
        else:
            text, written = "".join(wording.questions), 0
        self.input_tokens += image_tokens + len(text) // CHARACTERS_PER_TOKEN
        self.output_tokens += written

    @property
    def calls(self) -> int:
        return len(self._keys)

    @property
    def cost(self) -> float | None:
        if self.price_in is None or self.price_out is None:
            return None
        return (self.input_tokens * self.price_in + self.output_tokens * self.price_out) / 1e6

    @property
    def headline(self) -> str:
        cost = (
            "Add --price-in and --price-out for the cost."
            if self.cost is None
            else f"They would cost about {self.cost:,.{2 if self.cost >= 1 else 4}f}."
        )
        return (
            f"Dry run: nothing was sent. A real run would make {self.calls:,} calls "
            f"({self.cached:,} more are cached), with about {self.input_tokens:,} input and "
            f"{self.output_tokens:,} output tokens. {cost}"
        )

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "vlm_calls": 0,
            "calls": self.calls,
            "cached": self.cached,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost": self.cost,
        }
