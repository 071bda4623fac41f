"""All that is changed so that code written for GPUs runs on simulated ranks.

Each function that changes something that a user might notice returns the words for the report.
"""

import importlib
import os
from typing import Any

from shardsim.link import Link


def before_imports(scratch: str) -> None:
    """One thread, which makes a fork safe and a sum's order fixed; no GPU; no stray cache."""
    os.environ.update(
        CUDA_VISIBLE_DEVICES="",
        DS_ACCELERATOR="cpu",
        MKL_NUM_THREADS="1",
        OMP_NUM_THREADS="1",
        OPENBLAS_NUM_THREADS="1",
        TOKENIZERS_PARALLELISM="false",
        TORCHINDUCTOR_CACHE_DIR=os.path.join(scratch, "inductor"),
        TRITON_CACHE_DIR=os.path.join(scratch, "triton"),
    )


def in_rank(link: Link) -> None:
    """The variables that a launcher sets. Nothing listens at the address."""
    node, local_rank = divmod(link.rank, link.ranks_per_node)
    node_size = min(link.ranks_per_node, link.ranks - node * link.ranks_per_node)
    settings = {
        "RANK": link.rank,
        "WORLD_SIZE": link.ranks,
        "LOCAL_RANK": local_rank,
        "LOCAL_WORLD_SIZE": node_size,
        "LOCAL_SIZE": node_size,
        "GROUP_RANK": node,
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": 0,
    }
    os.environ.update({name: str(value) for name, value in settings.items()})


def for_deepspeed(link: Link) -> None:
    import deepspeed.ops.op_builder
    from deepspeed.accelerator import get_accelerator

    from shardsim.quantizer import Quantizer

    # It would compile an all-reduce over shared memory, which goes past the process group.
    collectives: Any = importlib.import_module("deepspeed.comm.torch")
    collectives.build_shm_op = lambda: None
    accelerator = get_accelerator()
    accelerator.is_fp16_supported = lambda: True
    accelerator._communication_backend_name = "gloo"  # Not oneCCL, even if that is installed.

    class QuantizerBuilder:
        def load(self, *_: Any, **__: Any) -> Quantizer:
            return Quantizer(link)

    deepspeed.ops.op_builder.QuantizerBuilder = QuantizerBuilder
