"""Keeps a script's data from making it slow, and tells how many batches each rank has."""

import ast
import hashlib
import pickle
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.data import DataLoader

from shardsim import failures
from shardsim.patching import Function, around, passed_on, when_imported

if TYPE_CHECKING:
    from shardsim.observer import Observer

MOST_TOKENS = 64
EVALUATED_BATCHES = 2
ROWS_PER_RANK = 32
LEAST_ROWS = 1024


class EndOfData(StopIteration):
    """If a script lets it through, that is where training was cut short, and no error."""


class Data:
    def __init__(self, observer: "Observer") -> None:
        self.observer = observer
        self.inferences = 0  # Calls of modules without a graph.
        self.backward_passes = 0
        self.is_inside = False  # A loader that wraps another.
        self.has_cut_rows = False

    def install(self) -> None:
        def count_inference(*_: object) -> None:
            self.inferences += not torch.is_grad_enabled()

        @around(torch.autograd, "backward")
        def count_backward(run: Function, *arguments: Any, **options: Any) -> Any:
            self.backward_passes += 1
            return run(*arguments, **options)

        def in_accelerate(module: Any) -> None:
            for kind in (module.DataLoaderShard, module.DataLoaderDispatcher):
                around(kind, "__iter__")(self._iterate)

        register_module_forward_pre_hook(count_inference)
        around(DataLoader, "__iter__")(self._iterate)
        when_imported("accelerate.data_loader", in_accelerate)
        when_imported("datasets.utils._dill", _hash_tokenizers_quickly)
        if self.observer.length.asked != 0:
            when_imported("datasets.arrow_dataset", lambda it: self._hook_data_sets(it.Dataset))

    def _iterate(self, run: Function, loader: Any) -> Any:
        if self.is_inside or self.observer.link.is_inherited():
            return run(loader)
        # Each worker would be one more process for every rank.
        inner = getattr(loader, "base_dataloader", loader)
        if self.observer.miniatures and getattr(inner, "num_workers", 0) > 0:
            self.observer.tell("note", text="for the miniature, data loaders have no workers")
            vars(inner).update(num_workers=0, persistent_workers=False, prefetch_factor=None)
        return Batches(self, loader, run(loader))

    def _hook_data_sets(self, kind: Any) -> None:
        most = max(LEAST_ROWS, ROWS_PER_RANK * self.observer.link.ranks)

        @around(kind, "map")
        def prepare(run: Function, rows: Any, *arguments: Any, **options: Any) -> Any:
            if len(rows) > most and not failures.is_called_by("filter", "datasets/"):
                text = f"of a data set's {len(rows):,} rows, the first {most:,} were prepared"
                self.observer.tell("note", text=text)
                rows, self.has_cut_rows = rows.select(range(most)), True
            # The first rank's result is in the library's cache for the others.
            return run(rows, *arguments, **options | {"num_proc": None})

        @around(kind, "select")
        def select(run: Function, rows: Any, indices: Any, *rest: Any, **options: Any) -> Any:
            if self.has_cut_rows and isinstance(indices, range) and indices.stop > len(rows):
                indices = range(len(rows))[indices.start :] or range(min(len(rows), len(indices)))
            return run(rows, indices, *rest, **options)

        @around(kind, "train_test_split")
        def split(run: Function, rows: Any, test_size: Any = None, *rest: Any, **more: Any) -> Any:
            if self.has_cut_rows and isinstance(test_size, int):
                test_size = min(test_size, max(len(rows) // 8, 1))
            return run(rows, test_size, *rest, **more)


def _hash_tokenizers_quickly(module: Any) -> None:
    """For the key of a prepared data set, each rank would spend seconds on the merges in Python."""

    def stand_in(_: object, value: Any) -> str | None:
        if not hasattr(type(value), "backend_tokenizer"):
            return None
        return hashlib.sha256(pickle.dumps(value)).hexdigest()

    module.Pickler.persistent_id = stand_in


class Batches:
    """One pass over a data loader."""

    def __init__(self, data: Data, loader: Any, batches: Iterator[Any]) -> None:
        self.data, self.loader, self.batches = data, loader, batches
        self.began = data.observer.length.taken, data.backward_passes
        self.seen = data.inferences
        self.evaluated = 0
        self.has_told = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__["batches"], name)

    def __iter__(self) -> "Batches":
        return self

    def __len__(self) -> int:
        return len(self.loader)

    def __next__(self) -> Any:
        data, observer = self.data, self.data.observer
        length = observer.length
        trains = data.backward_passes > self.began[1]
        self.evaluated += not trains and data.inferences > self.seen
        self.seen = data.inferences
        is_cut = not length.is_trainers and length.is_over() and length.taken > self.began[0]
        if trains and (is_cut or not self.has_told):
            self._tell_length(is_cut)
        if is_cut:
            length.cut()
            raise failures.as_the_real_one(EndOfData())
        is_shortened = length.taken > 0 and (observer.miniatures or length.was_cut)
        if self.evaluated >= EVALUATED_BATCHES and is_shortened and length.asked != 0:
            observer.tell("note", text=f"an evaluation took its first {EVALUATED_BATCHES} batches")
            raise failures.as_the_real_one(EndOfData())

        was_inside, data.is_inside = data.is_inside, True
        try:
            batch = passed_on(next, self.batches)
        finally:
            data.is_inside = was_inside
        if observer.miniatures and isinstance(batch, MutableMapping) and shorten(batch):
            text = f"for the miniature, each row of a batch was cut to {MOST_TOKENS} tokens"
            observer.tell("note", text=text)
        return batch

    def _tell_length(self, is_cut: bool) -> None:
        self.has_told = True
        try:
            count = len(self.loader)
        except TypeError:  # It streams.
            return
        frame = failures.users_frame()
        is_hidden = is_cut and frame is not None and _runs_to_its_end(frame)
        place = failures.format_frames([(frame, frame.f_lineno)]) if frame else ""
        self.data.observer.tell("loader", batches=count, place=place, is_cut=is_hidden)


def _runs_to_its_end(frame: Any) -> bool:
    """Whether the line is that of a `for` loop with no way out before its last batch."""
    loops = [
        it for it in failures.statements_around(frame, frame.f_lineno) if isinstance(it, ast.For)
    ]
    if (
        not loops
        or loops[-1].iter.end_lineno < frame.f_lineno
        or "range(" in ast.unparse(loops[-1].iter)
    ):
        return False
    return not any(isinstance(it, ast.Break | ast.Return) for it in ast.walk(loops[-1]))


def shorten(batch: MutableMapping[str, Any]) -> bool:
    """Keeps the tokens of each row that end at its last label. True if there were more.

    A batch with anything else that has a length, such as an image, stays whole.
    """
    tensors = {key: it for key, it in batch.items() if isinstance(it, Tensor) and it.dim() > 0}
    shapes = {it.shape for key, it in tensors.items() if str(key).endswith(("input_ids", "labels"))}
    shapes = {it for it in shapes if len(it) == 2}
    allowed = shapes | {it[:1] for it in shapes}
    if any(it.shape not in allowed or "cu_seq" in key for key, it in tensors.items()):
        return False
    long = [it for it in shapes if it[1] > MOST_TOKENS]
    for shape in long:
        group = {key: it for key, it in tensors.items() if it.shape == shape}
        for prefix in sorted({key[:-9] for key in group if key.endswith("input_ids")} | {""})[::-1]:
            own = {key: group.pop(key) for key in list(group) if key.startswith(prefix)}
            counts = torch.ones(shape, dtype=torch.bool)
            for key, values in own.items():
                if key.endswith(("labels", "attention_mask", "completion_mask")):
                    fewer = counts & (values.cpu() != (-100 if key.endswith("labels") else 0))
                    counts = torch.where(fewer.any(1, keepdim=True), fewer, counts)
            ends = (counts * torch.arange(1, shape[1] + 1)).amax(1, keepdim=True)
            columns = (ends - MOST_TOKENS).clamp(min=0) + torch.arange(MOST_TOKENS)
            batch.update({key: it.gather(1, columns.to(it.device)) for key, it in own.items()})
    return bool(long)
