"""A recomputed leaf that only rank 0 uses leaves the ranks with different fetch orders."""

import deepspeed
import job
import torch.distributed as dist
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class Leaf(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.experts = nn.ModuleList([job.Scale(2)])

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.experts[0](x) if dist.get_rank() == 0 else x
        return result


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.leaf = job.Scale(2), Leaf()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = checkpoint(self.leaf, self.first(x), use_reentrant=False)
        return result


def main() -> None:
    model = Model()
    deepspeed.utils.set_z3_leaf_modules(model, [Leaf])
    engine = job.engine_of(model)
    job.train(engine)
    job.train(engine)


job.run(main)
