"""A vision-language model in this process, asked narrow questions about one image."""

import gc
import inspect
import os
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.parametrize import register_parametrization
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForImageTextToText, AutoProcessor, DynamicCache

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb
from streetdiff.models import int8
from streetdiff.models.hub import checkpoint
from streetdiff.models.precision import Precision
from streetdiff.models.runtime import Network, Runtime, device_named, options, pretrained

_YES = ("Yes", " Yes", "yes", " yes")
_NO = ("No", " No", "no", " no")
_PLAIN_POSITIONS = ("idefics3", "smolvlm")
"""Kinds of model whose positions just count tokens, and whose attention takes any mask."""


class LocalVlm:
    """SmolVLM, or another image-text-to-text model that has a chat template."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        self.runtime = runtime
        if runtime.precision not in {precision for _, precision in options(runtime.device)}:
            warn(
                f"Warning: {name} is to run in {runtime.precision}, which this device can only "
                "imitate, slowly. A new --out folder would use what is fastest here."
            )
        kind: Any = AutoModelForImageTextToText
        try:
            self._network = load_large(kind, name, runtime)
            self._processor = AutoProcessor.from_pretrained(checkpoint(name).folder)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{name} cannot be loaded as a VLM: {cause}") from error
        images = self._processor.image_processor
        if hasattr(images, "max_image_size"):
            # SmolVLM would enlarge a photograph to as many as 17 tiles, and encode every one.
            images.do_image_splitting = False
            images.size = type(images.size)(**images.max_image_size)
        # transformers renames this argument in the course of version 5.
        takes = inspect.signature(self._network.model.forward).parameters
        self._cache_argument = "cache" if "cache" in takes else "past_key_values"
        # Only the rows for yes and no are needed, and in float32: bfloat16 logits come in steps
        # of 0.125, as large as the differences between photographs.
        head = self._network.get_output_embeddings().weight
        self._yes, self._no = (head[self._single_tokens(words)].float() for words in (_YES, _NO))

    @torch.inference_mode()
    def yes_log_odds(self, pixels: Rgb, questions: Sequence[str]) -> list[float]:
        """For each question, log P(yes) − log P(no) at the first token of the answer.

        The image and the words that all questions start with are read once. Each question then
        continues from there on its own, so none can influence another.
        """
        rows = [self._tokens(self._chat(question)) for question in questions]
        shared = len(os.path.commonprefix([row[:-1] for row in rows]))  # noqa: RUF071
        tails = [row[shared:] for row in rows]

        inputs = self._inputs(pixels, questions[0])
        whole = inputs["input_ids"].shape
        start = {
            name: value[:, : -len(tails[0])] if value.shape == whole else value
            for name, value in inputs.items()
        }
        memory = DynamicCache(config=self._network.config)
        remembering = {self._cache_argument: memory, "use_cache": True}
        self._network.model(**start, **remembering)
        if self._network.config.model_type in _PLAIN_POSITIONS:
            last = self._as_tree(tails, memory.get_seq_length(), remembering).float()
        else:
            memory.batch_repeat_interleave(len(tails))
            last = self._as_batch(tails, remembering).float()
        log_odds = (last @ self._yes.T).logsumexp(1) - (last @ self._no.T).logsumexp(1)
        return [float(value) for value in log_odds]

    def _as_tree(
        self, tails: Sequence[Sequence[int]], read: int, remembering: dict[str, Any]
    ) -> torch.Tensor:
        """Each tail's last state, from one sequence in which a token sees only its own question.

        It has no padding, and words that several questions begin with are in it once.
        """
        places: dict[tuple[int, ...], int] = {}
        paths = [
            [places.setdefault(tuple(tail[: end + 1]), len(places)) for end in range(len(tail))]
            for tail in tails
        ]
        mask = torch.full((len(places), read + len(places)), -torch.inf)
        mask[:, :read] = 0
        for path in paths:
            for end, place in enumerate(path):
                mask[place, [read + earlier for earlier in path[: end + 1]]] = 0
        device = self.runtime.device
        states: torch.Tensor = self._network.model(
            input_ids=torch.tensor([[words[-1] for words in places]], device=device),
            position_ids=torch.tensor([[read + len(words) - 1 for words in places]], device=device),
            attention_mask=mask[None, None].to(device, self.runtime.dtype),
            **remembering,
        ).last_hidden_state
        return states[0, [path[-1] for path in paths]]

    def _as_batch(
        self, tails: Sequence[Sequence[int]], remembering: dict[str, Any]
    ) -> torch.Tensor:
        # Padding on the right needs no mask: no token attends to those after it.
        padded = pad_sequence([torch.tensor(tail) for tail in tails], batch_first=True)
        output = self._network.model(input_ids=padded.to(self.runtime.device), **remembering)
        states: torch.Tensor = output.last_hidden_state
        return states[range(len(tails)), [len(tail) - 1 for tail in tails]]

    @torch.inference_mode()
    def answer(self, pixels: Rgb, question: str, *, max_tokens: int) -> str | None:
        """The likeliest answer, word by word. None if it has not ended within `max_tokens`."""
        inputs = self._inputs(pixels, question)
        tokens = self._network.generate(**inputs, do_sample=False, max_new_tokens=max_tokens + 1)
        written = tokens[0, inputs["input_ids"].shape[1] :]
        if len(written) > max_tokens:
            return None
        return str(self._processor.decode(written, skip_special_tokens=True)).strip()

    def _inputs(self, pixels: Rgb, question: str) -> Any:
        inputs = self._processor(
            text=[self._chat(question)],
            images=[[pixels]],
            input_data_format="channels_last",
            add_special_tokens=False,
            return_tensors="pt",
        )
        return inputs.to(self.runtime.device, dtype=self.runtime.dtype)

    def _chat(self, question: str) -> str:
        for special in self._processor.tokenizer.all_special_tokens:
            question = question.replace(special, " ")  # A user's "<image>" is not a second image.
        content = [{"type": "image"}, {"type": "text", "text": question}]
        turns = [{"role": "user", "content": content}]
        return str(self._processor.apply_chat_template(turns, add_generation_prompt=True))

    def _tokens(self, text: str) -> list[int]:
        return list(self._processor.tokenizer.encode(text, add_special_tokens=False))

    def _single_tokens(self, words: Sequence[str]) -> list[int]:
        return sorted({tokens[0] for tokens in map(self._tokens, words) if len(tokens) == 1})


@cache
def local_vlm(name: str, device: str, precision: Precision) -> LocalVlm:
    """Any device can run any precision, if slowly, so that no study has to change instrument."""
    return LocalVlm(name, Runtime(device_named(device), precision))


def unload() -> None:
    """Free the memory of every `local_vlm`."""
    local_vlm.cache_clear()
    gc.collect()  # A network's layers refer to each other.


_SLICE_ROWS = 128


def load_large(kind: type[Network], name: str, runtime: Runtime) -> Network:
    """As `Runtime.load`, but int8 is honoured, and float32 on a CPU takes half the memory."""
    if runtime.precision != "int8" and (runtime.device.type, runtime.dtype) != (
        "cpu",
        torch.float32,
    ):
        return runtime.load(kind, name)
    network = pretrained(kind, name, dtype="auto")
    module: nn.Module = network
    module.to(runtime.device)
    if runtime.precision == "int8":
        int8.convert(network.base_model)
        for tensor in network.parameters():  # Any one would keep the whole file mapped.
            tensor.data = tensor.data.clone()
    for layer in list(network.modules()):
        if isinstance(layer, nn.Linear):
            layer.forward = partial(_widened_product, layer.weight, layer.bias)  # type: ignore[method-assign]
        for part, tensor in list(layer.named_parameters(recurse=False)):
            if isinstance(layer, nn.Linear):
                register_parametrization(layer, part, _Widen(), unsafe=True)
            else:
                tensor.data = tensor.float()
    return network


class _Widen(nn.Module):
    """The weights stay as they were stored, and are widened at each use."""

    def forward(self, stored: Tensor) -> Tensor:
        return stored.float()


def _widened_product(weight: Tensor, bias: Tensor | None, inputs: Tensor) -> Tensor:
    """For one token, widening is most of the work. Slices stay in the processor's cache."""
    if inputs.shape[:-1].numel() > 1 or bias is not None:
        return linear(inputs, weight.float(), None if bias is None else bias.float())
    return torch.cat([linear(inputs, rows.float()) for rows in weight.split(_SLICE_ROWS)], dim=-1)
