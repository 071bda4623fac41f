"""A test double: torch.cuda on the device of device.cpp, and an NCCL that is Gloo.

With this folder on PYTHONPATH, and that library in GPU_DOUBLE, it serves each process that may see
a GPU. Its streams do nothing, nothing is compiled, and DeepSpeed's Adams are the stand-ins.
"""

import contextlib
import ctypes
import functools
import importlib
import inspect
import os
import types
from typing import Any

from shardsim.patching import Function, around, around_import, when_imported

MEMORY = "memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
NOTHING = "_lazy_init init synchronize empty_cache reset_peak_memory_stats set_stream"


class Idle:
    """A stream or an event."""

    def __init__(self, *_: object, **__: object) -> None:
        pass

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *_, **__: {"record_event": self, "query": True, "elapsed_time": 1.0}.get(name)


def give_gpus(torch: Any, count: int) -> None:
    cuda, own = torch.cuda, torch.ops.gpu_double

    def set_device(device: Any) -> None:
        index = device if isinstance(device, int) else torch.device(device).index
        if not 0 <= index < count:
            raise RuntimeError("CUDA error: invalid device ordinal")
        own.set_device(index)

    def on_its_generator(action: Function, *arguments: object) -> Any:
        own.swap_generators()
        result = action(*arguments)
        own.swap_generators()
        return result

    answers = dict.fromkeys(NOTHING.split()) | dict.fromkeys(MEMORY.split(), 0)
    answers |= dict.fromkeys(["is_available", "is_initialized", "is_bf16_supported"], True)
    answers |= dict.fromkeys(["current_stream", "default_stream"], Idle())
    answers |= {
        "device_count": count,
        "is_current_stream_capturing": False,
        "stream": contextlib.nullcontext(),
        "device": contextlib.nullcontext(),
        "memory_stats": {},
        "mem_get_info": (1 << 36, 1 << 36),
        "get_device_properties": types.SimpleNamespace(name="", major=9, minor=0, total_memory=1),
    }
    for name, answer in answers.items():
        setattr(cuda, name, functools.partial(lambda it, *_, **__: it, answer))
    cuda.Stream = cuda.Event = Idle
    cuda._initialized = True
    cuda.set_device, cuda.current_device = set_device, lambda: own.current_device()
    cuda.get_rng_state = lambda *_: on_its_generator(torch.get_rng_state)
    cuda.set_rng_state = lambda state, *_: on_its_generator(torch.set_rng_state, state)
    cuda.manual_seed = cuda.manual_seed_all = lambda seed: on_its_generator(
        torch.default_generator.manual_seed, seed + 1
    )
    cuda.nvtx.range_push = cuda.nvtx.range_pop = torch.Tensor.record_stream = lambda *_: None
    torch.accelerator.current_stream = lambda *_: Idle()
    torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor.clone()

    @around(torch.UntypedStorage, "resize_")
    def resize(run: Function, storage: Any, size_bytes: int) -> None:
        (own.resize_storage if storage.is_cuda else run)(storage, size_bytes)

    @around(torch.UntypedStorage, "clone")
    def clone(run: Function, storage: Any) -> Any:
        if not storage.is_cuda:
            return run(storage)
        whole = torch.zeros(0, dtype=torch.uint8, device=storage.device).set_(storage)
        return whole.clone().untyped_storage()


def give_nccl(torch: Any) -> None:
    from torch.utils._pytree import tree_leaves, tree_map_only

    dist = torch.distributed
    c10d = dist.distributed_c10d
    c10d._NCCL_AVAILABLE = True
    torch.cuda.nccl.version = lambda: (2, 27, 0)

    def over_gloo(operator: Any, *arguments: Any) -> Any:
        on_host = tree_map_only(torch.Tensor, torch.Tensor.cpu, arguments)
        result = operator(*on_host)
        work = result[-1] if isinstance(result, tuple) else result
        dist.Work.unbox(work).wait()
        for output, values in zip(tree_leaves(arguments[0]), tree_leaves(on_host[0]), strict=True):
            output.data.copy_(values)
        return (arguments[0], work) if isinstance(result, tuple) else work

    library = torch._gpu_double = torch.library.Library("c10d", "IMPL")
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::") and torch._C._dispatch_has_kernel_for_dispatch_key(
            name, "CUDA"
        ):
            operator = getattr(torch.ops.c10d, name.removeprefix("c10d::"))
            library.impl(name, functools.partial(over_gloo, operator), "CUDA", allow_override=True)

    def make_group(make: Function, *arguments: Any, **options: Any) -> Any:
        bound = inspect.signature(make).bind(*arguments, **options).arguments
        bound.pop("device_id", None)
        return make(**bound | {"backend": "gloo"})

    around(c10d, "_new_process_group_helper")(make_group)
    dist.Logger.set_runtime_stats_and_log = lambda _: None  # DDP's needs CUDA's timers.
    dist.get_backend = lambda *_, **__: "nccl"


def give_operators(_: object) -> None:
    from shardsim.operator_stand_in import StandIn
    from shardsim.optimizer_operators import Adam

    class WithBetasInFp32(Adam):
        def multi_tensor_adam(self, *arguments: Any) -> None:
            betas = (ctypes.c_float(it).value for it in arguments[4:6])
            run: Function = super().multi_tensor_adam
            run(*arguments[:4], *betas, *arguments[6:])

    builders = importlib.import_module("deepspeed.ops.op_builder")
    for builder in (builders.FusedAdamBuilder, builders.CPUAdamBuilder):
        builder.load = lambda *_, **__: StandIn(WithBetasInFp32(), "Adam")


def import_torch(execute: Function, torch: Any) -> None:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    count = sum(it != "" and int(it) < int(os.environ["GPU_DOUBLE_COUNT"]) for it in visible)
    if count > 0:  # PyTorch looks for CUDA's hooks only once.
        os.environ["TORCHDYNAMO_DISABLE"] = "1"
        ctypes.CDLL(os.environ["GPU_DOUBLE"])
    execute(torch)
    if count > 0:
        give_gpus(torch, count)
        give_nccl(torch)
        when_imported("deepspeed", give_operators)


around_import("torch", import_torch)
