import platform

import pytest
import torch
from transformers import LlamaConfig, LlamaForCausalLM

from streetdiff.models.large import Int8Linear, load_large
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
    large = load_large(LlamaForCausalLM, str(tmp_path), Runtime(CPU, precision))
    tokens = torch.arange(8)[None]
    expected = plain(tokens).logits
    assert (large(tokens).logits - expected).norm() < tolerance * expected.norm()
    assert large.get_memory_footprint() < 0.6 * plain.get_memory_footprint()


@torch.no_grad()
def test_int8_gives_the_same_on_any_processor_and_a_huge_token_spoils_no_other(monkeypatch):
    torch.manual_seed(0)
    layer, tokens = torch.nn.Linear(64, 16), torch.randn(5, 64)
    tokens[0] *= 1e4
    here = Int8Linear(layer)(tokens)[1:]
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    torch.testing.assert_close(Int8Linear(layer)(tokens)[1:], here, atol=0.02, rtol=0)
    torch.testing.assert_close(layer(tokens)[1:], here, atol=0.03, rtol=0)
