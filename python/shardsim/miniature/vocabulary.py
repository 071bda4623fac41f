"""Lets a miniature's few rows stand for all the tokens.

Data, tokenizer and configuration keep their ids, so every comparison between them holds. An id is
folded only where it would otherwise be out of range. The end of the vocabulary maps to the end of
the small one, so added tokens get added rows, and an id past the full one's end is still an error.
"""

import contextlib
import functools
import os
import re
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from shardsim import failures
from shardsim.miniature.description import is_near
from shardsim.patching import Function, around, passed_on, when_imported

OUT_OF_RANGE = re.compile(r"out of (range|bounds)|smaller than num_classes|within num_embeddings")
ID_TYPES = (torch.int64, torch.int32)
# The functions that take ids for positions.
INDEXING = re.compile(
    r"__[gs]etitem__|one_hot|cross_entropy|nll_loss|gather|(embedding|index_|scatter|take)\w*"
)
# By module, in transformers 5 and 4.
TOKENIZERS = {
    "tokenization_utils_tokenizers": "TokenizersBackend",
    "tokenization_python": "PythonBackend",
    "tokenization_utils_fast": "PreTrainedTokenizerFast",
    "tokenization_utils": "PreTrainedTokenizer",
}


class Folding(TorchFunctionMode):
    def __init__(self, vocabulary: "Vocabulary") -> None:
        self.vocabulary = vocabulary

    def __torch_function__(
        self, call: Any, types: object, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        try:
            if INDEXING.fullmatch(getattr(call, "__name__", "")):
                _try_on_host(call, arguments, options)
            return passed_on(call, *arguments, **options)
        except (IndexError, RuntimeError, AssertionError) as error:
            is_range = OUT_OF_RANGE.search(str(error)) is not None
            for rows in self._rows_in(*arguments, *options.values()) if is_range else ():
                with contextlib.suppress(type(error)):
                    return self._retry(call, arguments, options, rows)
            raise

    def _rows_in(self, *values: Any) -> list[int]:
        """The sizes that may be a vocabulary's, the likeliest first."""
        floats = [it for it in values if isinstance(it, Tensor) and it.is_floating_point()]
        tensors = floats or [it for it in values if isinstance(it, Tensor)]
        sizes = {size for it in tensors for size in it.shape}
        sizes |= set() if floats else {it for it in values if type(it) is int}
        near = [it for it in sizes if any(is_near(it, small) for small in self.vocabulary.sizes)]
        return sorted(near, key=lambda it: min(abs(it - small) for small in self.vocabulary.sizes))

    def _retry(self, call: Any, arguments: Any, options: Any, rows: int) -> Any:
        is_indexing = call.__name__ in ("__getitem__", "__setitem__")
        folded = [
            it if is_indexing and place != 1 else self.vocabulary.fold(it, rows)
            for place, it in enumerate(arguments)
        ]
        options = {key: self.vocabulary.fold(it, rows) for key, it in options.items()}
        _try_on_host(call, folded, options)
        return passed_on(call, *folded, **options)


def _try_on_host(call: Any, arguments: Any, options: Any) -> None:
    """On a GPU, an id out of range is an assertion from which the process does not recover."""
    if not torch.cuda.is_initialized() or "distributed" in str(getattr(call, "__module__", "")):
        return
    tensors = [it for it in tree_leaves((arguments, options)) if isinstance(it, Tensor)]
    index = arguments[1] if call.__name__.startswith("__") else ()
    has_list = any(isinstance(it, list) for it in (index if type(index) is tuple else [index]))
    has_ids = has_list or any(it.dtype in ID_TYPES for it in tensors)
    if has_ids and any(it.is_cuda for it in tensors):
        arguments, options = tree_map_only(
            Tensor, lambda it: it.detach().to("cpu", copy=True), (arguments, options)
        )
        passed_on(call, *arguments, **options)


class Vocabulary:
    def __init__(self) -> None:
        self.sizes: dict[int, int] = {}  # The full ones, by the small.

    def add(self, sizes: dict[int, int]) -> None:
        if sizes and not self.sizes:
            self._install()
        for small, full in sizes.items():
            self.sizes[small] = max(full, self.sizes.get(small, 0))

    def folding(self) -> contextlib.AbstractContextManager[object]:
        """For code that runs within a function of PyTorch's, as a twin may in a backward pass."""
        return Folding(self) if self.sizes else contextlib.nullcontext()

    def fold(self, value: Any, rows: int) -> Any:
        """The ids in it that a dimension of this size lacks."""
        near = [full - small for small, full in self.sizes.items() if is_near(rows, small)]
        if isinstance(value, list | tuple):
            return type(value)(self.fold(it, rows) for it in value)
        is_ids = isinstance(value, Tensor) and value.dtype in ID_TYPES
        if not near or not (is_ids or type(value) is int):
            return value
        shift, common = max(near), min(self.sizes) // 4
        # By arithmetic, which serves a number as well as a tensor.
        is_beyond, is_at_end = value >= rows, value >= shift + common
        change = is_at_end * -shift + (value < shift + common) * (value % common - value)
        return (
            value + (is_beyond * change).to(value.dtype) if is_ids else value + is_beyond * change
        )

    def _install(self) -> None:
        contextlib.ExitStack().enter_context(Folding(self))  # For good.

        # PyTorch switches a mode off for all that a function does.
        @around(torch.autograd, "_engine_run_backward")
        def backward(run: Function, *arguments: Any, **options: Any) -> Any:
            with Folding(self):
                return run(*arguments, **options)

        @around(nn.Embedding, "__init__")
        def embedding(init: Function, module: Any, *arguments: Any, **options: Any) -> None:
            named = (
                dict(
                    zip(("num_embeddings", "embedding_dim", "padding_idx"), arguments, strict=False)
                )
                | options
            )
            named["padding_idx"] = self.fold(named.get("padding_idx"), named["num_embeddings"])
            first = [named.pop(it) for it in ("num_embeddings", "embedding_dim", "padding_idx")]
            init(module, *first, *arguments[3:], **named)

        for module, name in TOKENIZERS.items():
            when_imported(f"transformers.{module}", functools.partial(self._shorten, name))

    def _shorten(self, name: str, module: object) -> None:
        """A script resizes its model to a tokenizer's length, or compares the two."""
        tokenizer = vars(module).get(name)
        if tokenizer is None or hasattr(tokenizer.__len__, "__wrapped__"):
            return

        @around(tokenizer, "__len__")
        def length(real: Function, own: Any) -> int:
            count = int(real(own))
            caller = sys._getframe(2).f_code.co_filename
            is_own = "tokeniz" in os.path.basename(caller) and not failures.is_the_users(caller)
            small, full = min(self.sizes.items(), key=lambda it: abs(it[1] - count))
            if count <= small or is_own:
                return count
            return max(count - (full - small), small // 2)
