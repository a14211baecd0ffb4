"""Within one run of the tests, a network sees each input once, in whichever process."""

import hashlib
from unittest import mock

import numpy as np
import torch

from streetdiff.engine.files import whole_file
from streetdiff.models.vit import Vit


def kept_in(folder):
    encode = Vit._encoded

    def remembered(vit, images):
        pixels = np.stack(images)
        key = type(vit), vit._runtime, vit._weights.name, vit._depths, pixels.shape
        path = folder / hashlib.sha256(repr(key).encode() + pixels.tobytes()).hexdigest()
        if not path.exists():
            with whole_file(path) as scratch, scratch.open("wb") as file:
                torch.save(encode(vit, images), file)
        return torch.load(path)

    return mock.patch.object(Vit, "_encoded", remembered)
