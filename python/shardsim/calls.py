"""Has a twin repeat each call of a followed model."""

import threading
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shardsim.adapter import Followed
from shardsim.patching import Function, around
from shardsim.sharded import is_wrapper
from shardsim.twin import Trace, Twin, add_to, buffers_of, leaves

if TYPE_CHECKING:
    from shardsim.observer import Observer

# Autograd numbers its nodes as it makes them. With the number of one's output.
Edge = tuple[int, int]


def edge_of(tensor: Tensor) -> Edge | None:
    node: Any = tensor.grad_fn
    return None if node is None else (node._sequence_nr(), tensor.output_nr)


def next_node() -> int:
    return int(torch._C._autograd._get_sequence_nr())


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


class Call:
    """One that the script has made itself, of a followed model or of a part of it."""

    def __init__(self, name: str) -> None:
        self.name = name or "the model"
        self.twin: Twin | None = None  # None if it could not be replayed.
        self.nodes = range(0)
        self.inputs: set[Edge | None] = set()
        self.outputs: dict[Edge, int] = {}
        self.tensors: list[weakref.ref[Tensor]] = []


class Calls:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.twin: Twin | None = None  # That is running, while the link says that one is.
        self.trace: Trace | None = None  # Of the live call under way.
        # What that call has computed with, where the masters as last shown would not do.
        self.used: dict[str, Tensor] = {}
        self.with_graphs: weakref.WeakSet[Call] = weakref.WeakSet()
        # The loss that the script has handed to a framework, and the gradient that it should get.
        self.asked: tuple[Tensor, dict[Followed, float]] | None = None

    def install(self) -> None:
        @around(nn.Module, "_call_impl")
        def call(run: Function, module: nn.Module, /, *arguments: Any, **options: Any) -> Any:
            if (
                torch.compiler.is_compiling()
                or threading.current_thread() is not threading.main_thread()
            ):
                return run(module, *arguments, **options)
            return self._call(
                lambda: run(module, *arguments, **options), module, (arguments, options)
            )

    def drop_twins(self, model: Followed) -> None:
        """After its step. A script may keep its losses, and with them their graphs."""
        for call in self.with_graphs:
            if call.twin and call.twin.model is model:
                call.twin = None

    def _call(self, run: Callable[[], Any], module: nn.Module, inputs: tuple[Any, Any]) -> Any:
        observer = self.observer
        if observer.link.is_replaying:
            return self._call_in_twin(run, module)
        if self.trace is None and not in_backward():
            for adapter in observer.adapters.values():
                adapter.before_call(module)
        if id(module) not in observer.modules or in_backward():
            return run()
        model, name = observer.modules[id(module)]
        if self.trace is not None:
            output = run()
            add_to(self.trace, name, output)
            return output
        if observer.uses.gather_scopes > 0:
            return run()

        observer.watch_gradients(model)  # The script may have unfrozen some.
        call = Call(name)
        call.inputs = set(map(edge_of, leaves(inputs)))
        self._attempt(call, lambda: setattr(call, "twin", Twin(model, module, inputs)))
        first = next_node()
        trace: Trace = {}
        self.trace, self.used = trace, {}
        try:
            output = run()
        finally:
            self.trace = None
        call.nodes = range(first, next_node())
        for place, tensor in enumerate(leaves(output)):
            if (edge := edge_of(tensor)) and edge[0] in call.nodes:
                call.outputs.setdefault(edge, place)
                call.tensors.append(weakref.ref(tensor))
                node: Any = tensor.grad_fn
                node.metadata["shardsim"] = call
                self.with_graphs.add(call)
        add_to(trace, name, output)
        if twin := call.twin:
            twin.fill(self.used)
            trace |= buffers_of(module, name)
            self._attempt(call, lambda: observer.compared("outputs", *twin.compare_forward(trace)))
        self.twin, self.used = None, {}
        return output

    def _call_in_twin(self, run: Callable[[], Any], module: nn.Module) -> Any:
        twin = self.twin
        if id(module) in self.observer.modules or is_wrapper(module):
            raise NotImplementedError("it calls the live model")
        if twin is None or id(module) not in twin.names:
            return run()
        try:
            output = run()
        except Exception:
            twin.running = twin.running or twin.names[id(module)]
            raise
        if not in_backward():
            add_to(twin.trace, twin.names[id(module)], output)
        return output

    def _attempt(self, call: Call, work: Callable[[], object]) -> None:
        """The live call decides whether the script has an error."""
        try:
            work()
        except Exception as error:
            name = (call.twin.running if call.twin else "") or call.name
            reason = f"{name} cannot be replayed: {''.join(str(error).splitlines()[:1])}"
            self.observer.tell("unchecked", name="outputs", reason=reason)
            call.twin = None
