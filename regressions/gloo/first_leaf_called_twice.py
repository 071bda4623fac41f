"""leaf_called_twice.py, where the leaf also comes first and fills a bucket."""

import deepspeed
import job
from torch import Tensor, nn


class Leaf(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.inner = job.Scale(2)

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.inner(x)
        return result


def main() -> None:
    leaf = Leaf()
    model = nn.Sequential(leaf, leaf)
    deepspeed.utils.set_z3_leaf_modules(model, [Leaf])
    job.train(job.engine_of(model, {"reduce_bucket_size": 1}))
    job.expect(leaf.inner.weight, 1 - 4 / 8)


job.run(main, ranks=1)
