"""Copies a module tree, and all that running it could change, without the frameworks' parts.

`copy.deepcopy` would meet sharded parameters, refuse tensors with a history, and share closures,
through which the copy would reach the live modules.
"""

import collections
import contextlib
import copy
import dataclasses
import dis
import functools
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from shardsim import failures
from shardsim.adapters import ADAPTERS
from shardsim.sharded import is_wrapper

PACKAGES = ("shardsim.", *(name for adapter in ADAPTERS for name in adapter.package))
PATHS = tuple(name.replace(".", "/") for name in PACKAGES)
HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
ATOMS = {type(None), bool, int, float, str, bytes, type, types.ModuleType, torch.dtype}
# A larger container is data, which a forward pass may at most append to.
MAX_ITEMS = 4096


def is_a_frameworks(function: Any) -> bool:
    """A decorator may change a function's code or its module, but not both."""
    function = getattr(function, "func", function)
    code = getattr(function, "__code__", None)
    if code is not None and failures.short_path(code.co_filename).startswith(PATHS):
        return True
    return str(getattr(function, "__module__", "")).startswith(PACKAGES)


@functools.cache
def _is_the_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ == "__main__" or (file is not None and failures.is_the_users(file))


@functools.cache
def _methods_of(kind: type) -> list[types.FunctionType]:
    members = (it for base in kind.__mro__ if _is_the_users(base) for it in vars(base).values())
    return [
        it for it in members if isinstance(it, types.FunctionType) and it.__name__ != "__init__"
    ]


@functools.cache
def _names_in(code: types.CodeType) -> list[str]:
    """Of global variables."""
    own = [it.argval for it in dis.get_instructions(code) if it.opname.endswith("_GLOBAL")]
    inner = (it for it in code.co_consts if isinstance(it, types.CodeType))
    return own + [name for it in inner for name in _names_in(it)]


_copied_modules: weakref.WeakValueDictionary[int, nn.Module] = weakref.WeakValueDictionary()


def is_a_copy(module: nn.Module) -> bool:
    return id(module) in _copied_modules


class Copier:
    def __init__(self, stand_in: Callable[[Tensor], Tensor | None]) -> None:
        """`stand_in` gives what takes the place of a parameter, or None for any other tensor."""
        self.stand_in = stand_in
        self.copies: dict[int, tuple[Any, Any]] = {}  # With each original, which keeps its id.
        self.modules: list[tuple[nn.Module, nn.Module]] = []
        # The global variables that the user's own code names: each scope, name and copy.
        self.variables: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}

    def __call__(self, value: Any) -> Any:
        if type(value) in ATOMS:
            return value
        if id(value) not in self.copies:
            self._remember(value, self._copy(value))
        return self.copies[id(value)][1]

    @contextlib.contextmanager
    def own_variables(self) -> Iterator[None]:
        """Within it, the user's code reads and writes the copies."""
        live = {key: scope.get(key[1]) for key, (scope, _) in self.variables.items()}
        for (_, name), (scope, value) in self.variables.items():
            scope[name] = value
        try:
            yield
        finally:
            for key, (scope, _) in self.variables.items():
                scope[key[1]] = live[key]

    def _remember(self, value: Any, its_copy: Any) -> Any:
        self.copies[id(value)] = value, its_copy
        return its_copy

    def _copy(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            if (parameter := self.stand_in(value)) is not None:
                return parameter
            return value.detach().clone().requires_grad_(value.requires_grad)
        if isinstance(value, nn.Module):
            return value if is_wrapper(value) else self._module(value)
        if isinstance(value, tuple):
            make = getattr(value, "_make", type(value))
            return make([self(it) for it in value])
        if isinstance(value, dict | list | set | collections.deque):
            return self._container(value)
        if isinstance(value, types.FunctionType):
            return self._function(value)
        if isinstance(value, types.MethodType):
            return types.MethodType(self(value.__func__), self(value.__self__))
        if isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, list | dict):
            return getattr(self(value.__self__), value.__name__)
        if isinstance(value, functools.partial):
            both = functools.partial(self(value.func), *self(value.args), **self(value.keywords))
            vars(both).update(self(vars(value)))
            return both
        if isinstance(value, torch.Generator):
            return torch.Generator(value.device).set_state(value.get_state())
        if isinstance(value, random.Random) or type(value).__module__.startswith("numpy.random"):
            return copy.deepcopy(value)
        return self._object(value) if self._may_change(value) else value

    @staticmethod
    def _may_change(value: Any) -> bool:
        """Others, such as configurations, tokenizers and trainers, are shared."""
        kind: Any = type(value)
        if isinstance(value, type) or not hasattr(value, "__dict__") or is_a_frameworks(kind):
            return False
        if kind.__name__.endswith("Config") or hasattr(kind, "__del__"):
            return False
        holds_state = dataclasses.is_dataclass(kind) or "cache" in kind.__module__
        is_plain = kind is types.SimpleNamespace or _is_the_users(kind)
        return holds_state or is_plain or callable(value)

    def _object(self, value: Any) -> Any:
        try:
            twin = (
                types.SimpleNamespace()
                if type(value) is types.SimpleNamespace
                else object.__new__(type(value))
            )
        except TypeError:  # It is not written in Python.
            return value
        self._remember(value, twin)
        vars(twin).update({key: self(it) for key, it in vars(value).items()})
        for method in _methods_of(value.__class__):
            self._note_variables(method)
        return twin

    def _module(self, module: Any) -> nn.Module:
        # FSDP2's classes have a __new__ of their own.
        twin = self._remember(module, object.__new__(type(module)))
        _copied_modules[id(twin)] = twin
        for key, value in vars(module).items():
            if key in HOOKS:
                kept = {id_: self(it) for id_, it in value.items() if not is_a_frameworks(it)}
                value = collections.OrderedDict(kept)
            elif key == "_parameters":  # DeepSpeed's subclass of dict would gather them.
                value = {name: self(it) for name, it in value.items()}
            elif key == "_compiled_call_impl" or (callable(value) and is_a_frameworks(value)):
                continue
            else:
                value = self(value)
            vars(twin)[key] = value
        for method in _methods_of(module.__class__):
            self._note_variables(method)
        self.modules.append((module, twin))
        return twin  # type: ignore[no-any-return]

    def _container(self, value: Any) -> Any:
        if not value and type(value) in (dict, list, set, collections.OrderedDict):
            return type(value)()
        twin = self._remember(value, copy.copy(value))
        if len(value) <= MAX_ITEMS and not isinstance(value, set):
            for key, item in list(value.items() if isinstance(value, dict) else enumerate(value)):
                twin[key] = self(item)
        return twin

    def _function(self, function: types.FunctionType) -> Any:
        if is_a_frameworks(function):
            return function
        self._remember(function, function)
        self._note_variables(function)
        if not function.__closure__ and not function.__defaults__:
            return function
        cells = tuple(types.CellType() for _ in function.__closure__ or ())
        twin = types.FunctionType(function.__code__, function.__globals__, None, None, cells)
        functools.update_wrapper(self._remember(function, twin), function)
        twin.__defaults__ = self(function.__defaults__)
        twin.__kwdefaults__ = self(function.__kwdefaults__)
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It is empty.
                cell.cell_contents = self(original.cell_contents)
        return twin

    def _note_variables(self, function: types.FunctionType) -> None:
        if not failures.is_the_users(function.__code__.co_filename):
            return
        scope = function.__globals__
        for name in _names_in(function.__code__):
            if name in scope and (id(scope), name) not in self.variables:
                self.variables[id(scope), name] = scope, scope[name]
                self.variables[id(scope), name] = scope, self(scope[name])
