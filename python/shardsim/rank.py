"""One rank, from its start to its end. It runs a user's script, or that of a scenario."""

import atexit
import contextlib
import gc
import importlib
import io
import logging
import os
import runpy
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TextIO

import torch
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.optim.optimizer import register_optimizer_step_pre_hook

from shardsim import accommodations, failures
from shardsim.adapters import deepspeed_plan, deepspeed_resizing, deepspeed_sizes
from shardsim.backward import watch_backward
from shardsim.blame import final_message
from shardsim.launch import command, gpu_kernels, isolation, uploads
from shardsim.launch.data import Data, EndOfData
from shardsim.link import Link
from shardsim.miniature import protection
from shardsim.observer import Observer
from shardsim.patching import Function, around, passed_on
from shardsim.protocol import Message
from shardsim.saves import watch_saves


class Output(io.FileIO):
    """A reader that leaves early, as `head` does, is no error of the script's."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def direct_output(link: Link, settings: Message, terminal: tuple[int, int], log: TextIO) -> None:
    own = (terminal[settings["keeps_stdout_clear"]], terminal[1])
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(
            own[descriptor - 1]
            if link.rank == 0 and not settings.get("is_quiet")
            else log.fileno(),
            descriptor,
        )
        old = getattr(sys, name)
        old.reconfigure(line_buffering=True)  # Loggers have kept it.
        raw = io.BufferedWriter(Output(descriptor, "w", closefd=False))
        setattr(sys, name, io.TextIOWrapper(raw, old.encoding, old.errors, line_buffering=True))
    for descriptor in terminal:
        os.close(descriptor)


def tell_phases(observer: Observer) -> None:
    """For a fault to aim at."""

    def before_forward(*_: object) -> None:
        if torch._C._current_graph_task_id() == -1:  # Not as a recomputation.
            observer.tell("phase", name="forward")
            observer.disk.is_saving = False

    @around(torch.autograd, "backward")
    def backward(run: Function, *arguments: Any, **options: Any) -> None:
        observer.tell("phase", name="backward")
        run(*arguments, **options)

    register_module_forward_pre_hook(before_forward)
    register_optimizer_step_pre_hook(lambda *_: observer.tell("phase", name="optimizer"))


def adapt_job(observer: Observer, note: Callable[[str], None]) -> None:
    """So that one meant for days on GPUs takes a minute here."""
    gpu_kernels.install(note, is_on_gpu=observer.link.is_on_gpu)
    command.refuse_launchers()
    if not observer.settings["is_full_size"]:
        observer.miniatures.install()
        protection.install(observer.miniatures)
        deepspeed_sizes.install(observer.miniatures)
    if observer.settings["plans"]:
        deepspeed_plan.install(observer)
    else:
        observer.length.install()
        deepspeed_resizing.install(observer)
    Data(observer).install()


def run_script(settings: Message) -> str:
    """Returns where it ended, if that was in good order."""
    script, flag = settings["script"], settings["local_rank_flag"]
    first = [f"{flag}={os.environ['LOCAL_RANK']}"] if flag else []
    sys.argv = [script, *first, *settings["arguments"]]
    folder = os.getcwd() if settings["is_module"] else os.path.dirname(os.path.realpath(script))
    sys.path.insert(0, folder)
    try:
        if settings["is_module"]:
            passed_on(runpy.run_module, script, run_name="__main__", alter_sys=True)
        else:
            passed_on(runpy.run_path, script, run_name="__main__")
    except (EndOfData, RuntimeError) as end:  # A generator turns the one into the other.
        if not isinstance(end.__cause__ or end, EndOfData):
            raise
        return failures.format_frames(failures.frames_of(end))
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


def serve(link: Link, settings: Message, terminal: tuple[int, int]) -> None:
    first, _ = link.channel.receive()  # Nothing runs before its first turn.
    observer = Observer(link, settings)
    noted: set[str] = set()

    def note(text: str) -> None:
        if text not in noted:
            noted.add(text)
            observer.tell("accommodation", text=text)

    log = None
    if observer.is_script:
        # The real file, for as long as the rank lives.
        log = open(f"{settings['log_prefix']}{link.rank}.log", "a")  # noqa: SIM115
        direct_output(link, settings, terminal, log)
    atexit._clear()  # Those are the fork server's.
    try:
        if observer.is_script:
            isolation.enter(settings["isolation"], note)
            if settings["working_folder"]:
                os.chdir(settings["working_folder"])
            uploads.listeners.append(note)
            accommodations.for_script(observer, settings["seed"], settings["speaks_of_gpus"], note)
        accommodations.for_any_rank(observer, note)
        for adapter in observer.adapters.values():
            adapter.install()
        watch_saves(observer)
        if observer.is_script:
            adapt_job(observer, note)
        if observer.is_script and observer.observes:
            observer.calls.install()
            observer.exports.install()
            observer.mistakes.install()
            watch_backward(observer)
        if link.has_faults:
            tell_phases(observer)
            observer.disk.install()
        if not observer.is_script:
            importlib.import_module(settings["module"]).Script(observer).serve(first)
        place = run_script(settings)
        threading._shutdown()  # type: ignore[attr-defined]
        atexit._run_exitfuncs()
    except BaseException as error:
        if link.is_inherited():
            raise
        if log is not None:
            with contextlib.suppress(OSError):
                traceback.print_exc(file=log)
            flush_files()
        link.leave(final_message(error, observer))
    flush_files()
    failures.flush_output()
    observer.streams.tell()
    observer.tell("done", event="exit", place=place, progress={})
