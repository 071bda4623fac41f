"""train.py deepspeed|fsdp2 SCENARIO DP

Trains a scenario's model with a peer, and nothing of shardsim's. Each rank prints, as JSON, the
seconds of every step and its peak memory. Imports and the building of the model are not timed.
"""

import copy
import importlib
import json
import os
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import transformers
import yaml
from torch import Tensor

Scenario = dict[str, Any]


def memory_bytes() -> int:
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def build(scenario: Scenario) -> Any:
    settings = scenario["model"]["config"] | {"use_cache": False}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**settings))


def optimizer_of(scenario: Scenario, model: Any) -> torch.optim.Optimizer:
    settings = scenario["config"]["optimizer"]["params"]
    return torch.optim.AdamW(model.parameters(), fused=True, **settings)


def measure(scenario: Scenario, step: Callable[[Tensor], None], idle_bytes: int) -> None:
    shape = (1, scenario["data"]["sequence_length"])
    seconds = []
    dist.barrier()
    for _ in range(scenario["program"][0]["train"]):
        start = time.perf_counter()
        step(torch.randint(scenario["model"]["config"]["vocab_size"], shape))
        seconds.append(time.perf_counter() - start)
    dist.barrier()
    result = {"seconds": seconds, "idle_bytes": idle_bytes, "peak_bytes": memory_bytes()}
    os.write(1, f"{json.dumps(result)}\n".encode())


def deepspeed_over_gloo(scenario: Scenario, ranks: int) -> None:
    os.environ.update(DS_ACCELERATOR="cpu", GLOO_SOCKET_IFNAME="lo")
    import deepspeed
    from transformers.integrations import HfDeepSpeedConfig

    collectives: Any = importlib.import_module("deepspeed.comm.torch")
    collectives.build_shm_op = lambda: None  # It would take Gloo's place.
    importlib.import_module("transformers.models.llama.modeling_llama")
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"reduce_bucket_size": 100_000}
        | scenario["config"]["zero_optimization"],
    }

    def be_rank(rank: int, folder: str) -> None:
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
        dist.init_process_group("gloo", f"file://{folder}/store", world_size=ranks, rank=rank)
        idle_bytes = memory_bytes()
        _builds_sharded = HfDeepSpeedConfig(config)
        with deepspeed.zero.Init(config_dict_or_path=config):
            model = build(scenario)
        optimizer = optimizer_of(scenario, model)
        engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)

        def step(tokens: Tensor) -> None:
            engine.backward(engine(input_ids=tokens, labels=tokens).loss)
            engine.step()

        measure(scenario, step, idle_bytes)

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(be_rank, (folder,), ranks, start_method="fork")


def fsdp2_on_threads(scenario: Scenario, ranks: int) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    from torch.testing._internal.distributed import multi_threaded_pg

    multi_threaded_pg._install_threaded_pg()
    torch._C._distributed_c10d._set_thread_isolation_mode(True)  # type: ignore[attr-defined]
    store = dist.HashStore()
    whole = build(scenario)

    def be_rank(rank: int) -> None:
        dist.init_process_group("threaded", world_size=ranks, rank=rank, store=store)
        mesh = init_device_mesh("cpu", (ranks,))
        model = copy.deepcopy(whole)
        for module in (*model.model.layers, model):
            fully_shard(module, mesh=mesh)
        optimizer = optimizer_of(scenario, model)

        def step(tokens: Tensor) -> None:
            model(input_ids=tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        measure(scenario, step, 0)

    def give_up(error: threading.ExceptHookArgs) -> None:
        threading.__excepthook__(error)
        os._exit(1)  # The other ranks would wait for ever.

    threading.excepthook = give_up
    threads = [threading.Thread(target=be_rank, args=(rank,)) for rank in range(ranks)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


if __name__ == "__main__":
    torch.set_num_threads(1)
    peer = {"deepspeed": deepspeed_over_gloo, "fsdp2": fsdp2_on_threads}[sys.argv[1]]
    peer(yaml.safe_load(Path(sys.argv[2]).read_text()), int(sys.argv[3]))
