"""After a save, LoRA's second micro-batch departs from the fetch order that the first recorded."""

import job
import peft
import torch
import transformers


def main() -> None:
    sizes = {"vocab_size": 8, "hidden_size": 4, "intermediate_size": 4}
    config = transformers.AutoConfig.for_model(
        "llama", num_hidden_layers=1, num_attention_heads=1, use_cache=False, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    adapted = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    engine = job.engine_of(
        adapted, {"stage3_max_live_parameters": 0}, gradient_accumulation_steps=2
    )
    engine.save_checkpoint("saved")  # Without this, it passes.
    tokens = torch.arange(4).unsqueeze(0)
    for _ in range(2):
        engine.backward(engine(input_ids=tokens, labels=tokens).loss)
        engine.step()


job.run(main)
