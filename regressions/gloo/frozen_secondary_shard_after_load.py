"""After a load, hpZ gathers a frozen weight from secondary shards that are older than that."""

import job
import torch
from torch import nn


def build(value: float) -> nn.Module:
    model = nn.Sequential(job.Scale(4).requires_grad_(False), job.Scale(4))
    model.get_parameter("0.weight").data.fill_(value)
    return model


def main() -> None:
    zero = {"zero_hpz_partition_size": 2, "stage3_param_persistence_threshold": 0}
    job.engine_of(build(3), zero).save_checkpoint("saved")
    engine = job.engine_of(build(1), zero)
    engine.load_checkpoint("saved")
    found = engine(torch.ones(1)).item()
    assert found == 12 * 4, f"the output is {found}, expected 48"


job.run(main)
