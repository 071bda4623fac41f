"""The questions that the rest of the package asks of a framework. adapters/ has the answers."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor, nn

from shardsim.failures import Frames
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer


@dataclass
class Sharding:
    """What a framework keeps of a parameter that it gathers and releases."""

    shape: list[int]  # The true one.
    local: Tensor  # The rank's shard.
    is_gathered: bool
    is_in_flight: bool
    is_in_leaf: bool
    secondary_ranks: int  # Those that it is gathered from, or 0 if that is all.


@dataclass
class Shard:
    """A rank's range of a flattened parameter, without padding."""

    name: str
    parameter: Any
    offset: int
    updates: int
    parts: dict[str, Tensor]  # The weight, which is the master if there is one, and any moments.


class Adapter:
    """A rank has one of each kind. None of its methods gathers or releases a parameter."""

    # By library: modules that it imports on first use, which the ranks had better share.
    lazy_modules: ClassVar[dict[str, list[str]]] = {}
    # The functions that start collectives: what for, and which variable holds the parameters.
    starters: ClassVar[dict[str, tuple[str, str]]] = {}

    def __init__(self, observer: "Observer") -> None:
        self.observer = observer

    def install(self) -> None:
        """Hooks the framework, so that the observer hears when a step begins and ends."""

    @staticmethod
    def sharding_of(value: Any) -> Sharding | None:
        return None

    @staticmethod
    def name_of(value: object) -> str:
        """Of the parameter, for whatever stands for one in a starter's variable."""
        return ""

    @staticmethod
    def is_wrapper(module: nn.Module) -> bool:
        """Whether it is the framework's own, around the user's model."""
        return False

    @staticmethod
    def is_leaf(module: nn.Module) -> bool:
        """Whether it is gathered as a whole, so that its children may differ by rank."""
        return False

    @staticmethod
    def is_refusal(error: BaseException) -> bool:
        """Whether the framework does not take its configuration."""
        return False

    @staticmethod
    def at_work_in(frames: Frames) -> tuple[Any, Any]:
        """The parameter and the module that the framework was dealing with, or None for either."""
        return None, None

    # The rest is asked only of an adapter that has had the observer follow a model.

    def describe(self, parameters: dict[str, Any]) -> Message:
        """For read_engine in harness/targets/python/messages.cpp."""
        raise NotImplementedError

    def shards(self, parameters: dict[str, Any]) -> Iterator[Shard]:
        raise NotImplementedError

    def take_gradients(self) -> dict[int, Tensor]:
        """Of the step just taken: the reduced shards, by the identity of their parameters."""
        raise NotImplementedError

    def progress(self) -> Message:
        """The counts of steps, and the loss scale."""
        raise NotImplementedError
