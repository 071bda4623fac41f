"""ZeRO-3 with DeepSpeed's own loop, as it would be written for GPUs."""

import argparse
import os

import deepspeed
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=4)
parser.add_argument("--checkpoints", help="a folder to resume from, and to save to every 2 steps")
arguments = parser.parse_args()

deepspeed.init_distributed("nccl")
rank, local_rank = int(os.environ["RANK"]), int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local_rank)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 1.0,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "weight_decay": 0.1}},
    "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 10},
}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
if arguments.checkpoints:
    engine.load_checkpoint(arguments.checkpoints)

for step in range(engine.global_steps, arguments.steps):
    generator = torch.Generator().manual_seed(step * 100_000 + rank)
    for _ in range(2):
        inputs = torch.randn(4, 8, generator=generator).to(f"cuda:{local_rank}", torch.bfloat16)
        loss = (engine(inputs) - inputs.sum(1, keepdim=True)).float().square().mean()
        engine.backward(loss)
        engine.step()
    print(f"step {step}: loss {loss.item():.4f}")
    if arguments.checkpoints and engine.global_steps % 2 == 0:
        engine.save_checkpoint(arguments.checkpoints)
