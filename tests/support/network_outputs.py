"""Within one run of the tests, a network sees each input once, in whichever process."""

import hashlib
from contextlib import ExitStack
from unittest import mock

import numpy as np
import torch

from streetdiff.engine.files import whole_file
from streetdiff.models.sam2 import Sam2
from streetdiff.models.vit import Vit


def kept_in(folder):
    def remembering(encode, describe):
        def remembered(network, pixels):
            values = np.stack(pixels.float() if torch.is_tensor(pixels) else pixels)
            key = type(network), network._runtime, describe(network), values.shape
            path = folder / hashlib.sha256(repr(key).encode() + values.tobytes()).hexdigest()
            if not path.exists():
                with whole_file(path) as scratch, scratch.open("wb") as file:
                    torch.save(encode(network, pixels), file)
            return torch.load(path)

        return remembered

    patches = ExitStack()
    for kind, method, describe in (
        (Vit, "_encoded", lambda vit: (vit._weights.name, vit._depths)),
        (Sam2, "encoded", lambda sam: sam.network.name_or_path),
    ):
        wrapped = remembering(getattr(kind, method), describe)
        patches.enter_context(mock.patch.object(kind, method, wrapped))
    return patches
