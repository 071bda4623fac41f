"""A rank on a real GPU. It needs none of the stand-ins, and its framework runs as it is."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from shardsim.adapters.deepspeed import show_quantized
from shardsim.failures import UnsupportedError
from shardsim.patching import Function, around, when_imported

if TYPE_CHECKING:
    from shardsim.observer import Observer


def install(observer: "Observer", note: Callable[[str], None]) -> None:
    link = observer.link
    if torch.cuda.device_count() <= link.rank % link.ranks_per_node:
        raise UnsupportedError(
            f"NCCL takes one rank a GPU, and PyTorch {torch.__version__} finds none for rank "
            f"{link.rank}; lower --dp, or use --backend gloo"
        )
    # The checks tell by the stack, and by autograd's counts for a thread, whose work they see.
    note("backward passes ran on the thread that began them")
    torch.autograd.set_multithreading_enabled(False)

    def show_messages(gathers: Any) -> None:
        @around(gathers.CUDAQuantizer, "quantize")
        def quantize(run: Function, own: Any, values: Tensor, *rest: Any, **options: Any) -> Any:
            codes, steps = run(own, values, *rest, **options)
            show_quantized(observer, values.numel(), len(steps))
            return codes, steps

    when_imported("deepspeed.runtime.zero.partition_parameters", show_messages)
