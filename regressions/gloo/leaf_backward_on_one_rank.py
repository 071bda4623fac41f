"""A leaf that only rank 0 has a backward pass through is gathered on rank 0 alone."""

import deepspeed
import job
from torch import nn


def main() -> None:
    model = nn.Sequential(job.ExpertOfRank0(), job.Scale(4))
    deepspeed.utils.set_z3_leaf_modules(model, [job.ExpertOfRank0])
    job.train(job.engine_of(model, {"stage3_param_persistence_threshold": 0}))


job.run(main)
