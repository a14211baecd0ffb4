"""BERT: one vector for each token of a text."""

import torch
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime

MOST_TOKENS = 256
"""Grounding DINO's limit. The rest of a longer text is not read."""


class Bert:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._tokenizer = AutoTokenizer.from_pretrained(checkpoint(name).folder)
        self._network: PreTrainedModel = runtime.load(AutoModel, name)  # type: ignore[type-var,assignment]
        self.width: int = self._network.config.hidden_size

    @torch.no_grad()
    def tokens(self, text: str) -> torch.Tensor:
        """The last layer, tokens × width. An empty text still has its opening and closing marks."""
        encoded = self._tokenizer(
            text, truncation=True, max_length=MOST_TOKENS, return_tensors="pt"
        )
        states: torch.Tensor = self._network(**encoded.to(self._network.device)).last_hidden_state
        return states[0].float().cpu()
