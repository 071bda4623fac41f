"""Measures how far a tensor is from its counterpart. harness/checks/differences.cpp judges that."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from shardsim.memory import WIRE_NAMES
from shardsim.protocol import Message

NUDGES = 4


def unit_of(dtype: torch.dtype) -> float:
    """One rounding. The checks hold wider types to that of fp32."""
    return max(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps) / 2


def narrowest(dtypes: Any) -> torch.dtype:
    return max([torch.float32, *(it for it in dtypes if it in WIRE_NAMES)], key=unit_of)


def nudged(tensor: Tensor, dtype: torch.dtype, draw: int) -> Tensor:
    """Each element, up or down by about one rounding of that type."""
    generator = torch.Generator().manual_seed(draw)
    signs = torch.randint(2, tensor.shape, generator=generator).to(tensor.device) * 2.0 - 1
    return (tensor.double() * (1 + 1.5 * unit_of(dtype) * signs.double())).to(tensor.dtype)


def gaps(found: Tensor, expected: Tensor) -> Tensor:
    """By element. Equal values have none, though they be infinite or NaN."""
    found, expected = found.detach().reshape(-1), expected.detach().reshape(-1)
    if not found.is_floating_point() and not expected.is_floating_point():
        return (found != expected).double()
    found, expected = found.double(), expected.double()
    is_same = (found == expected) | (found.isnan() & expected.isnan())
    return (found - expected).abs().nan_to_num(math.inf).masked_fill(is_same, 0)


@dataclass
class Difference:
    message: str
    parameter: str = ""
    kind: str = "exact"
    dtype: torch.dtype = torch.float32
    numel: int = 0
    distance: float = math.inf
    expected: float = 0
    noise: float = 0
    ratio: float = 0

    @classmethod
    def between(
        cls, found: Tensor, expected: Tensor, what: str, slack: Tensor | float = 0, **fields: Any
    ) -> "Difference | None":
        """None if no element is further off than `slack`."""
        if found.shape != expected.shape:
            shapes = f"its shape is {list(found.shape)}, expected {list(expected.shape)}"
            return cls(f"{what}\n{shapes}", **fields)
        expected = expected.to(found.device)
        if found.dtype == expected.dtype and torch.equal(found, expected):
            return None
        slack = torch.as_tensor(slack, dtype=torch.double, device=found.device)
        excess = (gaps(found, expected) - slack).clamp(min=0)
        if not excess.any():
            return None
        at = int(excess.argmax())
        one, other = (it.detach().reshape(-1) for it in (found, expected))
        digits = ".9g" if other.dtype in (torch.float32, torch.bfloat16, torch.float16) else ""
        values = f"element {at} is {one[at].item():{digits}}, expected {other[at].item():{digits}}"
        one, other = one.double(), other.double().nan_to_num(0, 0, 0)
        product, squares = float(one @ other), float(other @ other)
        is_multiple = squares > 0 and product**2 >= 0.999 * squares * float(one @ one)
        return cls(
            f"{what}\n{values}",
            numel=len(other),
            distance=float(excess.norm()),
            expected=math.sqrt(squares),
            ratio=product / squares if is_multiple else 0,
            **fields,
        )

    def needs_noise(self) -> bool:
        """Measuring it takes several passes, so not for what every bound allows without it."""
        return self.distance > max(2 * unit_of(self.dtype), 1e-4) * self.expected

    def add_noise(self, one: Tensor, other: Tensor) -> None:
        if one.shape == other.shape and math.isfinite(noise := float(gaps(one, other).norm())):
            self.noise = max(self.noise, noise)

    def described(self) -> Message:
        numbers = ("distance", "expected", "noise", "ratio")
        as_text = {key: float(vars(self)[key]).hex() for key in numbers}
        return vars(self) | as_text | {"dtype": WIRE_NAMES[self.dtype]}
