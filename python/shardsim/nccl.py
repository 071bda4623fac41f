"""What PyTorch's NCCL group asks of tensors and reductions. docs/deepspeed.md names the sources."""

from collections.abc import Sequence
from enum import Enum

import torch
from torch import Tensor

from shardsim.failures import as_the_real_one

LACKING_TYPES = (torch.int16, torch.uint16, torch.uint32, torch.uint64)
MEMORY_FORMATS = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)


class Layout(Enum):
    """What a call needs of a tensor, in the words of its refusal."""

    ANY = ""  # It is copied through a flat buffer.
    CONTIGUOUS = "NCCL's group takes only contiguous tensors here"
    DENSE = "NCCL's group takes only tensors that are non-overlapping and dense"
    UNCHECKED = "NCCL would take a strided tensor for a dense one here, and use the wrong memory"


def as_sent(tensors: Sequence[Tensor], layout: Layout) -> list[Tensor]:
    """Views in the order in which NCCL takes their elements, which is that of memory."""
    views = []
    for tensor in tensors:
        if tensor.dtype in LACKING_TYPES:
            raise as_the_real_one(TypeError(f"NCCL has no {tensor.dtype}"))
        if tensor.layout is not torch.strided:
            raise as_the_real_one(ValueError("NCCL's group takes no sparse tensor"))
        if layout is Layout.ANY or tensor.is_contiguous():
            views.append(tensor)
            continue
        view = tensor.detach().permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True))
        has_format = any(tensor.is_contiguous(memory_format=each) for each in MEMORY_FORMATS)
        if not (has_format if layout is Layout.CONTIGUOUS else view.is_contiguous()):
            found = f"found shape {list(tensor.shape)} with strides {list(tensor.stride())}"
            raise as_the_real_one(ValueError(f"{layout.value}\n{found}; use .contiguous()"))
        views.append(view)
    return views


def require_reduction(op: str, dtype: torch.dtype) -> None:
    if op in ("BAND", "BOR", "BXOR"):
        raise as_the_real_one(ValueError(f"NCCL has no ReduceOp.{op}"))
    if op == "AVG" and dtype is torch.bool:
        raise as_the_real_one(TypeError("NCCL has no ReduceOp.AVG of truth values"))


def require_one_type(one: Tensor, other: Tensor) -> None:
    if one.dtype != other.dtype:
        message = f"the input and the output must have one type, found {one.dtype}, {other.dtype}"
        raise as_the_real_one(TypeError(message))
