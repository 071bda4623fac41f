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
from torch.utils.checkpoint import checkpoint

os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo")


class Scale(nn.Module):
    """Multiplies by the sum of its weights, each of which starts at 1."""

    def __init__(self, *shape: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(shape))

    def forward(self, x: Tensor) -> Tensor:
        return (x.unsqueeze(-1) * self.weight.flatten()).sum(-1)


class Sometimes(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.always, self.sometimes = Scale(2), Scale(2)

    def forward(self, x: Tensor, uses_both: bool) -> Tensor:
        result: Tensor = self.always(x) + (self.sometimes(x) if uses_both else 0)
        return result


class ExpertOfRank0(nn.Module):
    """The other ranks pass their input through."""

    def __init__(self) -> None:
        super().__init__()
        self.experts = nn.ModuleList([Scale(2)])

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = self.experts[0](x) if dist.get_rank() == 0 else x
        return result


class RecomputedExpert(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.leaf = Scale(2), ExpertOfRank0()

    def forward(self, x: Tensor) -> Tensor:
        result: Tensor = checkpoint(self.leaf, self.first(x), use_reentrant=False)
        return result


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


def train(engine: Any, *arguments: Any, x: float = 1) -> None:
    """One micro-batch."""
    inputs = torch.tensor([x], dtype=next(engine.parameters()).dtype)
    engine.backward(engine(inputs, *arguments).float().sum())
    engine.step()


def expect(parameter: Tensor, value: float) -> None:
    """Of its first element."""
    import deepspeed

    with deepspeed.zero.GatheredParameters(parameter):
        found = parameter.flatten()[0].item()
    assert found == value, f"the weight is {found}, expected {value}"


def use_plain_quantizer() -> None:
    """DeepSpeed's own needs CUDA. This one has its formulas, for fp16."""
    from deepspeed.ops import op_builder

    class Quantizer:
        Symmetric = None

        def load(self) -> "Quantizer":
            return self

        def quantize(self, values: Tensor, groups: int, *_: Any) -> tuple[Tensor, Tensor]:
            assert values.dtype == torch.float16, f"the kernel would read {values.dtype} as fp16"
            blocks = values.float().view(groups, -1)
            steps = blocks.abs().amax(1, keepdim=True) / 128
            codes = (blocks / steps).nan_to_num().round().clamp(-128, 127).to(torch.int8)
            return codes.view(values.shape), steps.flatten()

        def dequantize(self, codes: Tensor, steps: Tensor, groups: int, *_: Any) -> Tensor:
            # The kernel takes 8 elements at a time, with the step of the first one's group.
            group = torch.arange(codes.numel()) // 8 * 8 // (codes.numel() // groups)
            assert group[-1] < groups, "the kernel would read a step past the last one"
            return (codes.flatten() * steps[group]).half().view(codes.shape)

    op_builder.QuantizerBuilder = Quantizer
