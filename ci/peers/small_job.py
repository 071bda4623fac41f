"""A short job on ZeRO-3 that runs as it is over Gloo, and under `shardsim launch`."""

import importlib
from typing import Any

import deepspeed
import torch
import transformers

collectives: Any = importlib.import_module("deepspeed.comm.torch")
collectives.build_shm_op = lambda: None  # It would be compiled first, and take Gloo's place.

deepspeed.init_distributed("gloo")
torch.manual_seed(0)
sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 64}
settings = transformers.AutoConfig.for_model(
    "llama", num_attention_heads=2, use_cache=False, **sizes
)
model = transformers.AutoModelForCausalLM.from_config(settings)
config = {
    "train_micro_batch_size_per_gpu": 1,
    "zero_optimization": {
        "stage": 3,
        "stage3_param_persistence_threshold": 0,
        "reduce_bucket_size": 100_000,
    },
}
optimizer = torch.optim.AdamW(model.parameters())
engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
torch.manual_seed(1 + engine.global_rank)
for _ in range(3):
    tokens = torch.randint(sizes["vocab_size"], (1, 8))
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    engine.step()
