"""Shows which parameters modules are about to need, and the values that they compute with."""

import weakref
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from shardsim import failures
from shardsim.adapter import Followed
from shardsim.adapters import ADAPTERS
from shardsim.memory import WIRE_NAMES, Region, bytes_of, checksum
from shardsim.sharded import is_hollow, is_whole, own_parameters, sharding_of

if TYPE_CHECKING:
    from shardsim.observer import Observer

OWNED = "of a module"
BORROWED = "that a module borrows"


def tensors_in(value: object) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


class Uses:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.is_attached = False
        self.gather_scopes = 0  # Nothing that happens inside one is shown.
        # How often each parameter may have been edited since its state was shown.
        self.edits: Counter[int] = Counter()
        self.uses_after_edits: set[tuple[int, int, int]] = set()
        # The parameters that the code now running needs, and how.
        self.needed: tuple[list[Any], str] = ([], "")
        self.traced: weakref.WeakSet[nn.Module] = weakref.WeakSet()

    def forget_edits(self) -> None:
        """For when the state is shown."""
        self.edits.clear()
        self.uses_after_edits.clear()

    def show_copies(self) -> None:
        """Where a rank keeps a whole copy beside the masters, for when that should be current."""
        for name, parameter in self.observer.parameters.items():
            if self.observer.owners[
                name
            ] is self.observer.current and self.observer.current.has_master(parameter):
                self.show_use(parameter, is_copy=True)

    def note_edit(self, parameters: list[Any], changed: list[Any]) -> None:
        """Every rank counts a chance to edit `parameters`. Only the writer knows the result."""
        self.edits.update(set(map(id, parameters)))
        for each in changed:
            if id(each) in self.observer.names:
                self.observer.tell(
                    "edited", name=self.observer.names[id(each)], edit=self.edits[id(each)]
                )

    def missed(self) -> tuple[Any, str] | None:
        """A parameter that is needed now and is not there, and how it is needed."""
        parameters, role = self.needed
        for parameter in filter(is_hollow, parameters):
            sharding = sharding_of(parameter)
            return parameter, "in a leaf" if sharding and sharding.is_in_leaf else role
        return None

    def show_use(self, parameter: Any, *, is_copy: bool = False) -> None:
        """One that is not there is either not read after all, or about to raise an error."""
        if (name := self.observer.names.get(id(parameter))) is None or not is_whole(parameter):
            return
        # A whole copy changes only in a step, or by the script's own hand.
        if not (self.observer.owners[name].gathers or is_copy or self.observer.link.has_faults):
            return
        if not self.is_attached or self.gather_scopes > 0:
            return
        sharding = sharding_of(parameter)
        secondary_ranks = sharding.secondary_ranks if sharding else 0
        owner, edits = self.observer.owners[name], self.edits[id(parameter)]
        value = parameter.detach().to(
            owner.dtype_of(self.observer.parameters[name]) if sharding else parameter.dtype
        )
        is_cast = value.dtype != parameter.dtype
        use = {
            "do": "use",
            "name": name,
            "dtype": WIRE_NAMES[value.dtype],
            "secondary": secondary_ranks > 0,
            "group_size": secondary_ranks or self.observer.link.ranks,
            "wants_it_back": self.observer.link.has_faults and not is_cast,
        }
        if self.observer.calls.trace is not None and (
            edits or is_cast or owner.quantizes_weights()
        ):
            self.observer.calls.used[name] = parameter.detach().clone()
        if edits:
            # Such a use is kept until the state is known, so one copy of each value must do.
            if (key := (id(parameter), edits, checksum(parameter))) not in self.uses_after_edits:
                self.uses_after_edits.add(key)
                self.observer.link.tell(
                    use | {"do": "use_after_edit", "edits": edits}, bytes_of(value)
                )
        elif use["wants_it_back"]:  # A fault may flip a bit of it.
            Region([parameter]).write(self.observer.link.ask(use, bytes_of(parameter))[1])
        else:
            self.observer.link.tell(use, bytes_of(value))

    def show_borrowing(self, parameter: Any) -> None:
        self.needed = [parameter], BORROWED
        self.show_use(parameter)

    def hook(self, model: Followed) -> None:
        """To tell of each call that needs parameters, and of each use."""
        if model.fetches_by_module:
            if model.module not in self.traced:
                model.module.register_forward_hook(lambda *_: self._request([]))
            self._trace(model.module)
        if not self.observer.observes:
            return
        self.is_attached = True
        for module in (
            model.module.modules() if model.gathers or self.observer.link.has_faults else ()
        ):
            if own_parameters(module) and self.observer.is_new(module):
                # After the framework has fetched them, and before it wraps the output.
                module.register_forward_pre_hook(self._before_forward)
                module.register_forward_hook(self._after_forward, prepend=True)

    def _trace(self, module: nn.Module) -> None:
        is_leaf = any(adapter.is_leaf(module) for adapter in ADAPTERS)
        needed = list(module.parameters()) if is_leaf else own_parameters(module)
        if needed and module not in self.traced:
            module.register_forward_pre_hook(lambda *_: self._request(needed), prepend=True)
        self.traced.add(module)
        for child in [] if is_leaf else module.children():
            self._trace(child)

    def _request(self, parameters: list[nn.Parameter]) -> None:
        names = [
            self.observer.names[id(each)] for each in parameters if id(each) in self.observer.names
        ]
        if self.gather_scopes == 0 and len(names) == len(parameters):
            self.observer.tell("request", names=names, place=failures.current_call())

    def _before_forward(self, module: nn.Module, _: object) -> None:
        self.needed = own_parameters(module), OWNED
        for parameter in own_parameters(module):
            self.show_use(parameter)

    def _after_forward(self, module: nn.Module, _: object, output: object) -> None:
        def before_backward(_: object) -> None:
            self.needed = own_parameters(module), OWNED
            # One that is in flight is being fetched for a later use.
            for parameter in own_parameters(module):
                sharding = sharding_of(parameter)
                if sharding is None or sharding.is_gathered or parameter.numel() == 0:
                    self.show_use(parameter)

        self.needed = [], ""
        for tensor in tensors_in(output):
            if tensor.grad_fn is not None:
                tensor.grad_fn.register_prehook(before_backward)
                return
