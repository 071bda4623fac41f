"""A causal language model from transformers, and the changes that a program makes to it."""

import json
from typing import Any

import torch
import transformers
from torch import nn

from shardsim.protocol import Message
from shardsim.scenario.gathering import gathered

NO_LABEL = -100


def own_name(name: str) -> str:
    """Without PEFT's wrappers, as in scenarios/models/lora_spec.h."""
    name = name.removeprefix("base_model.model.") + "."
    for wrapper in (".base_layer.", ".original_module.", ".default."):
        name = name.replace(wrapper, ".", 1)
    return name.removesuffix(".").replace(".lora_magnitude_vector.weight", ".lora_magnitude_vector")


def build(job: Message, dtype: torch.dtype) -> Any:
    settings = json.loads(job["config_json"]) | {"use_cache": False}
    config = transformers.AutoConfig.for_model(settings.pop("model_type"), **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, torch_dtype=dtype)
    if job["recompute"]:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    return model


def inputs_of(batch: Message, device: str) -> Message:
    """Short rows are filled on the right, where the causal mask hides the filler."""
    length = max(map(len, batch["rows"]))

    def filled(filler: int) -> torch.Tensor:
        rows = [row + [filler] * (length - len(row)) for row in batch["rows"]]
        return torch.tensor(rows).to(device)

    return {"input_ids": filled(0), "labels": filled(NO_LABEL)}


def resize_embeddings(model: Any, change: Message) -> Any:
    model.resize_token_embeddings(change["vocabulary"], mean_resizing=False)
    return model


def rebuild_head(model: Any, change: Message) -> Any:
    old = model.get_output_embeddings().weight
    with gathered(old):
        head = nn.Linear(old.shape[1], old.shape[0], bias=False, device=old.device, dtype=old.dtype)
        head.weight.data.copy_(old.data)
    model.set_output_embeddings(head)
    model.config.tie_word_embeddings = False
    return model


def add_lora(model: Any, change: Message) -> Any:
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(**json.loads(change["lora"])))


def measure_magnitudes(model: Any) -> None:
    """DoRA's, for adapters whose matrices have been given other values than PEFT drew."""
    for layer in model.modules():
        if not getattr(layer, "use_dora", {}).get("default"):
            continue
        base = layer.get_base_layer()
        magnitude = layer.lora_magnitude_vector["default"].weight
        if isinstance(base, nn.Embedding):
            a, b = layer.lora_embedding_A["default"], layer.lora_embedding_B["default"]
        else:
            a, b = layer.lora_A["default"].weight, layer.lora_B["default"].weight
        with gathered(base.weight, a, b, magnitude), torch.no_grad():
            weight = base.weight.t() if isinstance(base, nn.Embedding) else base.weight
            adapted = weight.double() + layer.scaling["default"] * (b.double() @ a.double())
            magnitude.copy_(adapted.norm(dim=1))
