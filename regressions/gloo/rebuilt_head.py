"""An engine cannot be built if a model that was built sharded trains bf16 and fp32 parameters."""

import deepspeed
import job
import torch
from torch import nn


def main() -> None:
    with deepspeed.zero.Init(dtype=torch.bfloat16):
        head = job.Scale(2)
    job.engine_of(nn.Sequential(job.Scale(2), head), bf16={"enabled": True})


job.run(main)
