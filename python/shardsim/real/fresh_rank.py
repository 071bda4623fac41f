"""A rank in an interpreter of its own.

CUDA does not survive a fork, and importing DeepSpeed may start it. Under a launcher, only process 0
has a fork server.
"""

import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from shardsim import releases
from shardsim.channel import Channel, answering_for_rank
from shardsim.launch import isolation, uploads
from shardsim.libraries import Libraries
from shardsim.protocol import Message


def start(order: Message, descriptor: int, scratch: str, environment: dict[str, str]) -> NoReturn:
    """In place of this process. `order` is the protocol's "start_rank"."""
    variables = environment | order.pop("variables")  # Any user may read the arguments.
    # To build its operators, DeepSpeed looks for the ninja that was installed with it.
    variables["PATH"] = f"{variables.get('PATH', os.defpath)}:{Path(order['python']).parent}"
    if order["place"]["backend"] == "nccl":
        variables["CUDA_VISIBLE_DEVICES"] = gpus_of_node(order, variables)
        # A build that is killed leaves a lock, for which every later one waits.
        scratch_of_all = Path(order["place"]["store_folder"]).parent
        variables.setdefault("TORCH_EXTENSIONS_DIR", str(scratch_of_all / "extensions"))
    os.set_inheritable(descriptor, True)
    arguments = ["-m", __name__, str(descriptor), scratch, json.dumps(order)]
    os.execve(order["python"], [order["python"], *arguments], variables)


def gpus_of_node(order: Message, variables: dict[str, str]) -> str:
    """A machine may hold several of the job's nodes, each of which numbers its GPUs from 0."""
    rank, ranks, size = (order["place"][key] for key in ("rank", "ranks", "ranks_per_node"))
    first = (rank - rank % size) % (order["ranks_per_machine"] or ranks)
    visible = variables.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(ranks))))
    return ",".join(visible.split(",")[first : first + size])


def load(order: Message, scratch: Path) -> Libraries:
    """What the fork server has loaded, so that the rank starts as a forked one does."""
    isolation.join(order["place"]["settings"].get("isolation"))
    scratch /= f"rank-{os.getpid()}"
    scratch.mkdir()
    if order["deepspeed"]:
        releases.put_on_path(Path(order["deepspeed"]), scratch)
    libraries = Libraries(str(scratch), has_gpus=order["place"]["backend"] == "nccl")
    if order["is_offline"] is not None:
        uploads.withhold(is_offline=order["is_offline"])
    libraries.load(order["modules"], optional=True)
    return libraries


def main() -> None:
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    descriptor, scratch, text = sys.argv[1:]
    order = json.loads(text)
    with answering_for_rank(int(descriptor), "a rank could not start"):
        libraries = load(order, Path(scratch))
    libraries.be_rank(Channel(int(descriptor)), order["place"], (os.dup(1), os.dup(2)))


if __name__ == "__main__":
    main()
