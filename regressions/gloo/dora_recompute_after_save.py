"""After a save, DoRA's recomputation finds lora_A's weight released."""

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
    model.gradient_checkpointing_enable({"use_reentrant": False})
    engine = job.engine_of(peft.get_peft_model(model, peft.LoraConfig(r=2, use_dora=True)))
    engine.save_checkpoint("saved")  # Without this, it passes.
    tokens = torch.arange(4).unsqueeze(0)
    engine.backward(engine(input_ids=tokens, labels=tokens).loss)


job.run(main)
