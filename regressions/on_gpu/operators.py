"""operators.py OPERATOR FILE

Calls one of DeepSpeed's compiled operators as ZeRO does, on seeded inputs, and saves the results.
Under `shardsim launch` it meets a stand-in. No call takes another's result, so that a rounding does
not spread.
"""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from deepspeed import get_accelerator
from deepspeed.ops import adam, op_builder
from torch import Tensor

Results = Iterator[tuple[str, Tensor]]

DEVICE = get_accelerator().device_name()
generator = torch.Generator().manual_seed(0)


def normal(*shape: int) -> Tensor:
    return torch.randn(shape, generator=generator)


def encoded(size_bytes: int, groups: int) -> tuple[Tensor, Tensor]:
    codes = torch.randint(-128, 128, (size_bytes,), generator=generator, dtype=torch.int8)
    return codes.to(DEVICE), normal(groups, 1).abs().add(0.1).to(DEVICE)


def halves(codes: Tensor) -> Tensor:
    return torch.stack([codes >> 4, codes << 4 >> 4], -1)


def steps_of(kind: Any, device: str, mode: str) -> Results:
    for decouples in (True, False):
        for corrects in (True, False):
            weight = torch.nn.Parameter(normal(4099).to(device))
            settings = {mode: decouples, "bias_correction": corrects}
            optimizer = kind([weight], lr=0.01, weight_decay=0.1, **settings)
            for _ in range(3):
                weight.grad = normal(4099).to(device)
                optimizer.step()
            yield f"weight, {settings}", weight.detach()
            for moment in ("exp_avg", "exp_avg_sq"):
                yield f"{moment}, {settings}", optimizer.state[weight][moment]


def fused_adam() -> Results:
    return steps_of(adam.FusedAdam, DEVICE, "adam_w_mode")


def cpu_adam() -> Results:
    return steps_of(adam.DeepSpeedCPUAdam, "cpu", "adamw_mode")


def qwz() -> Results:
    kernels = op_builder.QuantizerBuilder().load()
    for groups, numel in ((512, 8), (16, 264), (3, 8000)):
        values = normal(groups, numel).half()
        values[0] = 0
        codes, steps = kernels.quantize(values.view(-1).to(DEVICE), groups, 8, kernels.Symmetric)
        yield f"codes of {groups} groups", codes
        yield f"steps of {groups} groups", steps
        decoded = kernels.dequantize(*encoded(groups * numel, groups), groups, 8, kernels.Symmetric)
        yield f"values of {groups} groups", decoded


def qgz() -> Results:
    kernels = op_builder.QuantizerBuilder().load()
    groups, numel, kind = 128, 64, kernels.Symmetric
    for nodes, node_size in ((2, 8), (4, 4)):
        values = normal(groups, numel).half().to(DEVICE)
        codes, steps = kernels.swizzle_quant(values, groups, 4, kind, 1, nodes, node_size)
        yield f"codes on {nodes} nodes", halves(codes)
        yield f"steps on {nodes} nodes", steps
        codes, steps = kernels.quantized_reduction(
            *encoded(groups * numel // 2, groups), groups, groups // node_size, 4, kind, node_size
        )
        yield f"codes of a sum on {nodes} nodes", halves(codes)
        # They follow from a sum in fp16, and are no more exact than that.
        yield f"steps of a sum on {nodes} nodes", steps.half()
    yield "values", kernels.dequantize(*encoded(groups * numel // 2, groups), groups, 4, kind)


if __name__ == "__main__":
    torch.save({name: result.cpu() for name, result in globals()[sys.argv[1]]()}, sys.argv[2])
