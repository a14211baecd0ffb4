import os
import subprocess
import sys

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from streetdiff.models import compiler, local_vlm
from streetdiff.models.local_vlm import Int8Linear, load_large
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
    monkeypatch.setattr(local_vlm, "has_vnni", lambda: False)
    torch.testing.assert_close(Int8Linear(layer)(tokens)[1:], here)
    torch.testing.assert_close(layer(tokens)[1:], here, atol=0.03, rtol=0)


INT8_OUTPUTS = """
import sys, torch
from torch import nn
from streetdiff.models import compiler
from streetdiff.models.local_vlm import Int8Linear
from streetdiff.models.compiler import quantise

torch.set_grad_enabled(False)
cases, outputs = torch.load(sys.argv[1], weights_only=False), []
outputs.append(Int8Linear(cases[0][0])(cases[0][1]))
for layer, inputs in cases if compiler.is_installed() else ():
    network = nn.Sequential(layer)
    quantise([network], lambda: network(inputs))
    content = compiler.exported(compiler.converted(network, [inputs], [inputs.shape]), "int8")
    outputs += [network(inputs), *compiler.imported(content, "int8", threads=1)(inputs)]
torch.save(outputs, sys.argv[1])
"""


@torch.no_grad()
def test_int8_sums_do_not_saturate_on_avx2_without_vnni(tmp_path):
    torch.manual_seed(0)
    cases = [
        (torch.nn.Linear(128, 64), torch.rand(1, 50, 128) - 0.5),
        (torch.nn.Conv2d(32, 32, 3), torch.rand(1, 32, 12, 12)),
    ]
    torch.save(cases, file := tmp_path / "cases.pt")
    capped = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
    subprocess.run([sys.executable, "-c", INT8_OUTPUTS, file], env=os.environ | capped, check=True)
    embedded, *others = torch.load(file)

    here = Int8Linear(cases[0][0])(cases[0][1])
    assert (embedded - here).norm() < 1e-3 * here.norm()
    assert len(others) == 4 * compiler.is_installed()
    for in_floats, compiled in zip(others[::2], others[1::2], strict=True):
        assert (compiled - in_floats).norm() < 1e-3 * in_floats.norm()
