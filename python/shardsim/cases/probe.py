"""A case's layers, as classes. Each changes a matrix of 2 rows and 4 columns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from shardsim.cases.source import CaseError, block, count_of, lines, name_of, one_of
from shardsim.protocol import Message

MODULES = {
    "Linear": "nn.Linear(4, 4)",
    "LayerNorm": "nn.LayerNorm(4)",
    "Dropout": "nn.Dropout(0.25)",
    "Embedding": "nn.Embedding(3, 4)",
    "MoE": "MoE(4, nn.Linear(4, 4), 2, ep_size=2 - dist.get_world_size() % 2, min_capacity=0)",
}
# For those that do not take a matrix to a matrix.
CALLS = {
    "Embedding": "x + self.inner(torch.arange(2, device=x.device))",
    "MoE": "x + self.inner(x)[0]",
}
# A narrower type would lose each but the flag.
BUFFERS = {"float32": 1.001, "float64": 1 + 1e-12, "int64": 2**40 + 1, "bool": True}
CONDITIONS = {"steps": "step", "micro_batches": "micro", "ranks": "rank"}
MIX = block(
    "def mix(x, w):  # Each element of w counts, and the backward pass reads it again.",
    "waves = torch.cos(x[..., None].float() + torch.arange(w.numel(), device=x.device))",
    "terms = (waves.to(w.dtype).view(*x.shape, *w.shape) + w) * w",
    "return x + terms.view(*x.shape, w.numel()).sum(-1) / (1 + w.numel()) ** 0.5",
)
# For weights that are kept in a wider type than the rows.
NARROWING_MIX = [it.replace("terms.view", "terms.type_as(x).view") for it in MIX]
WEIGHTS = block(
    "class Weights(nn.Module):",
    block(
        "def __init__(self, **shapes):",
        "super().__init__()",
        block(
            "for key, shape in shapes.items():",
            "setattr(self, key, nn.Parameter(torch.rand(shape) - 0.5))",
        ),
    ),
    block("def forward(self, x):", "return functools.reduce(mix, self._parameters.values(), x)"),
)


def on_its_own_stream(body: list[str]) -> list[str]:
    return [
        "self.stream.wait_stream(outer := torch.cuda.current_stream())",
        "x.record_stream(self.stream)",
        *block("with torch.cuda.stream(self.stream):", body),
        "outer.wait_stream(self.stream)",
        "x.record_stream(outer)",
    ]


def returning(result: str, body: list[str]) -> list[str]:
    if result == "x" and body and body[-1].startswith("x = "):
        return [*body[:-1], body[-1].replace("x =", "return", 1)]
    return [*body, f"return {result}"]


def path_of(name: str) -> str:
    return ".".join(map(name_of, name.split(".")))


@dataclass
class Layer:
    spec: Message
    path: str  # Of attributes, from the model. Empty for that itself.
    children: list["Layer"] = field(default_factory=list)

    def __post_init__(self) -> None:
        for spec in self.spec.get("layers", []):
            self.children.append(Layer(spec, f"{self.path}.{name_of(spec['name'])}".lstrip(".")))
        self.name = self.path.rpartition(".")[2]
        params = {name_of(key): it for key, it in self.spec.get("params", {}).items()}
        self.ties = {key: path_of(it) for key, it in params.items() if isinstance(it, str)}
        self.shapes = {
            key: [count_of(size, "a size", 0) for size in it]
            for key, it in params.items()
            if key not in self.ties
        }
        self.reads = list(map(path_of, self.spec.get("reads", [])))
        self.module = self.spec.get("module") and one_of(self.spec["module"], MODULES, "a module")

    def walk(self) -> Iterator["Layer"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def kind(self) -> str:
        """Most need no class of their own."""
        has_more = self.children or self.reads or self.spec.keys() & {"buffer", "leaf", "stream"}
        if not self.path or has_more or (self.module and (self.shapes or self.ties)):
            return "own"
        return "weights" if not self.module else "own" if self.module in CALLS else "stock"

    def class_name(self) -> str:
        return "Layer_" + self.path.replace(".", "_") if self.path else "Model"

    def needs_place(self) -> bool:
        return any("when" in it.spec for child in self.children for it in child.walk())

    def own_names(self) -> set[str]:
        return {f"{it.path}.{key}" for it in self.walk() for key in (*it.shapes, *it.ties)}

    def used_names(self) -> set[str]:
        return {name for it in self.walk() for name in (*it.reads, *it.ties.values())}


class Probe:
    def __init__(self, model: Message, *, has_streams: bool, has_wide_weights: bool) -> None:
        self.model = model
        self.mix = NARROWING_MIX if has_wide_weights else MIX
        self.has_streams = has_streams
        self.root = Layer({"layers": model["layers"]}, "")
        self.layers = list(self.root.walk())
        if missing := self.root.used_names() - self.root.own_names():
            raise CaseError(f"it has no parameter {min(missing)}")
        self.is_reentrant = bool(model.get("recompute") and model.get("reentrant"))

    def definitions(self) -> list[list[str]]:
        mixes = any(it.shapes or it.ties for it in self.layers)
        is_plain = any(it.kind() == "weights" for it in self.layers)
        own = [self._class_of(it) for it in self.layers[::-1] if it.kind() == "own"]
        return [self.mix] * (mixes or is_plain) + [WEIGHTS] * is_plain + own

    def creation(self) -> list[str]:
        return ["model = Model()"]

    def leaf_classes(self) -> list[str]:
        return [it.class_name() for it in self.layers if it.spec.get("leaf")]

    def units(self, *, is_nested: bool) -> list[str]:
        """The layers that have their parameters to themselves, the innermost first."""

        def is_closed(layer: Layer) -> bool:
            inside = {id(it) for it in layer.walk()}
            others = [it for it in self.layers if id(it) not in inside]
            wanted = {name for it in others for name in (*it.reads, *it.ties.values())}
            return layer.used_names() <= layer.own_names() and not wanted & layer.own_names()

        layers = self.layers[:0:-1] if is_nested else self.root.children
        return [f"model.{it.path}" for it in layers if is_closed(it)]

    def parameter(self, model: str, name: str) -> str:
        return f"{model}.{path_of(name)}"

    def part(self, model: str, name: str) -> str:
        """A module or a parameter."""
        return self.parameter(model, name)

    def loss(self, on_device: Callable[[str], str], dtype: str) -> str:
        rows = on_device("torch.rand(2, 4)") + (f".to({dtype})" if dtype else "")
        rows += ".requires_grad_()" * self.is_reentrant
        output = f"model({rows}{', (step, micro, rank)' * self.root.needs_place()})"
        output += {"tuple": "[0]", "dict": "['rows']"}.get(self.model.get("returns", ""), "")
        return f"({output}.float() + 1).square().log1p().mean()"

    def _class_of(self, layer: Layer) -> list[str]:
        buffer = layer.spec.get("buffer") and one_of(layer.spec["buffer"], BUFFERS, "a buffer")
        table = buffer and f"torch.tensor([{BUFFERS[buffer]}], dtype=torch.{buffer})"
        lenders = self._lenders_of(layer)
        uses = [f"self.{key}" for key in (*layer.shapes, *layer.ties)]
        for name in layer.reads:
            owner, _, key = name.rpartition(".")
            is_own = owner not in lenders
            uses.append(
                "self" + name.removeprefix(layer.path)
                if is_own
                else f"self.lenders[{lenders.index(owner)}].{key}"
            )
        result = {"tuple": "x, x.sum()", "dict": "{'rows': x, 'sum': x.sum()}"}
        has_stream = self.has_streams and layer.spec.get("stream")
        body = lines(
            [f"x = mix(x, {it})" for it in uses],
            buffer and "x = x * (self.table != 0)",
            layer.module and f"x = {CALLS.get(layer.module, 'self.inner(x)')}",
            map(self._call_of, layer.children),
        )
        return block(
            f"class {layer.class_name()}(nn.Module):",
            block(
                "def __init__(self):",
                "super().__init__()",
                [
                    f"self.{k} = nn.Parameter(torch.rand({it}) - 0.5)"
                    for k, it in layer.shapes.items()
                ],
                buffer and f"self.register_buffer('table', {table})",
                layer.module and f"self.inner = {MODULES[layer.module]}",
                has_stream and "self.stream = torch.cuda.Stream()",
                layer.spec.get("frozen") and "self.requires_grad_(False)",
                [f"self.{it.name} = {self._constructor_of(it)}" for it in layer.children],
                not layer.path and self._links(),
            ),
            block(
                f"def forward(self, x{', at' * layer.needs_place()}):",
                layer.needs_place() and "step, micro, rank = at",
                returning(
                    "x" if layer.path else result.get(self.model.get("returns", ""), "x"),
                    on_its_own_stream(body) if has_stream else body,
                ),
            ),
        )

    def _constructor_of(self, layer: Layer) -> str:
        if layer.kind() == "own":
            return f"{layer.class_name()}()"
        shapes = ", ".join(f"{key}={it}" for key, it in layer.shapes.items())
        created = MODULES[layer.module] if layer.module else f"Weights({shapes})"
        return created + ".requires_grad_(False)" * bool(layer.spec.get("frozen"))

    def _lenders_of(self, layer: Layer) -> list[str]:
        owners = dict.fromkeys(it.rpartition(".")[0] for it in layer.reads)
        return [it for it in owners if not f"{it}.".startswith(f"{layer.path}.")]

    def _links(self) -> list[str]:
        """A list keeps a lender from becoming a child."""
        return lines(
            [
                f"self.{it.path}.{key} = self.{to}"
                for it in self.layers
                for key, to in it.ties.items()
            ],
            [
                f"self.{it.path}.lenders = [{', '.join(f'self.{each}' for each in lenders)}]"
                for it in self.layers
                if (lenders := self._lenders_of(it))
            ],
        )

    def _call_of(self, layer: Layer) -> list[str]:
        arguments = "x" + ", at" * layer.needs_place()
        call = f"self.{layer.name}({arguments})"
        if self.model.get("recompute"):
            call = f"checkpoint(self.{layer.name}, {arguments}, use_reentrant={self.is_reentrant})"
        statements = [f"x = {call}"]
        if (repeat := count_of(layer.spec.get("repeat", 1), "repeat")) > 1:
            statements = block(f"for _ in range({repeat}):", statements)
        conditions = [
            f"{CONDITIONS[one_of(key, CONDITIONS, 'a condition')]} in {list(it)!r}"
            for key, it in layer.spec.get("when", {}).items()
        ]
        return block(f"if {' and '.join(conditions)}:", statements) if conditions else statements
