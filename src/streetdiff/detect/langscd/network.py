"""The trained half of a model: any backbone, with or without the enhancer before it."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import interpolate

from streetdiff.detect.langscd.c3po import C3po
from streetdiff.detect.langscd.correlation import Correlation
from streetdiff.detect.langscd.design import Design
from streetdiff.detect.langscd.encoders import image_encoder, text_encoder
from streetdiff.detect.langscd.folder import CONFIG, WEIGHTS, Config
from streetdiff.detect.langscd.rscd import Rscd
from streetdiff.engine.files import write_bytes, write_json
from streetdiff.engine.keys import file_digest
from streetdiff.errors import InputError
from streetdiff.models.runtime import Runtime

BACKBONES = {"correlation": Correlation, "rscd": Rscd, "c3po": C3po}
"""Each is built from (channels, width, classes), and turns two lists of maps into logits."""


class Network(nn.Module):
    def __init__(self, design: Design, device: str, seed: int = 0) -> None:
        """Untrained. It loads the frozen encoders, to learn their widths."""
        super().__init__()
        self.design = design
        self.runtime = Runtime.choose(device)
        channels = image_encoder(design.backbone, design.encoder, device).channels
        language = design.language
        text_width = text_encoder(language.text_model, device).width if language else 0
        torch.manual_seed(seed)  # Only now: loading an encoder may draw random numbers.
        self.backbone: nn.Module = BACKBONES[design.backbone](
            channels, design.width, design.classes
        )
        self.enhancer: nn.Module | None = None
        if language:
            from streetdiff.detect.langscd.enhancer import Enhancer  # It takes a second to import.

            self.enhancer = Enhancer(language, channels[-1], text_width)
        self.to(self.runtime.device)

    def forward(
        self,
        before: Sequence[Tensor],
        after: Sequence[Tensor],
        captions: Sequence[Tensor],
        shape: Sequence[int],
    ) -> Tensor:
        """Logits of batch × classes × `shape`, from maps of batch × rows × columns × channels."""
        device, dtype = self.runtime.device, self.runtime.dtype
        old, new = ([m.to(device, dtype).permute(0, 3, 1, 2) for m in ms] for ms in (before, after))
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            if self.enhancer:
                new[-1] = self.enhancer(new[-1], [text.to(device, dtype) for text in captions])
            logits = self.backbone(old, new)
        enlarged: Tensor = interpolate(logits.float().contiguous(), tuple(shape), mode="bilinear")
        return enlarged

    def save(self, folder: Path, threshold: float) -> None:
        weights = {name: value.contiguous() for name, value in self.state_dict().items()}
        write_bytes(folder / WEIGHTS, save(weights))
        digest = file_digest(folder / WEIGHTS)
        config = Config(design=self.design, threshold=threshold, weights_sha256=digest)
        write_json(folder / CONFIG, config)

    def load(self, folder: Path) -> None:
        try:
            self.load_state_dict(load_file(folder / WEIGHTS))
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"{folder / WEIGHTS} does not fit the design in {CONFIG}. Restore that file."
            ) from None
