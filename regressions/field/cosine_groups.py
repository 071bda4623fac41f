"""Trains a body and a head at two learning rates on a cosine schedule, under ZeRO-3."""

import deepspeed
import torch
from torch import nn

config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 1,
    "gradient_clipping": 0.0,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "weight_decay": 0.0}},
    "scheduler": {
        "type": "WarmupCosineLR",
        "params": {"warmup_num_steps": 3, "total_num_steps": 8},
    },
    "zero_optimization": {
        "stage": 3,
        "reduce_bucket_size": 1000,
        "stage3_param_persistence_threshold": 0,
    },
}
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 2))
groups = [
    {"params": list(model[0].parameters()), "lr": 0.002},
    {"params": list(model[2].parameters()), "lr": 0.02},
]
engine, *_ = deepspeed.initialize(model=model, model_parameters=groups, config=config)
rank, device = engine.global_rank, engine.device

data = torch.Generator().manual_seed(100 + rank)
for _ in range(4):
    x = torch.randn(4, 6, generator=data).to(device)
    loss = (engine(x).float() - x[:, :2].sin()).square().mean()
    engine.backward(loss)
    engine.step()

rates = [round(group["lr"], 6) for group in engine.optimizer.param_groups]
with deepspeed.zero.GatheredParameters(list(model.parameters())):
    weights = torch.cat([p.detach().double().flatten() for p in model.parameters()])
checksum = (weights * torch.arange(len(weights), device=weights.device).cos()).sum().item()
if rank == 0:
    print(f"state loss={loss.item():.6f} weights={checksum:.7f} rates={rates}")
