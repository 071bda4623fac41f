"""With its tensors on CUDA over Gloo, or on MPS, stage 3 applies each rank's own gradient.

DeepSpeed runs such a collective on CPU copies, and then copies every argument back. The output of
its reduce-scatter is a view of the input, whose old values then overwrite the sum. Here the CPU's
tensors are sent down that path, so that it needs neither device.
"""

import importlib
from typing import Any

import job
import torch
import torch.distributed as dist


def main() -> None:
    collectives: Any = importlib.import_module("deepspeed.comm.torch")
    collectives._needs_cpu_staging = lambda value, *_: torch.is_tensor(value)
    move: Any = torch.Tensor.to
    tensor: Any = torch.Tensor
    tensor.to = lambda it, *to, **how: it.clone() if to == ("cpu",) else move(it, *to, **how)

    engine = job.engine_of(model := job.Scale(2))
    engine.backward(engine(torch.full([1], 1.0 + 2 * dist.get_rank())).sum())
    engine.step()
    job.expect(model.weight, 1 - 2 / 8)


job.run(main)
