"""LoRA with Trainer's own optimizer, whose group of parameters without decay is then empty.

DeepSpeed drops that group after the scheduler has counted it, and PyTorch 2.13 notices.
"""

import tiny
from peft import LoraConfig, get_peft_model

arguments = tiny.settings(names_optimizer=tiny.IS_CORRECTED)
tiny.train(get_peft_model(tiny.llama(), LoraConfig(r=2, target_modules=["q_proj"])), arguments)
