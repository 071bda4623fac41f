"""What the server imports before it forks, so that the ranks share it."""

import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import os
import pkgutil
import re
import signal
import sys
import time
from pathlib import Path
from typing import NoReturn

from shardsim import accommodations, failures
from shardsim.channel import Channel
from shardsim.launch import command, imports, isolation, uploads
from shardsim.link import Link
from shardsim.protocol import Message
from shardsim.releases import SetupError
from shardsim.sharing import PROCESS_BYTES

# Measured: a Trainer's rank takes about twice what a scenario's does, or this with a tokenizer.
PRETRAINED_BYTES = 200 << 20
# These import more on first use, which would take each rank seconds and tens of megabytes.
LAZY_MODULES = {
    "torch": [
        "shardsim.process_groups",
        "torch._dynamo",
        "torch.profiler._cupti_monitor",
        "torch._subclasses.schema_check_mode",
        "torch.utils.serialization",
        "torch.utils.checkpoint",
    ],
    "transformers": ["transformers.integrations.deepspeed", "transformers.modeling_utils"],
}


class Libraries:
    def __init__(self, scratch: str, *, has_gpus: bool = False) -> None:
        self.scratch = scratch
        accommodations.before_imports(scratch, has_gpus=has_gpus)
        from shardsim.memory import Poisoner

        self.poisoner = Poisoner()
        # What a rank that is not forked has to repeat.
        self.loaded: dict[str, None] = {}
        self.variables: dict[str, str] = {}  # That the job's command sets.
        self.is_offline: bool | None = None  # None while no upload is withheld.

    def versions(self) -> dict[str, str]:
        found: dict[str, str] = {}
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

    def load(self, names: list[str], *, optional: bool) -> None:
        """A name may also be that of a class, which its package imports on first use."""
        self.loaded |= dict.fromkeys(names)
        for name in dict.fromkeys(names):
            try:
                pkgutil.resolve_name(name)
            except Exception:
                if not optional:
                    raise
        from shardsim.adapters import ADAPTERS

        for table in (LAZY_MODULES, *(adapter.lazy_modules for adapter in ADAPTERS)):
            for lazy in [it for name in table if name in sys.modules for it in table[name]]:
                with contextlib.suppress(ImportError):  # Releases differ.
                    importlib.import_module(lazy)

    def read_command(self, request: Message) -> Message:
        self._withhold_uploads(request)
        try:
            variables, words = command.split_variables(request["words"])
            found = command.read(words)
        except command.CommandError as error:
            return {"complaint": str(error)}
        except ImportError as error:
            raise SetupError(f"{sys.executable} cannot read the command: {error}") from None
        if found.is_module and imports.file_of(found.script) is None:
            return {"complaint": f"{sys.executable} has no module {found.script} to run"}
        # accelerate gives the whole environment.
        self.variables = variables | dict(found.variables.items() - os.environ.items())
        os.environ.update(found.variables)
        if "PYTHONPATH" in found.variables:
            sys.path += [it for it in os.environ["PYTHONPATH"].split(":") if it not in sys.path]
        return vars(found) | {"variables": None, "ranks": found.ranks()}

    def load_for(self, launch: Message) -> Message:
        """Returns what the script's ranks should be told."""
        try:
            module = launch["script"] if launch["is_module"] else ""
            file = imports.file_of(module) if module else None
            survey = imports.survey(file or Path(launch["script"]), module)
        except (SyntaxError, ValueError) as error:
            line = getattr(error, "lineno", None) or 0
            return {"syntax_error": getattr(error, "msg", str(error)), "line": line}
        is_offline = not launch["allows_network"]
        self.isolate = functools.partial(
            isolation.create, self.scratch, network=is_offline, arguments=launch["arguments"]
        )
        settings: Message = {"isolation": self.isolate(files=not launch["allows_writes"])}
        self._withhold_uploads(launch)
        self.load(["shardsim.rank"], optional=False)
        self.load(survey.names, optional=True)
        # A configuration's class may be all that a script says of the model that it builds.
        configs = [name for name in survey.names if re.match(r"transformers\.\w+Config$", name)]
        self.load([name.removesuffix("Config") + "Model" for name in configs], optional=True)
        if survey.loads_pretrained:
            with contextlib.suppress(
                ImportError, AttributeError
            ):  # It compiles a thousand patterns.
                importlib.import_module(
                    "transformers.conversion_mapping"
                ).get_checkpoint_conversion_mapping("")
        return settings | {
            "speaks_of_gpus": survey.speaks_of_gpus,
            "process_bytes": PRETRAINED_BYTES if survey.loads_pretrained else 2 * PROCESS_BYTES,
            "scratch": self.scratch,
            "started": time.time(),
        }

    def _withhold_uploads(self, request: Message) -> None:
        """Once, though a campaign's server runs thousands of scripts."""
        if self.is_offline is None:
            self.is_offline = not request["allows_network"]
            uploads.withhold(is_offline=self.is_offline)

    def isolate_again(self) -> Message | None:
        """None where namespaces are off, and the user has done without them."""
        try:
            return self.isolate(files=True)
        except SetupError:
            return None

    def be_rank(self, channel: Channel, place: Message, terminal: tuple[int, int]) -> NoReturn:
        link = Link(channel, place)
        # Or a data loader's worker would keep the channel open after the rank's death.
        os.register_at_fork(after_in_child=channel.socket.close)
        # The simulator asks a rank that is late where it is.
        signal.signal(
            signal.SIGUSR2, lambda *_: link.leave({"do": "stack", "text": failures.current_stack()})
        )
        self.poisoner.byte = link.poison
        accommodations.in_rank(link)
        importlib.import_module("shardsim.rank").serve(link, place["settings"], terminal)
        os._exit(0)
