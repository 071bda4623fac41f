"""Makes DeepSpeed take the paths that it takes on a GPU, and says what it keeps on the host."""

import functools
from typing import TYPE_CHECKING, Any

from torch import Tensor

from shardsim import failures
from shardsim.async_io import is_pinned, pin
from shardsim.patching import Function, around, passed_on
from shardsim.streams.check import API

if TYPE_CHECKING:
    from shardsim.streams.check import Streams

OF_THE_CPU = (
    "is_synchronized_device",
    "resolves_data_dependency",
    "handles_memory_backpressure",
    "use_host_timers",
)
FROM_LISTS = ("BFloat16", "Byte", "Double", "Float", "Half", "Int", "Long")


def give_streams(accelerator: Any, streams: "Streams") -> None:
    def pin_on_host(tensor: Tensor, *_: object, **__: object) -> Tensor:
        streams.keep_on_host([tensor])
        return pin(tensor)

    # Older releases go past their accelerator, and PyTorch pins nothing without a GPU.
    @around(Tensor, "pin_memory")
    def pin_a_copy(run: Function, tensor: Tensor, *arguments: Any, **options: Any) -> Any:
        if not failures.is_called_by(None, "deepspeed/"):
            return run(tensor, *arguments, **options)
        return pin_on_host(tensor.clone())

    def from_list(create: Any, *values: object) -> Any:
        streams.gpu.current_stream().synchronize()
        return passed_on(create, *values)

    own: dict[str, Any] = {name: staticmethod(getattr(streams.gpu, name)) for name in API}
    own |= {name: staticmethod(lambda: False) for name in OF_THE_CPU}
    for name in (f"{it}Tensor" for it in FROM_LISTS):
        own[name] = staticmethod(functools.partial(from_list, getattr(accelerator, name)))
    own |= {"pin_memory": staticmethod(pin_on_host), "is_pinned": staticmethod(is_pinned)}
    for name, value in own.items():
        setattr(type(accelerator), name, value)
