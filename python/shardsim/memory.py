"""Tensors as bytes, and poison in those that are fresh."""

import ctypes
import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._device import _device_constructors

from shardsim.patching import passed_on

# Poison would make real memory of what a job merely reserves, such as DeepSpeed's default bucket.
MAX_POISONED_BYTES = 1 << 28

WIRE_NAMES = {
    torch.float32: "fp32",
    torch.float64: "fp64",
    torch.bfloat16: "bf16",
    torch.float16: "fp16",
}
DTYPES = {name: dtype for dtype, name in WIRE_NAMES.items()}

_from_memory = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)


def _view(address: int, size: int) -> memoryview:
    writable = 0x200
    view: memoryview = _from_memory(address, size, writable) if size else memoryview(bytearray())
    return view


def bytes_of(tensor: torch.Tensor) -> bytes:
    dense = (tensor if tensor.is_cpu else tensor.cpu()).detach().contiguous()
    return bytes(_view(dense.data_ptr(), dense.nbytes))


def checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(bytes_of(tensor))


def tensor_of(data: memoryview, dtype: torch.dtype) -> torch.Tensor:
    if not data:
        return torch.zeros(0, dtype=dtype)
    return torch.frombuffer(bytearray(data), dtype=dtype)


class Region:
    """Tensors that count as one buffer, end to end. It keeps their memory alive, as NCCL would."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.tensors = [tensor.detach() for tensor in tensors]
        self.addresses = [tensor.data_ptr() for tensor in self.tensors]
        self.size = sum(tensor.nbytes for tensor in self.tensors)

    def was_freed(self) -> bool:
        """By resizing a storage, which no reference prevents."""
        return any(
            tensor.nbytes > 0 and tensor.data_ptr() != address
            for tensor, address in zip(self.tensors, self.addresses, strict=True)
        )

    def read(self) -> bytes:
        return b"".join(map(bytes_of, self.tensors))

    def write(self, data: memoryview) -> None:
        for tensor in self.tensors:
            piece, data = data[: tensor.nbytes], data[tensor.nbytes :]
            if tensor.is_contiguous():
                _view(tensor.data_ptr(), tensor.nbytes)[:] = piece
            else:
                tensor.data.copy_(tensor_of(piece, tensor.dtype).view(tensor.shape))

    def offset_of(self, part: "Region") -> int | None:
        """Where another region begins in this one, if it lies within it."""
        offset = 0
        for tensor, address in zip(self.tensors, self.addresses, strict=True):
            inside = part.addresses[0] - address if part.size else -1
            if 0 <= inside < tensor.nbytes and (inside == 0 or tensor.is_contiguous()):
                return offset + inside if offset + inside + part.size <= self.size else None
            offset += tensor.nbytes
        return None

    def overlaps(self, other: "Region") -> bool:
        return any(
            mine < theirs + b.nbytes and theirs < mine + a.nbytes and a.nbytes and b.nbytes
            for a, mine in zip(self.tensors, self.addresses, strict=True)
            for b, theirs in zip(other.tensors, other.addresses, strict=True)
        )


class ScaledRegion(Region):
    """An input that is sent times a factor, which is first rounded to the tensors' type."""

    def __init__(self, tensors: Sequence[torch.Tensor], factor: float) -> None:
        super().__init__(tensors)
        self.factor = torch.tensor(factor, dtype=tensors[0].dtype)

    def read(self) -> bytes:
        return b"".join(bytes_of(tensor * self.factor) for tensor in self.tensors)

    def write(self, data: memoryview) -> None:
        """Only what a fault has spoiled comes back: the rest cannot be divided exactly."""
        pieces = tensor_of(data, self.factor.dtype).split([it.numel() for it in self.tensors])
        for tensor, piece in zip(self.tensors, pieces, strict=True):
            sent = piece.view(tensor.shape)
            tensor.data.copy_(torch.where(sent.isfinite(), tensor, sent))


class Poisoner:
    """Makes `torch.empty` and its kin return poison, once `byte` is set.

    Create it before importing a library that keeps its own reference to them.
    """

    def __init__(self) -> None:
        self.byte: int | None = None
        # `with torch.device(...)` acts on the functions that this first sees, so on the real ones.
        _device_constructors()
        for owner, name in (
            (torch, "empty"),
            (torch, "empty_like"),
            (torch, "empty_strided"),
            (torch.Tensor, "new_empty"),
        ):
            setattr(owner, name, self._wrap(getattr(owner, name), name == "empty_strided"))

    def _wrap(
        self, create: Callable[..., torch.Tensor], has_gaps: bool
    ) -> Callable[..., torch.Tensor]:
        plain, strided, fill = torch.Tensor, torch.strided, ctypes.memset

        # On thousands of ranks, DeepSpeed calls it a million times a step.
        @functools.wraps(create)
        def poisoned(*arguments: Any, **options: Any) -> torch.Tensor:
            tensor: torch.Tensor = passed_on(create, *arguments, **options)
            is_plain = type(tensor) is plain and tensor.layout is strided and tensor.is_cpu
            if is_plain and self.byte is not None and "out" not in options:
                size = tensor.untyped_storage().nbytes() if has_gaps else tensor.nbytes
                if 0 < size <= MAX_POISONED_BYTES:
                    fill(tensor.data_ptr(), self.byte, size)
            return tensor

        return poisoned
