"""The questions that the rest of the package asks of a framework. adapters/ has the answers."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from shardsim.failures import Frames
from shardsim.group import Start
from shardsim.protocol import Message

if TYPE_CHECKING:
    from shardsim.observer import Observer


@dataclass
class Sharding:
    """What a framework keeps of a parameter that it gathers and releases."""

    shape: list[int]  # The true one.
    dtype: torch.dtype  # That it has once it is gathered.
    local: Callable[[], Tensor]  # Reads the rank's shard.
    is_gathered: bool
    is_in_flight: bool
    is_in_leaf: bool
    secondary_ranks: int  # Those that it is gathered from, or 0 if that is all.


# What the checks call an optimizer's state. Any other goes by its own key.
MOMENTS = {
    "exp_avg": "first_moment",
    "momentum_buffer": "first_moment",
    "exp_avg_sq": "second_moment",
}


@dataclass
class Shard:
    """A rank's range of a flattened parameter, without padding."""

    name: str
    parameter: Any
    offset: int
    weight: Tensor  # The master, if there is one.
    replica: int | None = None  # Its place among the ranks that hold this range, if several do.
    gradient: Tensor | None = None  # Of the step just taken.
    reduced_gradient: Tensor | None = None  # The same, before the script could change it.
    updates: int = 0
    state: dict[str, Tensor] = field(default_factory=dict)  # The optimizer's, of this range.
    other_state: dict[str, Any] = field(default_factory=dict)  # What is not by element.

    def take_state(self, state: dict[str, Any], master: Tensor, start: int = 0) -> None:
        """From that of a master, whose elements from `start` on are this range."""
        for key, value in state.items():
            if isinstance(value, Tensor) and value.shape == master.shape and key != "step":
                self.state[key] = local(value).reshape(-1)[start : start + len(self.weight)]
            else:
                self.other_state[key] = value
        self.updates = int(state.get("step", 0))

    def copy_of_other_state(self) -> dict[str, Any]:
        return {
            key: it.detach().clone() if isinstance(it, Tensor) else copy.deepcopy(it)
            for key, it in self.other_state.items()
        }

    def parts(self) -> dict[str, Tensor]:
        return {"weight": self.weight} | {MOMENTS.get(k, k): it for k, it in self.state.items()}


@dataclass
class Member:
    """A parameter's place in the optimizer that is about to step."""

    optimizer: Any
    group: dict[str, Any]
    due_rate: float | None = None  # By the schedule, if the framework keeps one.
    is_flat: bool = False  # The optimizer gets it as a vector, and acts on that.


@dataclass
class Unit:
    """Parameters that travel together."""

    owner: object  # By which its fetches are counted.
    shard_numel: int
    gathered_as: torch.dtype
    reduced_as: torch.dtype | None  # None if it is frozen.
    is_gathered_after_update: bool = False


@dataclass
class Demand:
    """The settings from which a step's traffic follows."""

    units: list[Unit]
    hpz: int = 1
    quantizes_gradients: bool = False
    bucket_numel: int = 1
    messages_per_bucket: int = 1
    checks_per_bucket: int = 0
    cuts: int = 0
    gradient_types: int = 1
    flat_groups: int = 1


@dataclass
class Piece:
    """Member i of a group sends the i-th run of `numel` elements of a padded parameter."""

    key: Any  # As Followed.key_of gives it, or else a secondary shard.
    numel: int
    held_as: torch.dtype
    sent_as: torch.dtype


@dataclass
class Shards:
    pieces: list[Piece]  # End to end.
    encode: Callable[[Tensor], Tensor] = lambda rows: rows  # With a row for each member.


class FlatBuffer:
    """The rank's range of the output, of which the parameters are views."""


@dataclass
class NormTerm:
    """The sum of squares of the rank's gradient shards: in one element, or in one for each."""

    parameters: list[Any] | None  # None if it is an earlier term again, or else no gradient's.


class OverflowFlag:
    """Whether one of the rank's gradient shards is not finite."""


@dataclass
class Unknown:
    what: str


# What a message is, where that follows from the sender's shards.
Contents = Shards | FlatBuffer | NormTerm | OverflowFlag | Unknown


def local(tensor: Any) -> Any:
    """This rank's part of a DTensor, or else the tensor."""
    return getattr(tensor, "_local_tensor", tensor).detach()


class Followed:
    """A model whose values are checked. None of its methods gathers or releases a parameter."""

    gathers: ClassVar = False  # Otherwise each rank has whole parameters.
    fetches_by_module: ClassVar = False  # So all ranks must call the same modules.
    is_stepped_by_script: ClassVar = True  # Which then also clips and zeroes its gradients.

    def __init__(self, observer: "Observer", module: Any) -> None:
        self.observer = observer
        self.module = module
        self.prefix = ""  # Of its names, unless it is the script's first.
        # The rate of a step without gradients that only its masters took, while it was built.
        self.initial_step = 0.0
        self.parameters: dict[str, Any] = {}  # As the observer has named them.
        self.gradients: dict[int, Tensor] = {}  # That an adapter keeps until a step has been shown.

    def find_parameters(self) -> dict[str, Any]:
        return dict(self.module.named_parameters())

    def shards(self) -> Iterator[Shard]:
        raise NotImplementedError

    def describe_step(self) -> Message:
        """For read_engine in harness/targets/python/messages.cpp, as is the next."""
        raise NotImplementedError

    def describe_parameter(self, parameter: Any) -> Message:
        return {}

    def describe_layout(self) -> Message:
        """For read_layout in harness/targets/python/layout.cpp."""
        return {"hpz": 1, "is_adjustable": True, "tensors": []}

    def demand(self) -> Demand | None:
        """None if ZeRO's formulas do not cover it."""
        return None

    def reduces_now(self) -> bool:
        """Whether a backward pass that begins now ends in a reduction."""
        return True

    def shard_ranks(self) -> int:
        """So many consecutive ranks hold one replica."""
        return self.observer.link.ranks

    def partitions(self, parameter: Any) -> bool:
        """Whether a rank holds only a part of its master."""
        return self.gathers

    def key_of(self, parameter: Any) -> object:
        """What stays the same from when the framework first shards it."""
        return parameter

    def loss_scale(self) -> float:
        return 1

    def shows_applied(self) -> bool:
        """Whether its gradients are read as the optimizer gets them."""
        return True

    def unscaled_norm(self) -> float | None:
        """By which the step under way clips, if that is shown."""
        return None

    def progress(self) -> Message:
        """The counts of steps and the loss scale, if the framework keeps them."""
        return {}

    def dtype_of(self, parameter: Any) -> torch.dtype:
        """In which it is used."""
        dtype: torch.dtype = parameter.dtype
        return dtype

    def can_step(self) -> bool:
        return True

    def has_master(self, parameter: Any) -> bool:
        """Beside a whole copy on each rank."""
        return False

    def quantizes_weights(self) -> bool:
        return False

    def loss_share(self) -> float:
        """What a script asks for with a backward pass of its own, as a multiple of that."""
        return 1

    def gradient_share(self, parameter: Any) -> float:
        """What its reduced gradient was asked to be, as a multiple of the ranks' mean."""
        return 1

    def adapt_twin(self, live: nn.Module, twin: nn.Module) -> None:
        """Undoes what the framework did to a module, but for what it was asked to compute."""

    def adapt_twin_parameter(self, live: Any, twin: nn.Parameter) -> None:
        """A model's code may ask the framework about it. The answer is that it is whole."""

    def arithmetic(self) -> contextlib.AbstractContextManager[object]:
        """Within it, plain PyTorch rounds where the framework's own operators do."""
        return contextlib.nullcontext()


class Adapter:
    """A rank has one of each kind. None of its methods gathers or releases a parameter."""

    # By library: modules that it imports on first use, which the ranks had better share.
    lazy_modules: ClassVar[dict[str, list[str]]] = {}
    # The modules whose hooks and functions are the framework's, and no part of a model.
    package: ClassVar[tuple[str, ...]] = ()
    # Those whose branches guide a campaign.
    sharding_modules: ClassVar[list[str]] = []
    # The functions that start collectives: what for, and which variable holds the parameters.
    starters: ClassVar[dict[str, tuple[str, str]]] = {}
    # Those that send pieces of a flat gradient, which may be as small as a flag.
    reducers: ClassVar[tuple[str, ...]] = ()

    def __init__(self, observer: "Observer") -> None:
        self.observer = observer

    def install(self) -> None:
        """Hooks the framework, so that the observer hears when a step begins and ends."""

    def before_call(self, module: nn.Module) -> None:
        """The script is about to call this module."""

    @staticmethod
    def sharding_of(value: Any) -> Sharding | None:
        return None

    @staticmethod
    def contents_of(frames: list[FrameType], start: Start) -> Contents | None:
        """Of a collective that these frames are starting, the innermost first."""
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
