"""A leaf that runs twice in a pass is reduced twice."""

import deepspeed
import job
from torch import nn


class Leaf(job.Scale):
    pass


def main() -> None:
    leaf = Leaf(2)
    model = nn.Sequential(job.Scale(2), leaf, leaf)
    deepspeed.utils.set_z3_leaf_modules(model, [Leaf])
    job.train(job.engine_of(model))
    job.expect(leaf.weight, 1 - 8 / 8)


job.run(main)
