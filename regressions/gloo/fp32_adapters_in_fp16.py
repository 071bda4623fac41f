"""An fp16 model that was built sharded gets no loss scale if its trainable part is fp32."""

import deepspeed
import job
import torch
from torch import nn


def main() -> None:
    with deepspeed.zero.Init(dtype=torch.float16):
        base = job.Scale(2).requires_grad_(False)
    fp16 = {"enabled": True, "initial_scale_power": 8}
    scale = job.engine_of(nn.Sequential(base, job.Scale(2)), fp16=fp16).optimizer.loss_scale
    assert scale == 256, f"the loss scale is {scale}"


job.run(main)
