"""Libraries that only a GPU runs. Where plain PyTorch computes the same, that takes their place."""

import functools
from collections.abc import Callable
from typing import Any

from shardsim import failures
from shardsim.patching import Function, around, passed_on, when_imported

# An error in one of these says nothing of the job.
PACKAGES = ("apex/", "bitsandbytes/", "flash_attn/", "liger_kernel/", "triton/", "xformers/")


def install(note: Callable[[str], None], *, is_on_gpu: bool) -> None:
    """Also on a GPU, where `validate` runs the job that it has simulated."""

    def in_models(module: Any) -> None:
        @around(module.PreTrainedModel, "__init__")
        def build(init: Function, model: Any, config: Any, *rest: Any, **options: Any) -> None:
            if "flash" in str(getattr(config, "_attn_implementation", "")):
                note("PyTorch's attention took the place of FlashAttention")
                config._attn_implementation = "sdpa" if model._supports_sdpa else "eager"
            init(model, config, *rest, **options)

        load = module.PreTrainedModel.from_pretrained.__func__

        def from_pretrained(cls: type, *arguments: Any, **options: Any) -> Any:
            # ZeRO-3 refuses any map, here as on GPUs.
            if options.get("device_map") is not None and not module.is_deepspeed_zero3_enabled():
                note("from_pretrained's device_map was the CPU")
                options["device_map"] = None
            return passed_on(load, cls, *arguments, **options)

        if not is_on_gpu:
            wrapped = functools.wraps(load)(from_pretrained)
            module.PreTrainedModel.from_pretrained = classmethod(wrapped)

    def in_quantizers(module: Any) -> None:
        def refuse(_: type, /, config: Any, **__: object) -> None:
            method = getattr(config, "quant_method", None) or config.get("quant_method")
            raise failures.UnsupportedError(
                f"the model is quantized by {getattr(method, 'value', method)}, which needs a GPU; "
                "without its quantization_config the rest of the job can be checked"
            )

        module.AutoHfQuantizer.from_config = classmethod(refuse)

    def in_arguments(module: Any) -> None:
        @around(module.TrainingArguments, "__post_init__")
        def complete(run: Function, arguments: Any) -> None:
            if getattr(arguments, "use_liger_kernel", False):
                note("the model's own layers took the place of Liger's kernels")
                arguments.use_liger_kernel = False
            run(arguments)

    when_imported("transformers.modeling_utils", in_models)
    when_imported("transformers.quantizers.auto", in_quantizers)
    when_imported("transformers.training_args", in_arguments)
