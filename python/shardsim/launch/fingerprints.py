"""Checksums of a rank's state, by parameter and part, with which two runs are compared."""

import zlib
from typing import Any

from torch import Tensor

from shardsim import suspects
from shardsim.channel import Message
from shardsim.memory import bytes_of
from shardsim.sharded import shards_of
from shardsim.watch import Watch


def checksum(tensor: Any) -> int:
    own = tensor.to_local() if hasattr(tensor, "to_local") else getattr(tensor, "ds_tensor", tensor)
    return zlib.crc32(bytes_of(own))


def of_whole(parameter: Tensor) -> int:
    return zlib.crc32(bytes_of(parameter))


def of_engine(watch: Watch) -> Message:
    return {
        shard.name: {key.replace("_", " "): checksum(part) for key, part in shard.parts.items()}
        for shard in shards_of(watch.link, watch.parameters, watch.engine)
    }


def of_parameters(parameters: list[Tensor], state: Any) -> Message:
    named = suspects.name_everything()
    return {
        named.get(id(each), (f"parameter {index}",))[0]: {"weight": checksum(each)}
        | {key: checksum(it) for key, it in state.get(each, {}).items() if isinstance(it, Tensor)}
        for index, each in enumerate(parameters)
    }
