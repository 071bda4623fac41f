"""LoRA, with a layer that multiplies its two matrices before it calls their modules, as DoRA does.

It trains from scratch, and fails under --resume-at 2. A load leaves the small matrices gathered,
so DeepSpeed never learns that the layer borrows them.
https://github.com/deepspeedai/DeepSpeed/issues/7436
"""

from typing import Any

import deepspeed
import tiny
from peft import LoraConfig, get_peft_model
from peft.tuners import lora
from torch import Tensor, nn


class NormedLinear(lora.Linear):
    def forward(self: Any, x: Tensor, *args: Any, **kwargs: Any) -> Any:
        change = self.lora_B["default"].weight @ self.lora_A["default"].weight
        return super().forward(x, *args, **kwargs) / (1 + change.detach().norm())


arguments = tiny.settings(stage3_param_persistence_threshold=40, stage3_prefetch_bucket_size=550)
config = LoraConfig(r=2, target_modules=["up_proj"])
config._register_custom_module({nn.Linear: NormedLinear})
model = get_peft_model(tiny.llama(), config)

for layer in model.modules():
    if tiny.IS_CORRECTED and isinstance(layer, NormedLinear):
        for matrices in (layer.lora_A, layer.lora_B):
            deepspeed.zero.register_external_parameter(layer, matrices["default"].weight)

tiny.train(model, arguments, resumes=True)
