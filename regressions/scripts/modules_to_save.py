"""LoRA, with the head trained whole.

PEFT's wrapper passes unknown attributes on to its child, so DeepSpeed 0.17.6 and 0.18.0 take the
child's hooks for the wrapper's. https://github.com/deepspeedai/DeepSpeed/issues/7615
"""

import tiny
from peft import LoraConfig, get_peft_model

arguments = tiny.settings()
lora = LoraConfig(r=2, target_modules=["q_proj", "v_proj"], modules_to_save=["lm_head"])
tiny.train(get_peft_model(tiny.llama(), lora), arguments)
