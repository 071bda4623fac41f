"""Starts DeepSpeed on real CPU processes over Gloo. It uses nothing of shardsim's."""

import datetime
import importlib
import os
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo")


class Scale(nn.Module):
    """Multiplies by the sum of its weights, each of which starts at 1."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unsqueeze(-1) * self.weight.flatten()).sum(-1)


def run(main: Callable[[], None], ranks: int = 2) -> None:
    import deepspeed

    collectives: Any = importlib.import_module("deepspeed.comm.torch")
    collectives.build_shm_op = lambda: None  # It would compile an operator.
    deepspeed.get_accelerator().is_fp16_supported = lambda: True

    def start(rank: int, folder: str) -> None:
        os.chdir(folder)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        patience = datetime.timedelta(seconds=30)
        dist.init_process_group("gloo", f"file://{folder}/store", patience, ranks, rank)
        main()

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(start, (folder,), ranks, start_method="fork")


def engine_of(model: nn.Module, zero: dict[str, Any] | None = None, **config: Any) -> Any:
    """With SGD at a rate of 1/8, and by default no clipping."""
    import deepspeed

    config.setdefault("gradient_clipping", 0)
    config |= {
        "train_micro_batch_size_per_gpu": 1,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": {"stage": 3, "reduce_bucket_size": 1000} | (zero or {}),
    }
    optimizer = torch.optim.SGD([it for it in model.parameters() if it.requires_grad], 1 / 8)
    return deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]


def expect(parameter: Tensor, value: float) -> None:
    """Of its first element."""
    import deepspeed

    with deepspeed.zero.GatheredParameters(parameter):
        found = parameter.flatten()[0].item()
    assert found == value, f"the weight is {found}, expected {value}"
