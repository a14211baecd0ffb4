"""Within one run of the tests, a compiled network sees each input once, in whichever process."""

import hashlib
from unittest import mock

import torch

from streetdiff.engine.files import whole_file
from streetdiff.models import graphs


def kept_in(folder):
    compiled = graphs._compiled

    def remembering(kind, *how):
        network = compiled(kind, *how)

        def forward(*inputs):
            digest = hashlib.sha256(repr((kind, how, [one.shape for one in inputs])).encode())
            for one in inputs:
                digest.update(one.float().numpy().tobytes())
            path = folder / digest.hexdigest()
            if not path.exists():
                with whole_file(path) as scratch, scratch.open("wb") as file:
                    torch.save(network(*inputs), file)
            return torch.load(path)

        return forward

    return mock.patch.object(graphs, "_compiled", remembering)
