"""The frozen encoders that only LangSCD's trainable models use: BERT, and timm's networks."""

import torch
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from streetdiff.errors import InputError, require_extra
from streetdiff.imagery.pixels import Rgb
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, imagenet_batch

MOST_TOKENS = 256
"""Grounding DINO's limit. The rest of a longer text is not read."""


class Bert:
    """One vector for each token of a text."""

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


STAGES = 4


class ConvNet:
    """A network such as ResNet-18 or VGG-16, read at its last four stages."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        require_extra("train", "timm", f"The encoder {name}")
        import timm

        folder = checkpoint(name).folder
        # Without this file timm would look for pickled weights.
        if not (folder / "model.safetensors").is_file():
            raise InputError(f"The model {name} has no model.safetensors.")
        try:
            network = timm.create_model(f"local-dir:{folder}", pretrained=True, features_only=True)
        except (KeyError, RuntimeError, FileNotFoundError):
            raise InputError(
                f"The model {name} is not a convolutional network in timm's format, such as "
                "timm/resnet18.a1_in1k."
            ) from None
        self._runtime = runtime
        self._network = network.to(runtime.device, runtime.dtype).eval()
        stages = network.feature_info.get_dicts()[-STAGES:]  # type: ignore[union-attr,operator]
        self.channels: list[int] = [stage["num_chs"] for stage in stages]
        self.stride: int = stages[-1]["reduction"]

    @torch.no_grad()
    def stages(self, image: Rgb) -> list[torch.Tensor]:
        """Rows × columns × channels for each stage, the finest first, in float32 on the CPU."""
        maps = self._network(imagenet_batch(image, self._runtime))[-STAGES:]
        return [features[0].permute(1, 2, 0).float().cpu() for features in maps]
