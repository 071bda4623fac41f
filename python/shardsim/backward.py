"""Holds a rank's own gradients to those of the twins."""

from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from shardsim.adapter import Followed
from shardsim.calls import Call, Calls, edge_of, in_backward
from shardsim.differences import Difference, narrowest, unit_of
from shardsim.generators import torch_states
from shardsim.patching import Function, around
from shardsim.structure import is_a_frameworks
from shardsim.twin import leaves

if TYPE_CHECKING:
    from shardsim.observer import Observer

DREW_AGAIN = (
    "\nthe backward pass drew random numbers, as dropout does if it is recomputed without "
    "preserve_rng_state"
)


def watch_backward(observer: "Observer") -> None:
    @around(torch.autograd, "backward")
    def backward(
        run: Function, tensors: Any, grad_tensors: Any = None, *rest: Any, **options: Any
    ) -> None:
        if observer.link.is_replaying or in_backward() or not observer.models:
            run(tensors, grad_tensors, *rest, **options)
            return
        observer.gradients.before_backward()
        roots = list(leaves(tensors))
        seeds = (
            [grad_tensors]
            if isinstance(grad_tensors, Tensor)
            else list(grad_tensors or [None] * len(roots))
        )
        backward_pass = BackwardPass(observer.calls, roots, seeds)
        if options.get("inputs") is not None:
            backward_pass.obstacle = "a backward pass was limited to some inputs"
        states = torch_states(observer.link)
        try:
            run(tensors, grad_tensors, *rest, **options)
        finally:
            backward_pass.remove_hooks()
        backward_pass.has_drawn = not all(map(torch.equal, states, torch_states(observer.link)))
        backward_pass.compare(observer.gradients.after_backward(roots))


class BackwardPass:
    """Notes the gradients that enter each call's graph, and has its twin go on from them.

    So the script's own loss needs no copy. It reads the graph's edges, and changes no tensor.
    """

    def __init__(self, calls: Calls, roots: list[Tensor], seeds: list[Tensor | None]) -> None:
        self.calls = calls
        self.observer = calls.observer
        self.known = list(calls.with_graphs)
        self.obstacle = ""
        self.has_drawn = False  # Random numbers.
        self.hooks: list[Any] = []
        self.seeds: dict[Call, dict[int, Tensor]] = defaultdict(dict)
        self.direct: dict[str, Tensor] = {}  # Of the script's own arithmetic on parameters.
        self.loss: Tensor | None
        self.loss, self.due = calls.asked or (
            None,
            {it: it.loss_share() for it in self.observer.models},
        )
        self.arrived: dict[int, Tensor] = {}  # At that loss.

        pending = []
        for root, seed in zip(roots, seeds, strict=False):
            if root.grad_fn is not None:
                pending.append(root.grad_fn)
                for total, key in self._totals_at(None, root.grad_fn, root.output_nr):
                    _add(total, key, torch.ones_like(root) if seed is None else seed)
        seen = set(pending)
        while pending:
            node = pending.pop()
            self._watch(node)
            below = {it for it, _ in node.next_functions if it is not None} - seen
            seen |= below
            pending += below

    def remove_hooks(self) -> None:
        for hook in self.hooks:
            hook.remove()

    def compare(self, own: dict[str, Tensor]) -> None:
        """With the gradients that the live parameters got."""
        observer = self.observer
        if not own and not self.seeds:
            return
        for call in sorted(self.seeds, key=lambda it: it.nodes.start):
            if call.twin and call.twin.batch is not None:
                observer.tell("batch", checksum=call.twin.batch, samples=call.twin.samples)
        try:
            if not self.obstacle:
                observer.compared("gradients", len(own), self._differences(own))
        except Exception as error:
            self.obstacle = f"a backward pass cannot be replayed: {error}"
        self.calls.twin = None
        if self.obstacle:
            observer.tell("unchecked", name="gradients", reason=self.obstacle)

    def _differences(self, own: dict[str, Tensor]) -> list[Difference]:
        observer = self.observer
        twins = [
            (call.twin, {at: it * self._factor(call.twin.model) for at, it in seeds.items()})
            for call, seeds in self.seeds.items()
            if call.twin
        ]
        direct = {
            name: it * self._factor(observer.owners[name]) for name, it in self.direct.items()
        }
        expected = _sum([direct, *(twin.gradients(seeds) for twin, seeds in twins)])
        dtype = narrowest([*(twin.dtype for twin, _ in twins), *(it.dtype for it in own.values())])
        # One way to compute a gradient may overflow where another does not.
        if dtype is torch.float16 and not all(
            it.isfinite().all() for it in (*own.values(), *expected.values())
        ):
            return []
        differences = []
        for name in observer.gradients.watched_among({*own, *expected}):
            zeros = torch.zeros_like(own.get(name, expected.get(name)))  # type: ignore[arg-type]
            what = "before any reduction, a rank's gradient is not that of the plain model"
            what += DREW_AGAIN * self.has_drawn
            pair = own.get(name, zeros), expected.get(name, zeros)
            if it := Difference.between(*pair, what, parameter=name, kind="pass", dtype=dtype):
                differences.append(it)
        if any(it.needs_noise() for it in differences):
            for draws in zip(*(twin.nudged_gradients(seeds) for twin, seeds in twins), strict=True):
                other = _sum([direct, *draws])
                for it in differences:
                    if it.parameter in expected and it.parameter in other:
                        it.add_noise(expected[it.parameter], other[it.parameter])
        return differences

    def _factor(self, model: Followed) -> float:
        """What the framework has left out of the loss's gradient, so far, or put in too much."""
        arrived = self.arrived.get(0)
        got = 1.0 if arrived is None else float(arrived)
        factor = self.due.get(model, got) / got if got else 1.0
        is_rounding = arrived is not None and abs(factor - 1) <= 2 * unit_of(arrived.dtype)
        return 1.0 if is_rounding else factor

    def _call_of(self, node: Any) -> Call | None:
        number = node._sequence_nr()
        return next((call for call in self.known if number in call.nodes), None)

    def _is_cast_for(self, call: Call, node: Any) -> bool:
        """Autocast casts a weight once for all its uses. Each call's twin has a cast of its own."""
        if node.name() != "ToCopyBackward0" or call.twin is None:
            return False
        weight = getattr(node.next_functions[0][0], "variable", None)
        return self.observer.names.get(id(weight)) in call.twin.parameters

    def _totals_at(self, above: Call | None, node: Any, place: int) -> Iterator[tuple[Any, Any]]:
        """Where a gradient is to be added that goes from a node of that call to this one."""
        if (name := self.observer.names.get(id(getattr(node, "variable", None)))) is not None:
            if above is None or above.twin is None or name not in above.twin.parameters:
                yield self.direct, name
            return
        edge = node._sequence_nr(), place
        if self.loss is not None and edge == edge_of(self.loss):
            yield self.arrived, 0
        call = self._call_of(node)
        if (
            above
            and call is not above
            and edge not in above.inputs
            and self._is_cast_for(above, node)
        ):
            if call is None:
                self.obstacle = f"the script and {above.name} share autocast's copy of a weight"
            return
        if call is None or call is above:
            return
        hooks = [
            it
            for ref in call.tensors
            if (one := ref()) is not None
            for it in (one._backward_hooks or {}).values()
        ]
        if call.twin is None:
            self.obstacle = f"they come through {call.name}, which was not replayed"
        elif edge not in call.outputs:
            self.obstacle = (
                f"the loss takes a value from inside {call.name} that it does not return"
            )
        elif not all(map(is_a_frameworks, hooks)):
            self.obstacle = f"the script has a hook on an output of {call.name}"
        else:
            yield self.seeds[call], call.outputs[edge]

    def _watch(self, node: Any) -> None:
        above = self._call_of(node)
        if above is None and node.name() == "CheckpointFunctionBackward":
            self.obstacle = "the script has a reentrant checkpoint outside its model"
        taps = [
            (index, total)
            for index, (below, place) in enumerate(node.next_functions)
            if below is not None
            for total in self._totals_at(above, below, place)
        ]

        def note(gradients: tuple[Tensor | None, ...], _: object) -> None:
            for index, (total, key) in taps:
                if (gradient := gradients[index]) is not None:
                    _add(total, key, gradient.detach().to_dense())

        if taps:
            self.hooks.append(node.register_hook(note))


def _add(total: dict[Any, Tensor], key: object, term: Tensor) -> None:
    total[key] = total[key] + term if key in total else term.clone()


def _sum(terms: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    total: dict[str, Tensor] = {}
    for name, term in (item for each in terms for item in each.items()):
        _add(total, name, term)
    return total
