"""The gate's report, to which each call adds its stages."""

import hashlib
import json
from pathlib import Path
from typing import Any

from release_commands import ROOT

# All that can change a result.
SOURCES = (
    "ci cli cmake engine examples harness kernels planning property_tests python regressions "
    "scenarios sim support CMakeLists.txt CMakePresets.json conftest.py"
)
ONE_GPU = "several GPUs are not tried: NCCL gets one rank, which is not killed or stalled"


def digest_of_source() -> str:
    """Without Git, which a machine that was sent a copy of the files may not have."""
    digest = hashlib.sha256()
    for source in (ROOT / name for name in SOURCES.split()):
        for file in sorted([source, *source.rglob("*")]):
            if file.is_file() and "__pycache__" not in file.parts:
                digest.update(bytes(file.relative_to(ROOT)) + b"\0" + file.read_bytes())
    return digest.hexdigest()[:16]


class Report:
    """A result counts only for the `inputs` that gave it. Others are kept, as outdated."""

    def __init__(
        self, file: Path, stages: list[str], inputs: dict[str, Any], machine: dict[str, Any]
    ) -> None:
        self.file, self.stages, self.inputs, self.machine = file, stages, inputs, machine
        earlier = json.loads(file.read_text()) if file.exists() else {"steps": []}
        if "steps" not in earlier:
            raise ValueError("it is not the gate's report")
        steps = [*earlier.get("outdated", []), *earlier["steps"]]
        self.steps = {it["name"]: it for it in steps if it.get("inputs") == inputs}
        self.outdated = [it for it in steps if it.get("inputs") != inputs]
        self.notes = [ONE_GPU] if inputs["gpus"] == 1 else []

    def has_passed(self, name: str) -> bool:
        return name in self.steps and self.steps[name]["passed"]

    def verdict_on(self, names: list[str]) -> str:
        if any(name in self.steps and not self.has_passed(name) for name in names):
            return "fail"
        return "pass" if all(map(self.has_passed, names)) else "inconclusive"

    def add(self, name: str, passed: bool, seconds: float, result: Any) -> None:
        outcome = {"name": name, "passed": passed, "seconds": round(seconds, 1), "result": result}
        self.steps[name] = outcome | {"inputs": self.inputs, "machine": self.machine}
        self.write()

    def write(self) -> None:
        report = {
            "format": 1,
            "verdict": self.verdict_on(self.stages),
            "machine": self.machine,
            "notes": self.notes,
            "pending": [name for name in self.stages if name not in self.steps],
            "steps": [self.steps[name] for name in self.stages if name in self.steps],
            "outdated": self.outdated,
        }
        partial = self.file.with_suffix(".partial")
        partial.write_text(json.dumps(report, indent=2) + "\n")
        partial.replace(self.file)
