"""PyTorch's fused AdamW, measured as `cuda_kernels --benchmark` measures ours. Prints JSON."""

import json
import statistics
from collections.abc import Callable

import torch

ELEMENTS = 1 << 28
TENSORS = 64
CALLS = 5


def seconds_of(call: Callable[[], object]) -> float:
    rounds = []
    for _ in range(5):
        begin, end = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        call()
        begin.record()
        for _ in range(CALLS):
            call()
        end.record()
        torch.cuda.synchronize()
        rounds.append(begin.elapsed_time(end) / 1e3 / CALLS)
    return statistics.median(rounds)


def main() -> None:
    source, destination = (torch.rand(ELEMENTS, device="cuda") for _ in range(2))
    copy_speed = 8 * ELEMENTS / seconds_of(lambda: destination.copy_(source))

    weights = [part.clone().requires_grad_() for part in destination.chunk(TENSORS)]
    for weight, gradient in zip(weights, source.chunk(TENSORS), strict=True):
        weight.grad = gradient
    # It reads the gradient, and reads and writes the weight and two moments.
    speed = 28 * ELEMENTS / seconds_of(torch.optim.AdamW(weights, fused=True).step)
    shares = {"adamw": speed / copy_speed}
    print(
        json.dumps(
            {"elements": ELEMENTS, "copy_bytes_per_second": copy_speed, "share_of_copy": shares}
        )
    )


if __name__ == "__main__":
    main()
