"""Hugging Face's Trainer with a DeepSpeed configuration, on a tiny Llama."""

import argparse
import os

import torch
from transformers import (
    AutoModelForCausalLM,
    LlamaConfig,
    Trainer,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--output", default="out/trainer")
parser.add_argument("--resume", action="store_true", help="from the last checkpoint, if any")
arguments = parser.parse_args()

settings = TrainingArguments(
    output_dir=arguments.output,
    per_device_train_batch_size=1,
    max_steps=3,
    learning_rate=0.01,
    weight_decay=0.1,
    logging_steps=1,
    save_steps=2,
    disable_tqdm=True,
    report_to=[],
    deepspeed={
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_optimization": {
            "stage": 3,
            "reduce_bucket_size": "auto",
            "stage3_param_persistence_threshold": "auto",
            "stage3_gather_16bit_weights_on_model_save": True,
        },
    },
)

set_seed(0)
config = LlamaConfig(
    vocab_size=50, hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2
)
model = AutoModelForCausalLM.from_config(config)
rows = torch.randint(50, (4096, 8), generator=torch.Generator().manual_seed(0))
trainer = Trainer(model, settings, train_dataset=[{"input_ids": it, "labels": it} for it in rows])

can_resume = arguments.resume and os.path.isdir(arguments.output)
trainer.train(get_last_checkpoint(arguments.output) if can_resume else None)
trainer.save_model()
