"""One rank of a user's script, from its start to its end."""

import atexit
import contextlib
import gc
import io
import logging
import os
import runpy
import sys
import threading
import traceback
from typing import Any

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shardsim import accommodations, backend, failures
from shardsim.channel import Message
from shardsim.explanation import explain
from shardsim.launch.follower import Follower
from shardsim.launch.saves import watch_saves
from shardsim.link import Link
from shardsim.patching import Function, around
from shardsim.watch import Watch


def direct_output(link: Link, order: Message, terminal: tuple[int, int]) -> None:
    if link.rank == 0:
        os.dup2(terminal[order["keeps_stdout_clear"]], 1)
        os.dup2(terminal[1], 2)
    else:
        with open(order["log"], "a") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
    for descriptor in terminal:
        os.close(descriptor)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(line_buffering=True)


def tell_phases(watch: Watch) -> None:
    """For a fault to aim at."""

    def before_forward(*_: object) -> None:
        if torch._C._current_graph_task_id() == -1:  # Not as a recomputation.
            watch.phase("forward")

    @around(torch.autograd, "backward")
    def backward(run: Function, *arguments: Any, **options: Any) -> None:
        watch.phase("backward")
        run(*arguments, **options)

    register_module_forward_pre_hook(before_forward)
    register_optimizer_step_pre_hook(lambda *_: watch.phase("optimizer"))


def run_script(order: Message) -> str:
    """Returns where it ended, if that was in good order."""
    sys.argv = [order["script"], *order["arguments"]]
    sys.path.insert(0, os.path.dirname(os.path.realpath(order["script"])))
    try:
        runpy.run_path(order["script"], run_name="__main__")
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
        return failures.format_frames(failures.frames_of(request))
    return "\n  the end of the script"


def flush_files() -> None:
    """As the interpreter would at its exit."""
    logging.shutdown()
    for each in gc.get_objects():
        if issubclass(type(each), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with contextlib.suppress(Exception):
                each.flush()


def last_words(error: BaseException, watch: Watch) -> Message:
    if isinstance(error, failures.UnsupportedError):
        return {"do": "unsupported", "message": str(error)}
    if accommodations.NEEDS_A_GPU.search(str(error)):
        stack = failures.format_frames(failures.frames_of(error))
        return {"do": "unsupported", "message": f"the script needs a real GPU: {error}{stack}"}
    if isinstance(error, ModuleNotFoundError):
        remedy = "SHARDSIM_PYTHON names another interpreter"
        if error.name in ("accelerate", "deepspeed", "peft", "transformers"):
            remedy = f"--target deepspeed==VERSION would install it, and {remedy}"
        message = f"the script imports '{error.name}', which {sys.executable} lacks; {remedy}"
        return {"do": "unsupported", "message": message}
    return explain(error, watch)


def serve(link: Link, terminal: tuple[int, int]) -> None:
    order, _ = link.channel.receive()
    direct_output(link, order, terminal)
    watch = Watch(link)
    noted: set[str] = set()

    def note(text: str) -> None:
        if text not in noted:
            noted.add(text)
            link.tell({"do": "accommodation", "text": text})

    atexit._clear()  # Those are the host's.
    try:
        backend.register(link, watch.label)
        accommodations.for_script(link, order["seed"], order["speaks_of_gpus"], note)
        follower = Follower(watch, order)
        watch_saves(link, follower.on_save)
        if link.has_faults:
            tell_phases(watch)
        place = run_script(order)
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    except BaseException as error:
        if link.is_inherited():
            raise
        with contextlib.suppress(OSError), open(order["log"], "a") as log:
            traceback.print_exc(file=log)
        flush_files()
        link.leave(last_words(error, watch))
    flush_files()
    failures.flush_output()
    link.tell({"do": "done", "event": "exit", "place": place, "progress": {}})
