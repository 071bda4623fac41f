"""leaf_comes_first.py, with a matrix of one column."""

import deepspeed
import job
from torch import nn

model = nn.Sequential(job.Scale(2, 1))


def main() -> None:
    deepspeed.utils.set_z3_leaf_modules(model, [job.Scale])
    job.train(job.engine_of(model))
    job.expect(model.get_parameter("0.weight"), 1 - 1 / 8)


job.run(main)
