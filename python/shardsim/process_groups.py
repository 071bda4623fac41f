"""Whatever back end a job asks for, it gets the simulator's, or under `validate` a real one."""

import dataclasses
import inspect
import itertools
import os
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch.distributed as dist

from shardsim import backend, failures
from shardsim.patching import Function, around
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer

# It sees the arguments with which a group is about to be made, and names the back end.
Chooser = Callable[[Message], str]

c10d: Any = dist.distributed_c10d


def redirect_groups(observer: "Observer", note: Callable[[str], None]) -> None:
    link = observer.link
    stores: Iterator[dist.Store]
    if link.backend:
        if link.is_on_one_machine:
            os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
        files = (f"{link.store_folder}/store-{it}" for it in itertools.count())
        stores = (dist.FileStore(it, link.ranks) for it in files)
    else:
        # Ranks meet in the simulator, so each has a store of its own.
        stores = (dist.HashStore() for _ in itertools.count())
    c10d.rendezvous = lambda *_, **__: iter([(next(stores), link.rank, link.ranks)])
    if link.is_on_gpu:
        return
    choose = _gloo(note) if link.backend else _simulator(observer, note)

    def make_group(call: Function, *arguments: Any, **options: Any) -> Any:
        bound = inspect.signature(call).bind(*arguments, **options).arguments
        chosen = choose(bound)
        for key in ("device_id", "pg_options", "backend_options"):
            bound.pop(key, None)
        return call(**bound | {"backend": chosen})

    around(c10d, "_new_process_group_helper")(make_group)
    for owner in (dist, c10d):
        around(owner, "init_process_group")(make_group)


def _gloo(note: Callable[[str], None]) -> Chooser:
    def choose(_: Message) -> str:
        note("every process group was Gloo's")
        return "gloo"

    return choose


def _simulator(observer: "Observer", note: Callable[[str], None]) -> Chooser:
    imitation = backend.register(
        observer.link, observer.label, observer.on_collective, observer.streams
    )
    default = dataclasses.replace(imitation)

    def choose(arguments: Message) -> str:
        asked = arguments.get("backend") or "default"
        imitation.is_gloo, imitation.is_eager = default.is_gloo, default.is_eager
        if asked != backend.NAME:
            # DeepSpeed and accelerate ask for Gloo only because they find no GPU here.
            is_meant = not failures.is_called_by(None, ("deepspeed/", "accelerate/"))
            imitation.is_gloo = asked == "gloo" and is_meant
            note(f"the simulator took the place of {'Gloo' if imitation.is_gloo else 'NCCL'}")
        imitation.is_eager |= arguments.get("device_id") is not None
        if not dist.is_initialized():
            default.is_gloo, default.is_eager = imitation.is_gloo, imitation.is_eager
        return backend.NAME

    return choose
