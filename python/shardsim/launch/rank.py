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
from typing import Any, TextIO

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shardsim import accommodations, failures
from shardsim.blame import last_words
from shardsim.channel import Message
from shardsim.launch import isolation, uploads
from shardsim.launch.follower import Follower
from shardsim.launch.saves import watch_saves
from shardsim.link import Link
from shardsim.patching import Function, around, passed_on
from shardsim.watch import Watch


class Output(io.FileIO):
    """A reader that leaves early, as `head` does, is no error of the script's."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def direct_output(link: Link, order: Message, terminal: tuple[int, int], log: TextIO) -> None:
    own = (terminal[order["keeps_stdout_clear"]], terminal[1])
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(own[descriptor - 1] if link.rank == 0 else log.fileno(), descriptor)
        old = getattr(sys, name)
        old.reconfigure(line_buffering=True)  # Loggers have kept it.
        raw = io.BufferedWriter(Output(descriptor, "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(raw, old.encoding, old.errors, line_buffering=True))
    for descriptor in terminal:
        os.close(descriptor)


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
        passed_on(runpy.run_path, order["script"], run_name="__main__")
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


def serve(link: Link, terminal: tuple[int, int]) -> None:
    order, _ = link.channel.receive()
    log = open(order["log"], "a")  # noqa: SIM115 (the real file, for as long as the rank lives)
    direct_output(link, order, terminal, log)
    watch = Watch(link)
    noted: set[str] = set()

    def note(text: str) -> None:
        if text not in noted:
            noted.add(text)
            link.tell({"do": "accommodation", "text": text})

    atexit._clear()  # Those are the host's.
    try:
        isolation.enter(order["isolation"], note)
        uploads.listeners.append(note)
        accommodations.for_script(watch, order["seed"], order["speaks_of_gpus"], note)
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
        with contextlib.suppress(OSError):
            traceback.print_exc(file=log)
        flush_files()
        link.leave(last_words(error, watch))
    flush_files()
    failures.flush_output()
    link.tell({"do": "done", "event": "exit", "place": place, "progress": {}})
