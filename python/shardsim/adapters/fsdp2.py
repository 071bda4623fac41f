"""FSDP2. Its collectives get the names of their parameters, and its values are not followed."""

from typing import ClassVar

from shardsim.adapter import Adapter


class Fsdp2Adapter(Adapter):
    lazy_modules: ClassVar = {"torch": ["torch.distributed.tensor", "torch.distributed.fsdp"]}
    starters: ClassVar = {
        "foreach_all_gather": ("weights", "fsdp_params"),
        "foreach_reduce": ("gradients", "fsdp_params"),
    }

    @staticmethod
    def name_of(value: object) -> str:
        return getattr(value, "_param_fqn", None) or ""
