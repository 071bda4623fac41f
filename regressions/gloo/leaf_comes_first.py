"""A leaf whose input needs no gradient is reduced before its backward pass has run."""

import deepspeed
import job
from torch import nn


def main() -> None:
    model = nn.Sequential(job.Scale(2))
    deepspeed.utils.set_z3_leaf_modules(model, [job.Scale])
    job.train(job.engine_of(model))
    job.expect(model.get_parameter("0.weight"), 1 - 1 / 8)


job.run(main)
