import torch
from transformers import LlamaConfig, LlamaForCausalLM

from streetdiff.models.runtime import Runtime


def test_a_large_network_takes_less_memory_and_gives_the_same_logits(tmp_path):
    config = LlamaConfig(vocab_size=32, hidden_size=64, intermediate_size=128, num_hidden_layers=2)
    LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path)
    runtime = Runtime(torch.device("cpu"), torch.float32)
    plain = runtime.load(LlamaForCausalLM, str(tmp_path))
    large = runtime.load_large(LlamaForCausalLM, str(tmp_path))
    tokens = torch.arange(8)[None]
    torch.testing.assert_close(large(tokens).logits, plain(tokens).logits)
    assert large.get_memory_footprint() < 0.6 * plain.get_memory_footprint()
