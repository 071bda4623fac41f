"""A case's causal language model, from transformers."""

from collections.abc import Callable
from typing import Any

from shardsim.cases.source import CaseError, block, constant, count_of, lines
from shardsim.protocol import Message


class LanguageModel:
    def __init__(self, model: Message) -> None:
        self.model = model
        self.vocabulary = count_of(model["config"]["vocab_size"], "vocab_size")

    def definitions(self) -> list[list[str]]:
        return [constant("MODEL", self.model["config"] | {"use_cache": False})]

    def creation(self) -> list[str]:
        return lines(
            "config = transformers.AutoConfig.for_model(**MODEL)",
            "model = transformers.AutoModelForCausalLM.from_config(config).train()",
            self.model.get("recompute")
            and "model.gradient_checkpointing_enable({'use_reentrant': False})",
        )

    def change(self, name: str, argument: Any) -> list[str]:
        if name == "resize_embeddings":
            self.vocabulary = min(self.vocabulary, rows := count_of(argument, name))
            return [f"model.resize_token_embeddings({rows}, mean_resizing=False)"]
        if name != "rebuild_head":
            raise CaseError(f"a script has no way to do this {name}")
        return [
            "old, model.config.tie_word_embeddings = model.lm_head.weight, False",
            *block(
                "with deepspeed.zero.GatheredParameters(old):",
                "model.lm_head = nn.Linear(*old.shape[::-1], bias=False, dtype=old.dtype)",
                "model.lm_head.weight.data.copy_(old.data)",
            ),
        ]

    def leaf_classes(self) -> list[str]:
        return []

    def units(self, *, is_nested: bool) -> list[str]:
        return ["*[it for it in model.modules() if type(it).__name__ in model._no_split_modules]"]

    def parameter(self, model: str, name: str) -> str:
        return f"{model}.get_parameter({name!r})"

    def part(self, model: str, name: str) -> str:
        """A module or a parameter."""
        return f"functools.reduce(getattr, {name.split('.')!r}, {model})"

    def loss(self, on_device: Callable[[str], str], dtype: str) -> str:
        tokens = on_device(f"torch.randint({self.vocabulary}, (2, 4))")
        return f"model(input_ids=(tokens := {tokens}), labels=tokens).loss"
