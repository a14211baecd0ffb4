"""What a dry run says that a real one would cost."""

from dataclasses import dataclass, field
from typing import Any

from streetdiff.engine.files import as_json
from streetdiff.vlm.questions import Chat, YesNo

CHARACTERS_PER_TOKEN = 4
"""The usual rule of thumb for English."""
BATCH_PRICE = 0.5
"""As a share of the usual price. OpenAI, Azure and Anthropic all charge this."""


@dataclass
class Estimate:
    """The calls that a real run would send, if none had to be retried."""

    price_in: float | None
    price_out: float | None
    input_tokens: int = 0
    output_tokens: int = 0
    """Of the answers alone."""
    output_tokens_max: int = 0
    """With all the thinking that the token cap allows."""
    cached: int = 0
    batched: int = 0
    _keys: set[str] = field(default_factory=set)
    _charged: float = 0
    _charged_for_thinking: float = 0

    def add(
        self,
        key: str,
        wording: Chat | YesNo,
        image_tokens: int,
        *,
        thinking_tokens: int = 0,
        batched: bool = False,
    ) -> None:
        if key in self._keys:
            return
        self._keys.add(key)
        if isinstance(wording, Chat):
            text, written = wording.prompt + as_json(wording.schema), wording.usual_tokens
        else:
            text, written = "".join(wording.questions), 0
        read = image_tokens + len(text) // CHARACTERS_PER_TOKEN
        self.input_tokens += read
        self.output_tokens += written
        self.output_tokens_max += written + thinking_tokens
        self.batched += batched
        share = (BATCH_PRICE if batched else 1) / 1e6
        price_in, price_out = share * (self.price_in or 0), share * (self.price_out or 0)
        self._charged += read * price_in + written * price_out
        self._charged_for_thinking += thinking_tokens * price_out

    @property
    def calls(self) -> int:
        return len(self._keys)

    @property
    def cost(self) -> float | None:
        """With no thinking."""
        return None if self.price_in is None else self._charged

    @property
    def cost_max(self) -> float | None:
        return None if self.price_in is None else self._charged + self._charged_for_thinking

    @property
    def headline(self) -> str:
        thinks = self.output_tokens_max > self.output_tokens
        written = f"{self.output_tokens:,}" + f" to {self.output_tokens_max:,}" * thinks
        sentences = [
            f"Dry run: nothing was sent. A real run would make {self.calls:,} calls "
            f"({self.cached:,} more are cached), with about {self.input_tokens:,} input and "
            f"{written} output tokens."
        ]
        if self.batched:
            sentences.append(f"{self.batched:,} would go in batches, at half the price.")
        if self.cost is None or self.cost_max is None:
            sentences.append("Add --price-in and --price-out for the cost.")
        else:
            cost = _money(self.cost) + f" to {_money(self.cost_max)}" * thinks
            sentences.append(f"They would cost about {cost}.")
        if thinks:
            sentences.append(
                "The range runs from no thinking to all that the token cap allows: see "
                "--reasoning-effort."
            )
        return " ".join(sentences)

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "vlm_calls": 0,
            "calls": self.calls,
            "cached": self.cached,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "output_tokens_max": self.output_tokens_max,
            "cost": self.cost,
            "cost_max": self.cost_max,
        }


def _money(amount: float) -> str:
    return f"{amount:,.{2 if amount >= 1 else 4}f}"
