"""A script's model as its own reference: a copy with whole parameters, and without the framework.

The twin is made just before a call of the live model, and runs just after it, on the same inputs
and generator states. It lives for as long as that call's graph does.
"""

import contextlib
import io
import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shardsim.adapter import Followed
from shardsim.differences import NUDGES, Difference, narrowest, nudged
from shardsim.generators import Generators
from shardsim.memory import checksum
from shardsim.sharded import is_whole, sharding_of
from shardsim.structure import Copier, is_a_frameworks

if TYPE_CHECKING:
    from shardsim.observer import Observer

# By a module's name, the number of its call and the place among its outputs, in the order in which
# the calls ended.
Trace = dict[tuple[str, int, int], Tensor]


def leaves(value: object, depth: int = 6) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif depth > 0 and not callable(value):
        if isinstance(value, Mapping):
            value = list(value.values())
        elif hasattr(value, "__dict__") and not isinstance(value, list | tuple):
            value, depth = list(vars(value).values()), min(depth, 2)
        for item in value if isinstance(value, list | tuple) else ():
            yield from leaves(item, depth - 1)


def add_to(trace: Trace, name: str, output: object) -> None:
    """Copies, since a later module may write in place."""
    call = 0
    while (name, call, 0) in trace:
        call += 1
    for place, tensor in enumerate(leaves(output)):
        is_plain = tensor.layout is torch.strided and not tensor.is_complex() and is_whole(tensor)
        trace[name, call, place] = tensor.detach().clone() if is_plain else torch.zeros(0)


def _outside_any_checkpoint() -> contextlib.AbstractContextManager[object]:
    """One would take the twin's tensors for its own. Any hook costs a parameter its attributes."""
    graph = torch.autograd.graph
    try:
        with graph.disable_saved_tensors_hooks(""):
            return contextlib.nullcontext()
    except RuntimeError:
        return graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved)


@contextlib.contextmanager
def replaying(observer: "Observer") -> Iterator[None]:
    """What runs within it prints nothing, sends nothing, and leaves the generators as they are."""
    generators, silence = Generators(observer.link), io.StringIO()
    observer.link.is_replaying = True
    try:
        with (
            contextlib.redirect_stdout(silence),
            contextlib.redirect_stderr(silence),
            warnings.catch_warnings(),
            _outside_any_checkpoint(),
        ):
            yield
    finally:
        observer.link.is_replaying = False
        generators.restore()


class Twin:
    def __init__(self, model: Followed, module: nn.Module, inputs: tuple[Any, Any]) -> None:
        self.observer = model.observer
        self.model = model
        self.parameters: dict[str, nn.Parameter] = {}
        self.awaited: list[str] = []  # Those whose values the rank does not have.
        self.copier = Copier(self._stand_in)
        self.module, self.inputs = self.copier((module, inputs))
        self.copier.copies.clear()  # The originals may hold earlier graphs, with their twins.
        self.names: dict[int, str] = {}
        for live, twin in self.copier.modules:
            if id(live) in self.observer.modules:
                owner, self.names[id(twin)] = self.observer.modules[id(live)]
                owner.adapt_twin(live, twin)
        self.generators = Generators(self.observer.link)
        kind = self.observer.link.device_type
        self.autocast = torch.is_autocast_enabled(kind), torch.get_autocast_dtype(kind)
        self.has_grad = torch.is_grad_enabled()
        tensors = [it for it in leaves(inputs) if it.layout is torch.strided and is_whole(it)]
        self.batch = checksum(torch.tensor(list(map(checksum, tensors)))) if tensors else None
        self.samples = _samples_of(tensors[0], inputs[1].get("attention_mask")) if tensors else []
        dtypes = [it.dtype for it in self.parameters.values()] + list(
            self.autocast[1:] * self.autocast[0]
        )
        # Quantization to 8 bits may differ between the passes, by as much as bf16's rounding.
        self.dtype = torch.bfloat16 if model.quantizes_weights() else narrowest(dtypes)
        self.outputs: list[Tensor] = []
        self.trace: Trace = {}
        self.running = ""  # The innermost module that has raised an error.

    def fill(self, used: dict[str, Tensor]) -> None:
        """With the checked masters, unless the live call has used other values for good reason."""
        values = self.observer.whole_weights([it for it in self.awaited if it not in used]) | used
        for name in self.awaited:
            self.parameters[name].data = values[name].to(self.parameters[name])

    def compare_forward(self, live: Trace) -> tuple[int, list[Difference]]:
        """`live` ends with the buffers, which `buffers_of` gives."""
        self.outputs, own = self._forward()
        differences: list[tuple[tuple[str, int, int], Difference]] = []
        for key, found in live.items():
            name, call, _ = key
            what = f"the buffer {name}" if call < 0 else f"the output of {name or 'the model'}"
            what += " is not that of the plain model"
            if key not in own:
                difference: Difference | None = Difference(f"{what}\nthat has none")
            elif found.dtype != own[key].dtype:
                difference = Difference(f"{what}\nit is {found.dtype}, expected {own[key].dtype}")
            else:
                kind = "pass" if differences else "operation"
                difference = Difference.between(found, own[key], what, kind=kind, dtype=self.dtype)
            # After one rounding has differed, so may a choice, such as that of an expert.
            is_number = (
                found.is_floating_point() and difference is not None and difference.numel > 0
            )
            if difference is not None and (is_number or not differences):
                differences.append((key, difference))
        if any(it.needs_noise() for _, it in differences):
            for _, other in self._nudged_passes():
                for key, difference in differences:
                    if key in own and key in other and own[key].is_floating_point():
                        difference.add_noise(own[key], other[key])
        return len(live), [difference for _, difference in differences]

    def gradients(self, seeds: dict[int, Tensor]) -> dict[str, Tensor]:
        """From those of its outputs."""
        return self._backward(self.outputs, seeds)

    def nudged_gradients(self, seeds: dict[int, Tensor]) -> list[dict[str, Tensor]]:
        return [self._backward(outputs, seeds) for outputs, _ in self._nudged_passes()]

    def _stand_in(self, tensor: Tensor) -> Tensor | None:
        name = self.observer.names.get(id(tensor))
        if name is None or name in self.parameters:
            return self.parameters.get(name or "")
        live, owner = self.observer.parameters[name], self.observer.owners[name]
        is_gathered = self.observer.is_gathered(name)
        self.awaited += [name] * is_gathered
        dtype = sharding.dtype if (sharding := sharding_of(live)) else owner.dtype_of(live)
        device = self.observer.link.device
        value = torch.zeros(0, dtype=dtype, device=device) if is_gathered else live.detach().clone()
        twin = self.parameters[name] = nn.Parameter(value, live.requires_grad)
        owner.adapt_twin_parameter(live, twin)
        for hook in (tensor._backward_hooks or {}).values():
            if twin.requires_grad and not is_a_frameworks(hook):
                twin.register_hook(self.copier(hook))
        return twin

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        with replaying(self.observer), self.copier.own_variables(), self.model.arithmetic():
            self.observer.calls.twin = self
            yield

    def _forward(self) -> tuple[list[Tensor], Trace]:
        self.trace = {}
        enabled, dtype = self.autocast
        with self._running(), torch.set_grad_enabled(self.has_grad):
            self.generators.restore()
            folding = self.observer.miniatures.vocabulary.folding()
            with torch.autocast(self.observer.link.device_type, dtype, enabled), folding:
                outputs = list(leaves(self.module(*self.inputs[0], **self.inputs[1])))
        trace, self.trace = self.trace, {}
        return outputs, trace | buffers_of(self.module, self.names[id(self.module)])

    def _backward(self, outputs: list[Tensor], seeds: dict[int, Tensor]) -> dict[str, Tensor]:
        with self._running():
            torch.autograd.backward([outputs[it] for it in seeds], list(seeds.values()), True)
        self.trace = {}
        found = {name: it.grad for name, it in self.parameters.items() if it.grad is not None}
        for parameter in self.parameters.values():
            parameter.grad = None
        return {name: gradient.to_dense() for name, gradient in found.items()}

    def _nudged_passes(self) -> Iterator[tuple[list[Tensor], Trace]]:
        """With every weight moved by a rounding. They show how much the model magnifies one."""
        values = [(it, it.data) for it in self.parameters.values()]
        try:
            for draw in range(NUDGES):
                for number, (parameter, value) in enumerate(values):
                    parameter.data = nudged(value, self.dtype, draw * len(values) + number)
                torch.clear_autocast_cache()
                yield self._forward()
        finally:
            for parameter, value in values:
                parameter.data = value


def _samples_of(rows: Tensor, mask: object) -> list[int]:
    """A checksum of each, without the padding that depends on its neighbours."""
    if rows.dim() < 2:
        return [checksum(rows)]
    if isinstance(mask, Tensor) and mask.shape == rows.shape:
        return [checksum(row[kept != 0]) for row, kept in zip(rows, mask, strict=True)]
    return list(map(checksum, rows))


def buffers_of(module: nn.Module, name: str) -> Trace:
    return {(key, -1, 0): it for key, it in module.named_buffers(name) if not it.is_complex()}
