"""Shows each gradient as the rank computes it, and notices what the script does to their sum."""

from typing import TYPE_CHECKING, Any

from torch import Tensor

from shardsim.adapter import local
from shardsim.memory import bytes_of, checksum

if TYPE_CHECKING:
    from shardsim.observer import Observer


class OwnGradients:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.micro_batch = 0  # A script's backward passes are numbered through its whole run.
        self.shown: set[str] = set()  # Under that number.
        self.watched: set[str] = set()
        self.of_this_pass: dict[str, Tensor] = {}
        # The parameters' `grad` as the framework left it: checksums, and copies where the script
        # goes on to clip and scale them.
        self.marks: dict[str, int] = {}
        self.reduced: dict[str, Tensor] = {}
        self.spent: set[str] = set()  # A step has used them, and they have not been zeroed since.

    def watch(self, parameter: Any, name: str) -> None:
        """Shows what is accumulated: after the user's hooks, and not for torch.autograd.grad."""
        observer = self.observer
        addition: list[Tensor | None] = [None]

        def before_accumulation(gradient: Tensor | None) -> None:
            addition[0] = gradient if parameter.grad is not None else None

        def after_accumulation(_: object) -> None:
            gradient = parameter.grad if addition[0] is None else addition[0]
            addition[0] = None
            if gradient is None or (name := observer.names.get(id(parameter))) is None:
                return
            own = gradient.detach().to_dense()
            if observer.is_script:
                self.of_this_pass[name] = own + self.of_this_pass.get(name, 0)
                # Reentrant checkpoints have it reduced, and so rounded, once for each.
                if name in self.shown:
                    self._next_micro_batch()
                self.shown.add(name)
            share = observer.owners[name].gradient_share(observer.parameters[name])
            message = {"do": "gradient", "name": name, "micro_batch": self.micro_batch}
            observer.link.tell(message, bytes_of(asked := own.float() * share))
            observer.stand_ins.add_gradient(name, asked)

        self.watched.add(name)
        parameter.register_hook(before_accumulation)
        own = parameter.register_post_accumulate_grad_hook(after_accumulation).id
        # It goes before the framework's, which takes the gradient away.
        hooks = parameter._post_accumulate_grad_hooks
        for key in [key for key in hooks if key != own]:
            hooks[key] = hooks.pop(key)

    def watched_among(self, names: set[str]) -> list[str]:
        return [it for it in self.observer.parameters if it in names and it in self.watched]

    def before_backward(self) -> None:
        self.notice_changes(is_last=False)
        self.spent = {name for name in self.spent if name in self.marks and self._grad(name).any()}
        self.of_this_pass = {}

    def after_backward(self, roots: list[Tensor]) -> dict[str, Tensor]:
        """Returns that pass's gradients."""
        own, self.of_this_pass = self.of_this_pass, {}
        if any(self.observer.owners[name].is_stepped_by_script for name in own):
            self.observer.show_loss(roots[0], is_divided=True)
        if kept := sorted(self.spent & own.keys()):
            reason = f"the script did not zero the gradient of {kept[0]} after a step"
            self.observer.tell("unchecked", name="gradients", reason=reason)
            self.observer.tell("edited_gradients", names=kept, is_last=False)
        self._next_micro_batch()
        self.mark(is_reduced=True)
        return own

    def mark(self, *, is_reduced: bool = False) -> None:
        """All that has happened to them up to here is accounted for."""
        observer = self.observer
        held = {
            name: grad
            for name in self.watched & observer.parameters.keys()
            if not observer.owners[name].fetches_by_module
            and (grad := self._grad(name)) is not None
        }
        self.marks = {name: checksum(grad) for name, grad in held.items()}
        if is_reduced:
            by_script = [name for name in held if observer.owners[name].is_stepped_by_script]
            self.reduced = {name: held[name].clone() for name in by_script}

    def notice_changes(self, *, is_last: bool) -> None:
        zeroed: list[str] = []
        edited: list[str] = []
        for name in self.marks.keys() & self.observer.parameters.keys():
            grad = self._grad(name)
            if grad is None or checksum(grad) != self.marks[name]:
                (edited if grad is not None and grad.any() else zeroed).append(name)
        if zeroed:
            self.observer.stand_ins.drop_gradients(zeroed)
            self.observer.tell("zeroed_gradients", names=zeroed, micro_batch=self.micro_batch)
        if edited:
            self.observer.tell("edited_gradients", names=edited, is_last=is_last)
        self.mark()

    def are_as_reduced(self, names: list[str]) -> bool:
        """Whether the script has left this rank's shards of them alone since its backward pass."""
        kept = [it for it in names if it in self.reduced]
        return all(checksum(self._grad(it)) == checksum(self.reduced[it]) for it in kept)

    def _next_micro_batch(self) -> None:
        self.micro_batch += 1
        self.shown = set()

    def _grad(self, name: str) -> Any:
        grad = self.observer.parameters[name].grad
        return None if grad is None else local(grad).to_dense().reshape(-1)
