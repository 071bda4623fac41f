"""As a script gathers parameters under DeepSpeed's stage 3. Any others are whole already."""

import contextlib
from collections.abc import Iterator
from typing import Any

from shardsim.sharded import sharding_of


@contextlib.contextmanager
def gathered(*parameters: Any, writer: int | None = None) -> Iterator[None]:
    if not any(map(sharding_of, parameters)):
        yield
        return
    import deepspeed

    with deepspeed.zero.GatheredParameters(list(parameters), modifier_rank=writer):
        yield
