"""Stands in for DeepSpeed's CUDA quantizer, on shardsim's kernels, as far as qwZ uses it."""

from typing import Any

import torch
from torch import Tensor

from shardsim.failures import UnsupportedError
from shardsim.link import Link
from shardsim.memory import bytes_of, tensor_of


class Quantizer:
    Symmetric = "symmetric"

    def __init__(self, link: Link) -> None:
        self.link = link

    def quantize(self, values: Tensor, groups: int, bits: int, kind: str) -> tuple[Tensor, Tensor]:
        # The kernel reads its input as fp16, whatever its type is.
        halves = tensor_of(memoryview(bytes_of(values))[: 2 * values.numel()], torch.float16)
        # Its maximum passes over NaN, whose code is 0.
        halves[halves.isnan()] = 0
        encoded = self._call("quantize", values.numel(), groups, bits, bytes_of(halves))
        codes = tensor_of(encoded[: values.numel()], torch.int8).view(values.shape)
        return codes, tensor_of(encoded[values.numel() :], torch.float32).view(groups, 1)

    def dequantize(self, codes: Tensor, steps: Tensor, groups: int, bits: int, kind: str) -> Tensor:
        if codes.dim() == 0:
            raise RuntimeError("the CUDA kernel's caller would index the shape of a scalar")
        decoded = self._call(
            "dequantize", codes.numel(), groups, bits, bytes_of(codes) + bytes_of(steps)
        )
        return tensor_of(decoded, torch.float16).view(codes.shape)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise UnsupportedError(f"DeepSpeed's '{name}' needs CUDA, and has no stand-in")

    def _call(self, action: str, numel: int, groups: int, bits: int, data: bytes) -> memoryview:
        if bits != 8:
            raise UnsupportedError("the stand-in for DeepSpeed's quantizer has only 8 bits")
        # The kernels do not check this. They take 8 elements at a time, all from one group.
        if groups < 1 or numel == 0 or numel % (8 * groups) != 0:
            raise RuntimeError(
                f"the CUDA kernel needs groups of a multiple of 8 elements to {action}\n"
                f"it got {numel} elements in {groups} groups, and would give wrong values"
            )
        return self.link.ask({"do": action, "numel": numel, "groups": groups}, data)[1]
