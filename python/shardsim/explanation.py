"""Ties an error on a rank to the parameter that it is about."""

import re
import traceback

from shardsim import failures
from shardsim.channel import Message
from shardsim.watch import Watch, is_gathered, is_sharded

# How PyTorch's errors speak of a tensor of shape [0].
OF_AN_EMPTY_TENSOR = re.compile(
    r"\(0\)|\[0\]|size 0|0 elements|must be 2-D|must be a matrix|\dx0\b|1-D tensor|Dimension out of"
)
SEARCHED_FRAMES = 4


def explain(error: BaseException, watch: Watch, depth: int | None) -> Message:
    """The message with which the rank ends."""
    message = failures.describe(error, depth)
    in_hand = [
        (variable, value)
        for frame, _ in list(traceback.walk_tb(error.__traceback__))[::-1][:SEARCHED_FRAMES]
        for variable, value in frame.f_locals.items()
        if is_sharded(value)
    ]
    names = [watch.names.get(id(value), "") for variable, value in in_hand if variable == "param"]
    if OF_AN_EMPTY_TENSOR.search(str(error)):
        missed = watch.missed or next(
            ((watch.names.get(id(it), ""), "") for _, it in in_hand if not is_gathered(it)), None
        )
        if missed is not None:
            names, role = [missed[0]], missed[1]
            in_backward = any(
                frame.f_code.co_name == "_engine_run_backward"
                for frame, _ in traceback.walk_tb(error.__traceback__)
            )
            subject = f"a parameter {role}".strip()
            when = " in the backward pass" if in_backward else ""
            message = f"{subject} was read{when} while released\n{message}"
    return {"do": "error", "message": message, "parameter": next(iter(names), "")}
