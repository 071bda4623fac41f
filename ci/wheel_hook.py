"""Hatchling's hook that puts the program and its files into the wheel. pyproject.toml names it."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUILD = """
set -euo pipefail
source ci/setup.sh
build shardsim
cmake --install "$build" --component program --strip --prefix "$1"
"""


def build_environment() -> dict[str, str]:
    """The interpreter that pip installs for comes first, and is not isolated from its PyTorch."""
    isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
    environment = {name: value for name, value in os.environ.items() if name not in isolation}
    environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return environment


class ProgramHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.staging = tempfile.TemporaryDirectory()
        command = ["bash", "-c", BUILD, "bash", self.staging.name]
        subprocess.run(command, cwd=self.root, env=build_environment(), check=True)
        for folder in Path(self.staging.name).iterdir():
            build_data["shared_data"][str(folder)] = folder.name
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.staging.cleanup()
