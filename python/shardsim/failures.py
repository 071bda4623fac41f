"""Errors and stacks, in words that are the same on every rank that shares them."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterable
from types import FrameType

PACKAGE = os.path.dirname(__file__) + os.sep


class UnsupportedError(Exception):
    """The run has come to something that cannot be done here. That is no finding."""


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


def short_path(file: str) -> str:
    """From the folder that it is imported from, so that it is the same on any machine."""
    roots = [root + os.sep for root in sys.path if root and file.startswith(root + os.sep)]
    return file.removeprefix(max(roots, key=len, default=""))


def is_plumbing(frame: FrameType) -> bool:
    """A frame that only passes a call on."""
    file, function = frame.f_code.co_filename, frame.f_code.co_name
    if file.startswith((PACKAGE, "<frozen ")):
        return True
    passes_on = ("_call_impl", "_wrapped_call_impl", "inner", "decorate_context", "wrapped_fn")
    return function in (*passes_on, "wrapper", "log_wrapper") and short_path(file).startswith(
        ("torch/", "deepspeed/", "transformers/", "typing_extensions")
    )


def format_frames(frames: Iterable[tuple[FrameType, int]]) -> str:
    """One line each, the innermost last."""
    return "\n".join(
        f"{short_path(frame.f_code.co_filename)}:{line} in {frame.f_code.co_name}"
        for frame, line in frames
        if not is_plumbing(frame)
    )


def current_stack() -> str:
    return format_frames(reversed(list(traceback.walk_stack(sys._getframe()))))


def describe(error: BaseException, depth: int | None = None) -> str:
    """The error, with the innermost function that is not PyTorch's, and then its last frames."""
    frames = [each for each in traceback.walk_tb(error.__traceback__) if not is_plumbing(each[0])]
    callers = [
        frame.f_code.co_name
        for frame, _ in frames
        if not short_path(frame.f_code.co_filename).startswith("torch/")
    ]
    place = f" in {callers[-1]}" if callers else ""
    lines = [line for line in str(error).splitlines() if line.strip()]
    heading = "\n".join([f"{type(error).__name__}{place}: {''.join(lines[:1])}", *lines[1:12]])
    stack = format_frames(frames[-depth:] if depth else frames)
    return "\n".join([heading.rstrip(": "), *(f"  {line}" for line in stack.splitlines())])
