"""What the host imports before it forks, so that the ranks share it."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import os
from pathlib import Path
from typing import NoReturn

from shardsim import accommodations
from shardsim.channel import Channel, Message
from shardsim.link import Link

# These import more on first use, which would take each rank seconds and tens of megabytes.
LAZY_MODULES = {
    "torch": [
        "torch._dynamo",
        "torch._subclasses.schema_check_mode",
        "torch.distributed.tensor",
        "torch.distributed.fsdp",
        "torch.utils.serialization",
        "torch.utils.checkpoint",
    ],
    "deepspeed": [
        "deepspeed.comm.torch",
        "deepspeed.comm.mori",
        "deepspeed.compile.z3_eager_fallback",
        "deepspeed.module_inject.auto_ep_folding",
        "deepspeed.module_inject.auto_ep_layer",
        "deepspeed.runtime.superoffload.superoffload_stage3",
        "deepspeed.runtime.zero.stage3",
        "deepspeed.utils.zero_to_fp32",
        "psutil",
        "shardsim.quantizer",
    ],
    "transformers": ["transformers.integrations.deepspeed", "transformers.modeling_utils"],
}


class Libraries:
    def __init__(self, scratch: str) -> None:
        accommodations.before_imports(scratch)
        # Old releases of DeepSpeed need its distutils, which a borrowed folder does not set up.
        with contextlib.suppress(ImportError):
            importlib.import_module("setuptools")
        from shardsim.memory import Poisoner

        self.poisoner = Poisoner()

    def versions(self) -> dict[str, str]:
        found = {}
        for name in ("torch", "deepspeed", "transformers", "peft", "accelerate"):
            spec = importlib.util.find_spec(name)
            if spec is None or spec.origin is None:
                continue
            # Only a checkout has this file, and it may lack any other record.
            of_checkout = Path(spec.origin).parent.with_name("version.txt")
            if name == "deepspeed" and of_checkout.is_file():
                found[name] = of_checkout.read_text().strip()
                continue
            try:
                found[name] = importlib.metadata.version(name)
            except importlib.metadata.PackageNotFoundError:
                found[name] = "unknown"
        return found

    def load(self, request: Message) -> None:
        for name in request["modules"]:
            try:
                importlib.import_module(name)
            except Exception:
                if not request["optional"]:
                    raise
                continue
            for lazy in LAZY_MODULES.get(name, []):
                with contextlib.suppress(ImportError):  # Releases differ.
                    importlib.import_module(lazy)

    def be_rank(self, channel: Channel, place: Message, terminal: tuple[int, int]) -> NoReturn:
        link = Link(channel, place)
        # Or a data loader's worker would keep the channel open after the rank's death.
        os.register_at_fork(after_in_child=channel.socket.close)
        self.poisoner.byte = link.poison
        accommodations.in_rank(link)
        importlib.import_module(place["role"]).serve(link, terminal)
        os._exit(0)
