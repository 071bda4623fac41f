"""A leaf that only rank 0 has a backward pass through is gathered on rank 0 alone."""

import deepspeed
import job
import torch.distributed as dist
from torch import Tensor, nn


class Leaf(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.experts = nn.ModuleList([job.Scale(2)])

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.experts[0](x) if dist.get_rank() == 0 else x
        return result


def main() -> None:
    model = nn.Sequential(Leaf(), job.Scale(4))
    deepspeed.utils.set_z3_leaf_modules(model, [Leaf])
    job.train(job.engine_of(model, {"stage3_param_persistence_threshold": 0}))


job.run(main)
