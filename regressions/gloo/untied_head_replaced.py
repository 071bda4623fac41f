"""PEFT's ensure_weight_tying changes what an untied model computes. DeepSpeed plays no part."""

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, MistralConfig

config = MistralConfig(vocab_size=4, hidden_size=64, intermediate_size=4, num_hidden_layers=1)
model = AutoModelForCausalLM.from_config(config)
tokens = torch.arange(4).unsqueeze(0)
before = model(tokens).logits
lora = LoraConfig(modules_to_save=["embed_tokens"], ensure_weight_tying=True)
after = get_peft_model(model, lora)(tokens).logits
assert torch.equal(before, after), "a new adapter has changed the logits"
