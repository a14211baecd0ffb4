import os
import subprocess
import sys

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from streetdiff.models import compiler, int8
from streetdiff.models.int8 import Int8Linear
from streetdiff.models.local_vlm import load_large
from streetdiff.models.runtime import Runtime

CPU = torch.device("cpu")


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("int8", 0.03)])
def test_a_large_network_takes_less_memory_and_gives_the_same_logits(
    tmp_path, precision, tolerance
):
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=32, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    (tmp_path / "vocab.txt").touch()
    plain = Runtime(CPU).load(LlamaForCausalLM, str(tmp_path))
    small = load_large(LlamaForCausalLM, str(tmp_path), Runtime(CPU, precision))
    tokens = torch.arange(8)[None]
    expected = plain(tokens).logits
    assert (small(tokens).logits - expected).norm() < tolerance * expected.norm()
    assert small.get_memory_footprint() < 0.6 * plain.get_memory_footprint()


@torch.no_grad()
def test_int8_gives_the_same_on_any_processor_and_a_huge_token_spoils_no_other(monkeypatch):
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 16), torch.randn(5, 64)
    tokens[0] *= 1e4
    here = Int8Linear(layer)(tokens)[1:]
    monkeypatch.setattr(int8, "has_vnni", lambda: False)
    torch.testing.assert_close(Int8Linear(layer)(tokens)[1:], here)
    torch.testing.assert_close(layer(tokens)[1:], here, atol=0.03, rtol=0)


def test_int8_keeps_small_channels_beside_a_huge_one():
    """Plain rounding, in steps of 100/127, would be off by 0.23 of each small channel."""
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(256, 8).requires_grad_(False), torch.randn(200, 256)
    layer.weight[:, 0], tokens[:, 0] = 0, 100
    assert 0 < (Int8Linear(layer)(tokens) - layer(tokens)).norm() < 0.1 * layer(tokens).norm()


INT8_ERRORS = """
import torch
from streetdiff.models import compiler
from streetdiff.models.int8 import Int8Linear
from streetdiff.models.transformer import Block, Linear, Norm

torch.set_grad_enabled(False)
torch.manual_seed(0)
layers = [torch.nn.Linear(128, width) for width in (384, 128, 128, 128)]
tokens, norm = torch.randn(3, 50, 128), Norm(torch.ones(128), torch.zeros(128), 1e-6)
pairs = [(Int8Linear(layers[0])(tokens), layers[0](tokens))]
if compiler.is_installed():
    linears = tuple(Linear(one.weight.data, one.bias.data) for one in layers)
    block = Block((norm, norm), linears, 2, "gelu")
    (found,) = compiler.imported(compiler.exported([block], [1], "int8"), "int8", 1)(tokens)
    pairs.append((found - tokens, block(tokens) - tokens))
print(*(float((found - exact).norm() / exact.norm()) for found, exact in pairs))
"""


def test_int8_sums_do_not_saturate_on_avx2_without_vnni():
    capped = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    errors = subprocess.check_output([sys.executable, "-c", INT8_ERRORS], env=capped).split()
    assert len(errors) == 1 + compiler.is_installed()
    assert all(1e-3 < float(error) < 0.025 for error in errors), errors
