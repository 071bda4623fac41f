"""Holds what a framework exports to the live model, on rank 0.

What a script saves by itself may be anything, such as an average of weights, so that is left alone.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from shardsim import failures
from shardsim.differences import Difference, narrowest
from shardsim.patching import Function, around, when_imported

if TYPE_CHECKING:
    from shardsim.observer import Observer

# What wrappers add to a name, and leave out of a file.
WRAPPERS = re.compile(
    r"\b(module|base_model|base_layer|modules_to_save|default|_orig_mod|_checkpoint_wrapped_module)\."
)


@dataclass
class Entry:
    name: str  # The same for all the keys of a tied parameter.
    value: Tensor  # The master, if there is one.
    dtype: torch.dtype | None = None  # In which a parameter is used. None for a buffer.
    is_trainable: bool = False


@dataclass
class Export:
    what: str
    live: dict[str, Entry] | None  # By key. None if there is nothing to compare with.
    needs: str = "all"  # Or "trainable", which may go under any of their keys, or "unfrozen".
    has_masters: bool = False
    tensors: dict[str, Tensor] = field(default_factory=dict)


class Exports:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.open: Export | None = None  # The files that are written now belong to it.

    def install(self) -> None:
        def hook(owner: type) -> None:
            @around(owner, "save_pretrained")
            def save(write: Function, model: Any, *arguments: Any, **options: Any) -> Any:
                by_trainer = failures.is_called_by("_save", "transformers/")
                is_own = options.get("state_dict") is None or by_trainer
                # The files of several adapters have the same keys.
                is_own &= len(getattr(model, "peft_config", ())) <= 1
                with self.of("save_pretrained", self.live(model) if is_own else None, "trainable"):
                    return write(model, *arguments, **options)

        when_imported("transformers.modeling_utils", lambda it: hook(it.PreTrainedModel))
        when_imported("peft.peft_model", lambda it: hook(it.PeftModel))

    def live(self, module: nn.Module) -> dict[str, Entry] | None:
        observer = self.observer
        parts = [it for it in module.modules() if id(it) in observer.modules]
        if observer.link.rank != 0 or not parts or not observer.observes:
            return None
        # Stand-ins do not supply what a DTensor gathers.
        owners = [observer.modules[id(it)][0] for it in parts]
        if observer.link.real_ranks and any(
            it.gathers and it.is_stepped_by_script for it in owners
        ):
            return None
        held = {
            key: observer.names[id(it)]
            for key, it in module.named_parameters(remove_duplicate=False)
            if id(it) in observer.names
        }
        if observer.is_edited(set(held.values())):
            observer.tell("unchecked", name="saves", reason="the script edited what it then saved")
            return None
        values = observer.whole_weights(list(set(held.values())))
        entries = {}
        for key, name in held.items():
            parameter = observer.parameters[name]
            dtype = observer.owners[name].dtype_of(parameter)
            entries[key] = Entry(name, values[name], dtype, parameter.requires_grad)
        for path, part in module.named_modules(remove_duplicate=False):
            for key, buffer in part._buffers.items():
                if buffer is not None and key not in part._non_persistent_buffers_set:
                    name = f"{path}.{key}".lstrip(".")
                    entries[name] = Entry(name, buffer.detach().clone())
        return entries

    @contextlib.contextmanager
    def of(self, *arguments: Any, **options: Any) -> Iterator[Export]:
        outer, export = self.open, Export(*arguments, **options)
        self.open = export
        try:
            yield export
        finally:
            self.open = outer
        if export.live is not None and export.tensors:
            self.observer.compared("export", len(export.tensors), list(_differences(export)))

    def add(self, saved: object) -> None:
        if self.open is not None and isinstance(saved, Mapping):
            self.open.tensors |= {key: it for key, it in saved.items() if isinstance(it, Tensor)}


def unrestored(saved: dict[str, Entry], now: dict[str, Entry]) -> Iterator[Difference]:
    """After any load, the model is the saved one, in the narrower of the types of the two."""
    for key in (it for it in saved if it in now):
        dtypes = [it for it in (saved[key].dtype, now[key].dtype) if it]
        dtype = narrowest(dtypes) if dtypes else now[key].value.dtype
        found, due = (it[key].value.to(dtype) for it in (now, saved))
        what = "the load did not restore what was saved"
        if difference := Difference.between(found, due, what, parameter=now[key].name):
            yield difference


def _differences(export: Export) -> Iterator[Difference]:
    assert export.live is not None
    plain = {WRAPPERS.sub("", key): key for key in export.live}
    matches = {
        key: key if key in export.live else plain.get(WRAPPERS.sub("", key))
        for key in export.tensors
    }
    for key, live_key in matches.items():
        found = export.tensors[key]
        # A released parameter is reported as that.
        if live_key is None or found.shape == (0,) or hasattr(found, "_local_tensor"):
            continue
        entry = export.live[live_key]
        is_rearranged = found.shape != entry.value.shape and found.numel() == entry.value.numel()
        if is_rearranged and export.needs == "trainable":  # As transformers does for older formats.
            continue
        due = [entry.value]
        if entry.dtype is not None and not export.has_masters and found.is_floating_point():
            due = [entry.value.to(entry.dtype).to(found.dtype), entry.value.to(found.dtype)]
        if (
            entry.value.dtype is torch.float64
            and found.dtype is torch.float32
            and export.has_masters
        ):
            due = [entry.value.float()]  # As its name says.
        what = f"an export is not the live model\n{export.what} gave another {key}"
        differences = [Difference.between(found, it, what, parameter=entry.name) for it in due]
        if all(differences) and differences[0]:
            yield differences[0]

    if None in matches.values():  # It has names of its own, so what it lacks cannot be told.
        return
    names = {export.live[key].name for key in matches.values() if key}
    for key, entry in export.live.items():
        if export.needs == "trainable":
            is_lacking = entry.is_trainable and entry.name not in names
        else:
            is_optional = export.needs == "unfrozen" and entry.dtype and not entry.is_trainable
            is_lacking = key not in matches.values() and not is_optional
        if is_lacking:
            yield Difference(
                f"an export is not the live model\n{export.what} left out {key}", entry.name
            )
