"""zero_to_fp32 fails on a parameter without elements."""

import job
from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint
from torch import nn


def main() -> None:
    job.engine_of(nn.Sequential(job.Scale(0), job.Scale(2))).save_checkpoint("saved")
    get_fp32_state_dict_from_zero_checkpoint("saved")


job.run(main)
