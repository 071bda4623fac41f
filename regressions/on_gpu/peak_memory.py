"""peak_memory.py FOLDER

Trains the model of FOLDER/config.json by FOLDER/ds_config.json, on so few tokens that activations
do not count. Rank 0 prints the bytes that it has held at most.
"""

import json
import sys
from pathlib import Path

import deepspeed
import torch
import transformers
from transformers.integrations import HfDeepSpeedConfig

folder = Path(sys.argv[1])
config = json.loads((folder / "ds_config.json").read_text())
deepspeed.init_distributed()
builds_sharded = HfDeepSpeedConfig(config)
model = transformers.AutoModelForCausalLM.from_config(
    transformers.AutoConfig.from_pretrained(folder)
)
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)

accelerator = deepspeed.get_accelerator()
accelerator.reset_peak_memory_stats()
torch.manual_seed(engine.global_rank)
for _ in range(3):  # It prefetches only once it has seen a whole step.
    tokens = torch.randint(model.config.vocab_size, (1, 4)).to(engine.device)
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)
    engine.step()
if engine.global_rank == 0:
    print(f"peak bytes: {accelerator.max_memory_allocated()}")
