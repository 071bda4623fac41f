"""Trains under ZeRO-2 a model whose optional side input has no features."""

import deepspeed
import torch
from torch import nn


class WithSideInput(nn.Module):
    def __init__(self, side_features: int) -> None:
        super().__init__()
        self.main = nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 2))
        self.side = nn.Linear(side_features, 2, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        both: torch.Tensor = self.main(x[:, :6]) + self.side(x[:, 6:])
        return both


config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 1,
    "gradient_clipping": 0.0,
    "optimizer": {"type": "AdamW", "params": {"lr": 0.01, "weight_decay": 0.0}},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 1000},
}
torch.manual_seed(0)
model = WithSideInput(side_features=0)
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
rank, device = engine.global_rank, engine.device

data = torch.Generator().manual_seed(100 + rank)
for _ in range(4):
    x = torch.randn(4, 6, generator=data).to(device)
    loss = (engine(x).float() - x[:, :2].sin()).square().mean()
    engine.backward(loss)
    engine.step()

weights = torch.cat([p.detach().double().flatten() for p in model.parameters()])
checksum = (weights * torch.arange(len(weights), device=weights.device).cos()).sum().item()
if rank == 0:
    print(f"state loss={loss.item():.6f} weights={checksum:.7f}")
