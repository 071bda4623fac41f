"""All that is changed so that code written for GPUs runs on simulated ranks.

`note` gets the words with which a script's report lists each change, once it has come to matter.
"""

import contextlib
import functools
import gc
import importlib
import inspect
import multiprocessing
import os
import random
import sys
import tempfile
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from shardsim import failures
from shardsim.link import Link
from shardsim.operator_stand_in import StandIn
from shardsim.patching import Function, around, around_import, passed_on, when_imported

if TYPE_CHECKING:
    from shardsim.observer import Observer

Note = Callable[[str], None]

# What torch.cuda's functions answer a script. It still says that no GPU is available.
CUDA_ANSWERS = {
    **dict.fromkeys(["set_device", "empty_cache", "reset_peak_memory_stats"]),
    **dict.fromkeys(["current_device", "memory_allocated", "max_memory_allocated"], 0),
    **dict.fromkeys(["memory_reserved", "max_memory_reserved"], 0),
    "is_bf16_supported": True,
    "get_device_name": "simulated",
    "get_device_capability": (9, 0),
    "mem_get_info": (1 << 36, 1 << 36),
}


def before_imports(scratch: str, *, has_gpus: bool = False) -> None:
    """One thread, which makes a fork safe and a sum's order fixed; no stray cache."""
    if has_gpus:
        os.environ.update(DS_ACCELERATOR="cuda")
        os.environ.setdefault("USE_HUB_KERNELS", "NO")  # Or transformers would download some.
    else:
        os.environ.update(CUDA_VISIBLE_DEVICES="", DS_ACCELERATOR="cpu")
        around_import("deepspeed", without_triton)
    os.environ.update(
        MKL_NUM_THREADS="1",
        OMP_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
        TORCHINDUCTOR_CACHE_DIR=os.path.join(scratch, "inductor"),
        TRITON_CACHE_DIR=os.path.join(scratch, "triton"),
    )
    tempfile.tempdir = scratch
    around_import("filelock", without_audit_hook)


def without_audit_hook(execute: Function, module: object) -> None:
    """It only guards forks, and Python would call it for each `id` and each look at a frame."""
    add, sys.addaudithook = sys.addaudithook, lambda hook: None
    try:
        execute(module)
    finally:
        sys.addaudithook = add


def without_triton(execute: Function, module: object) -> None:
    """Some releases of DeepSpeed ask it for a GPU's driver as soon as they find it installed."""
    triton = sys.modules.get("triton")
    sys.modules["triton"] = None  # type: ignore[assignment]
    try:
        execute(module)
    finally:
        del sys.modules["triton"]
        if triton is not None:
            sys.modules["triton"] = triton


def in_rank(link: Link) -> None:
    """The variables that torchrun sets. Nothing listens at the address."""
    node, local_rank = divmod(link.rank, link.ranks_per_node)
    node_size = min(link.ranks_per_node, link.ranks - node * link.ranks_per_node)
    settings = {
        "RANK": link.rank,
        "WORLD_SIZE": link.ranks,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": node_size,
        "LOCAL_SIZE": node_size,
        "GROUP_RANK": node,
        "GROUP_WORLD_SIZE": -(-link.ranks // link.ranks_per_node),
        "ROLE_NAME": "default",
        "ROLE_RANK": link.rank,
        "ROLE_WORLD_SIZE": link.ranks,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 0,
        "TORCHELASTIC_RUN_ID": "shardsim",
        "TORCHELASTIC_RESTART_COUNT": 0,
    }
    os.environ.update({name: str(value) for name, value in settings.items()})
    # DeepSpeed and accelerate would take those of the mpirun around us for the job's.
    for name in [it for it in os.environ if it.startswith(("OMPI_COMM_WORLD_", "PMI_"))]:
        del os.environ[name]


def for_any_rank(observer: "Observer", note: Note) -> None:
    from shardsim.adapters.deepspeed_streams import give_streams
    from shardsim.process_groups import redirect_groups
    from shardsim.real import gpu

    observer.traffic.install()
    redirect_groups(observer, note)
    if observer.link.is_on_gpu:
        gpu.install(observer, note)
        return
    observer.streams.install()
    when_imported("deepspeed", lambda _: for_deepspeed(observer, note))
    when_imported("deepspeed", lambda it: give_streams(it.get_accelerator(), observer.streams))


def for_script(observer: "Observer", seed: int, speaks_of_gpus: bool, note: Note) -> None:
    import torch

    from shardsim import generators

    link = observer.link
    has = "has" if link.is_on_gpu else "computes on"
    note(f"each rank {has} one CPU thread, and its standard input is empty")
    note("torch.empty and its kin return poison" + " on the host" * link.is_on_gpu)
    note("PyTorch, and the libraries on it that the script names, are imported before it starts")
    note("the generators of Python, NumPy and PyTorch start from the seed and the rank")
    own_seed = (seed * link.ranks + link.rank) % 2**32
    random.seed(own_seed)
    generators.seed(link, own_seed)
    when_imported("numpy", lambda numpy: numpy.random.seed(own_seed))
    # Workers' sockets go where they are sure to be removed, and the script's files where they stay.
    settings: Any = multiprocessing.current_process()
    settings._config["tempdir"], tempfile.tempdir = tempfile.gettempdir(), None
    if link.is_on_gpu:
        return

    @around(torch.nn.parallel.DistributedDataParallel, "__init__")
    def without_devices(init: Function, *arguments: Any, **options: Any) -> None:
        bound = inspect.signature(init).bind(*arguments, **options).arguments
        init(**bound | {"device_ids": None, "output_device": None})

    if speaks_of_gpus:
        for_cuda(observer, note)
    for_trainer(note)


def for_cuda(observer: "Observer", note: Note) -> None:
    import torch
    from torch.distributed.device_mesh import DeviceMesh

    link, streams, move = observer.link, observer.streams, torch.Tensor.to
    streams.lend_to(torch.cuda)

    def on_cpu(device: object) -> object:
        is_named = isinstance(device, str | torch.device) and str(device).startswith("cuda")
        if type(device) is not int and not is_named:
            return device
        note("what the script put on a GPU stayed on the CPU")
        return "cpu"

    class OnCpu(torch.overrides.TorchFunctionMode):
        def __torch_function__(
            self, call: Any, types: object, arguments: Any = (), options: Any = None
        ) -> Any:
            options = dict(options or {})
            if call in (torch.Tensor.cuda, torch.Tensor.pin_memory):
                on_cpu("cuda")
                streams.move_to_gpu(arguments[0], non_blocking=options.get("non_blocking", False))
                return arguments[0]
            moves = call in (move, torch.Tensor.to)  # That may have been wrapped since.
            if moves and on_cpu(device := [*arguments, options.get("device")][1]) is not device:
                streams.move_to_gpu(arguments[0], non_blocking=options.get("non_blocking", False))
            if moves and arguments[1:] and not torch.is_tensor(arguments[1]):
                arguments = (arguments[0], on_cpu(arguments[1]), *arguments[2:])
            if call is torch._C._nn._parse_to and arguments and type(arguments[0]) is int:
                arguments = (on_cpu(arguments[0]), *arguments[1:])
            if "device" in options:
                options["device"] = on_cpu(options["device"])
            return passed_on(call, *arguments, **options)

    contextlib.ExitStack().enter_context(OnCpu())  # For good.

    # PyTorch switches a mode off for all that a function does, and this one runs the script's code.
    @around(torch.autograd, "_engine_run_backward")
    def backward_on_cpu(run: Function, *arguments: Any, **options: Any) -> Any:
        with OnCpu():
            return run(*arguments, **options)

    @around(torch.serialization, "default_restore_location")
    def load_on_cpu(restore: Function, storage: object, location: str) -> Any:
        return restore(storage, on_cpu(location))

    @around(torch.autocast, "__init__")
    def cast_on_cpu(init: Function, scope: Any, device_type: str, *rest: Any, **more: Any) -> None:
        init(scope, on_cpu(device_type), *rest, **more)

    def answer(name: str, value: object) -> None:
        @around(torch.cuda, name)
        def if_the_script_asks(real: Function, *arguments: Any, **options: Any) -> object:
            if not failures.is_the_users(sys._getframe(2).f_code.co_filename):
                return real(*arguments, **options)
            note(f"torch.cuda.{name} did nothing, and returned {value}")
            return value

    for name, value in (CUDA_ANSWERS | {"device_count": link.ranks_per_node}).items():
        answer(name, value)
    cuda: Any = torch.cuda
    cuda.get_rng_state = lambda *_, **__: torch.get_rng_state()
    cuda.set_rng_state = lambda state, *_, **__: torch.set_rng_state(state)

    @around(DeviceMesh, "__init__")
    def mesh_on_cpu(init: Function, own: Any, device_type: str, *rest: Any, **more: Any) -> None:
        init(own, on_cpu(device_type), *rest, **more)


def for_deepspeed(observer: "Observer", note: Note) -> None:
    import torch
    from deepspeed.accelerator import get_accelerator
    from deepspeed.ops import op_builder

    from shardsim.adapters.deepspeed import show_quantized
    from shardsim.adapters.muon import around_muon_update
    from shardsim.async_io import AsyncIO
    from shardsim.optimizer_operators import Adagrad, Adam, Lion
    from shardsim.quantizer import Quantizer

    note("DeepSpeed ran on its CPU accelerator, with fp16 and virtual streams")
    accelerator = get_accelerator()
    accelerator.is_fp16_supported = lambda: True
    accelerator.current_device = lambda: "cpu"  # Its own answer, such as "0", names no device.
    accelerator._communication_backend_name = "gloo"  # Not oneCCL, even if that is installed.
    note("DeepSpeed's all-reduce over shared memory, which goes past the process group, was off")
    collectives: Any = importlib.import_module("deepspeed.comm.torch")
    collectives.build_shm_op = lambda: None

    # These make a small tensor for each rank and parameter, which need no mode of ours.
    def quickly(run: Function, *arguments: Any, **options: Any) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            with torch._C.DisableTorchFunction():
                return run(*arguments, **options)
        finally:
            if was_collecting:
                gc.enable()

    stage3 = importlib.import_module("deepspeed.runtime.zero.stage3")
    gathers = importlib.import_module("deepspeed.runtime.zero.partition_parameters")
    around(stage3, "reduce_scatter_coalesced")(quickly)
    around(gathers.AllGatherCoalescedHandle, "wait")(quickly)

    # On one rank, a gather only moves a shard to the GPU. Here that would copy nothing, so that a
    # read from NVMe would overwrite what autograd has saved, or a write on the host seem to race.
    @around(gathers, "_no_gather_coalesced")
    def copy_offloaded(run: Function, parameters: Any) -> Any:
        handle = run(parameters)
        for each in parameters:
            if each.ds_tensor.final_location == "nvme" or observer.streams.is_on_host(each):
                each.data = each.data.clone()
        return handle

    def uncompiled(run: Function, *arguments: Any, **options: Any) -> Any:
        note("DeepSpeed's Muon was not compiled")
        with torch.compiler.set_stance("force_eager"):
            return run(*arguments, **options)

    around_muon_update(uncompiled)

    def loader_of(functions: type) -> Function:
        def load(*_: object, **__: object) -> StandIn:
            name = functions.__name__
            note(f"a stand-in on PyTorch's operators took the place of DeepSpeed's compiled {name}")
            return StandIn(functions(), name)

        return load

    op_builder.FusedAdamBuilder.load = op_builder.CPUAdamBuilder.load = loader_of(Adam)
    # The CPU's accelerator gives one builder for all that it lacks, so each user gets its own.
    for module, builder, functions in (
        ("ops.lion.cpu_lion", "CPULionBuilder", Lion),
        ("ops.lion.fused_lion", "FusedLionBuilder", Lion),
        ("ops.adagrad.cpu_adagrad", "CPUAdagradBuilder", Adagrad),
        ("runtime.swap_tensor.partitioned_optimizer_swapper", "AsyncIOBuilder", AsyncIO),
        ("runtime.swap_tensor.partitioned_param_swapper", "AsyncIOBuilder", AsyncIO),
        ("runtime.swap_tensor.pipelined_optimizer_swapper", "AsyncIOBuilder", AsyncIO),
    ):
        own = type(builder, (), {"load": loader_of(functions)})
        vars(importlib.import_module(f"deepspeed.{module}"))[builder] = own

    class QuantizerBuilder:
        def load(self, *_: object, **__: object) -> StandIn:
            # The simulator notes its use.
            return StandIn(
                Quantizer(observer.link, functools.partial(show_quantized, observer)), "quantizer"
            )

    op_builder.QuantizerBuilder = QuantizerBuilder


def for_trainer(note: Note) -> None:
    def in_accelerate(state: Any) -> None:
        # Otherwise it takes a machine without GPUs for one process, and drops DeepSpeed.
        @around(state.PartialState, "_prepare_backend")
        def prepare_backend(prepare: Function, *arguments: Any, **options: Any) -> object:
            note("accelerate was told that the job runs on several CPUs")
            bound = inspect.signature(prepare).bind(*arguments, **options).arguments
            return bound.get("backend") or "gloo", state.DistributedType.MULTI_CPU

        # It would drop FSDP too, and use DDP.
        @around(state.AcceleratorState, "__init__")
        def keep_fsdp(init: Function, own: Any, *arguments: Any, **options: Any) -> None:
            init(own, *arguments, **options)
            plugin = options.get("fsdp_plugin")
            if plugin is not None and own.distributed_type is state.DistributedType.MULTI_CPU:
                note("accelerate was told that FSDP2 runs on CPUs")
                own.distributed_type, own.fsdp_plugin = state.DistributedType.FSDP, plugin
                state.PartialState._shared_state["distributed_type"] = own.distributed_type
                if own._mixed_precision != "no":
                    plugin.set_mixed_precision(own._mixed_precision)

    def in_transformers(arguments: Any) -> None:
        def supported(*_: object, **__: object) -> bool:
            note("transformers was told that bf16 and tf32 are supported")
            return True

        arguments.is_torch_bf16_gpu_available = arguments.is_torch_tf32_available = supported

    def refuse_fsdp1(plugins: Any) -> None:
        @around(plugins.FullyShardedDataParallelPlugin, "__post_init__")
        def refuse(complete: Function, plugin: Any) -> None:
            if int(getattr(plugin, "fsdp_version", None) or os.environ.get("FSDP_VERSION", 1)) != 2:
                raise failures.UnsupportedError("FSDP1 needs GPUs; fsdp_version 2 does not")
            complete(plugin)

    when_imported("accelerate.utils.dataclasses", refuse_fsdp1)
    when_imported("accelerate.state", in_accelerate)
    when_imported("transformers.training_args", in_transformers)
