"""What the scripts beside this one share: a tiny Llama, its data, and a Trainer with ZeRO-3."""

import os
import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Trainer, TrainingArguments, set_seed
from transformers.trainer_utils import get_last_checkpoint

VOCABULARY = 40
IS_CORRECTED = "--corrected" in sys.argv


def settings(*, names_optimizer: bool = True, **zero: int) -> Any:
    """From here on, transformers shards the models that it builds."""
    optimizer = {"type": "AdamW", "params": {"lr": "auto", "weight_decay": "auto"}}
    return TrainingArguments(
        output_dir="out/checkpoints",
        per_device_train_batch_size=1,
        gradient_accumulation_steps=2,
        max_steps=5,
        learning_rate=0.01,
        save_steps=2,
        disable_tqdm=True,
        report_to=[],
        deepspeed={
            "train_micro_batch_size_per_gpu": "auto",
            "gradient_accumulation_steps": "auto",
            "gradient_clipping": "auto",
            **({"optimizer": optimizer} if names_optimizer else {}),
            "zero_optimization": {
                "stage": 3,
                "stage3_gather_16bit_weights_on_model_save": True,
                **zero,
            },
        },
    )


def llama() -> Any:
    set_seed(0)
    sizes: dict[str, Any] = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)
    return AutoModelForCausalLM.from_config(config)


def train(model: Any, arguments: Any, *, resumes: bool = False) -> None:
    rows = torch.randint(VOCABULARY, (1024, 6), generator=torch.Generator().manual_seed(0))
    data = [{"input_ids": row, "labels": row} for row in rows]
    trainer = Trainer(model, arguments, train_dataset=data)
    can_resume = resumes and os.path.isdir(arguments.output_dir)
    trainer.train(get_last_checkpoint(arguments.output_dir) if can_resume else None)
