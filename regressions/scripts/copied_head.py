"""The vocabulary grows, and the old head is copied into a new one, which PEFT then trains.

Unless it is gathered, the old head reads as shape [0].
https://github.com/huggingface/transformers/issues/41959
"""

import deepspeed
import tiny
from peft import LoraConfig, get_peft_model
from torch import nn

arguments = tiny.settings()
model = tiny.llama()
old = model.lm_head
model.resize_token_embeddings(tiny.VOCABULARY + 2, mean_resizing=False)

head = nn.Linear(model.config.hidden_size, model.config.vocab_size, bias=False)
with deepspeed.zero.GatheredParameters(old.weight, enabled=tiny.IS_CORRECTED):
    head.weight.data[: tiny.VOCABULARY] = old.weight.data[: tiny.VOCABULARY]
model.lm_head = head

lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], modules_to_save=["lm_head"])
tiny.train(get_peft_model(model, lora), arguments)
