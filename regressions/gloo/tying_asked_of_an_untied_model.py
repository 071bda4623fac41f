"""PEFT's ensure_weight_tying fails on a model whose head is not tied. DeepSpeed plays no part."""

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, MistralConfig

config = MistralConfig(vocab_size=4, hidden_size=32, intermediate_size=4, num_hidden_layers=1)
lora = LoraConfig(modules_to_save=["lm_head"], ensure_weight_tying=True)
get_peft_model(AutoModelForCausalLM.from_config(config), lora)
