"""What the gate runs. Each stage is meant to take a few minutes."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from release_commands import ROOT, Commands, StageError

SCENARIOS = sorted([*ROOT.glob("regressions/*.yaml"), *ROOT.glob("scenarios/examples/*.yaml")])
SCENARIOS_IN_A_STAGE = 15
CASES_IN_A_STAGE = 25
SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
COMPARISONS = {
    "operators": "regressions/on_gpu/operators_test.py",
    "streams": "python/shardsim/streams/rules_test.py",
    "memory": "regressions/on_gpu/memory_test.py",
}
SEVERAL_GPUS = "it needs several GPUs"  # As conftest.py gives it.


@dataclass
class Stage:
    name: str
    work: Callable[[Commands], Any]  # Returns the result, or raises StageError.
    target: str = "release_programs"  # What must be built first.


def node_sizes(gpus: int) -> list[int]:
    """Of virtual nodes. Without a way to cut equal ones of several GPUs, the last is short."""
    sizes = [size for size in range(gpus - 1, 1, -1) if gpus % size == 0]
    return sizes or [(gpus + 1) // 2]


def judge_tests(junit: str, gpus: int) -> dict[str, Any]:
    passed = 0
    not_tried = []
    wrong = []
    results = ElementTree.fromstring(junit)
    for case in results.iter("testcase"):
        outcome = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
        if outcome is None:
            passed += 1
        elif gpus == 1 and outcome.get("message") == SEVERAL_GPUS:
            not_tried.append(case.get("name"))
        else:
            wrong.append(f"{case.get('name')}: {outcome.tag}: {outcome.get('message', '')[:300]}")
    if wrong or passed == 0:
        raise StageError("\n".join(wrong) or "no test ran")
    figures = {it.attrib["name"]: it.get("value") for it in results.iter("property")}
    return {"passed": passed, "not_tried": not_tried, **figures}


def judge_validations(reports: list[Any]) -> dict[str, Any]:
    wrong = [report for report in reports if report["verdict"] != "pass"]
    # At this size, a fault may have nowhere to fire, or the expected finding no cause.
    unsuited = [
        report
        for report in wrong
        if report["real"]
        and not (
            report["difference"]
            or report["notes"]
            or report["real"]["findings"]
            or report["simulated"]["findings"]
        )
    ]
    if len(wrong) > len(unsuited) or len(wrong) == len(reports):
        raise StageError(json.dumps([each for each in wrong if each not in unsuited][:3], indent=1))
    return {
        "passed": len(reports) - len(wrong),
        "unsuited": [Path(each["scenario"]).name for each in unsuited],
    }


def measure(command: list[object], commands: Commands) -> Any:
    return json.loads(commands.run(*command))


def last_line(command: list[object], commands: Commands) -> str:
    return commands.run(*command).splitlines()[-1]


@dataclass
class Gate:
    programs: Path
    out: Path
    gpus: int
    cases: int

    def stages(self) -> Iterator[Stage]:
        yield from self._kernels()
        yield from self._scenarios("mpi-dp4-node2", ["--backend", "mpi", "--device", "cuda"], 4, 2)
        yield from self._cases("mpi", ["--backend", "mpi", "--device", "cuda"], 4)
        for size in node_sizes(self.gpus):
            name = f"nccl-dp{self.gpus}-node{size}"
            yield from self._scenarios(name, ["--backend", "nccl"], self.gpus, size)
        yield from self._cases("nccl", ["--backend", "nccl"], self.gpus)
        yield Stage("tests-library", partial(self._test, "engine"))
        yield Stage("tests-validate", partial(self._test, "cli/validate_test.py"))
        yield Stage("tests-frameworks", partial(self._test, "cli/validate_nccl_test.py"))
        for name, path in COMPARISONS.items():
            yield Stage(f"compare-{name}", partial(self._test, path))

    def _kernels(self) -> Iterator[Stage]:
        program = self.programs / "cuda_kernels"
        tests: list[object] = [program, "--gtest_brief=1"]
        yield Stage("kernels", partial(last_line, tests), program.name)
        yield Stage("bench-kernels", partial(measure, [program, "--benchmark"]), program.name)
        peer: list[object] = [sys.executable, "kernels/cuda/torch_bench.py"]
        yield Stage("bench-pytorch", partial(measure, peer), program.name)
        for tool in SANITIZERS:
            # One test provokes errors, and another fills gigabytes.
            command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", 1, *tests]
            command.append("--gtest_filter=-*Failures*:*OnRealGpu*")
            yield Stage(f"sanitize-{tool}", partial(last_line, command), program.name)

    def _scenarios(self, name: str, backend: list[str], dp: int, node_size: int) -> Iterator[Stage]:
        hpz = node_size if dp % node_size == 0 else 1
        flags = [
            *backend,
            "--dp",
            dp,
            "--ranks-per-node",
            node_size,
            "--hpz",
            hpz,
            "--processes",
            dp,
        ]

        def work(files: list[Path], commands: Commands) -> Any:
            reports = self._validate([*files, *flags], commands)
            return judge_validations(reports if isinstance(reports, list) else [reports])

        count = -(-len(SCENARIOS) // SCENARIOS_IN_A_STAGE)
        for index in range(count):
            yield Stage(f"{name}-{index + 1}", partial(work, SCENARIOS[index::count]))

    def _cases(self, name: str, backend: list[str], processes: int) -> Iterator[Stage]:
        def work(seed: int, count: int, commands: Commands) -> Any:
            flags = ["--cases", count, "--seed", seed, *backend, "--processes", processes]
            report = self._validate(flags, commands)
            if report["verdict"] != "pass":
                raise StageError(json.dumps(report, indent=1)[:6000])
            return report

        for seed, first in enumerate(range(0, self.cases, CASES_IN_A_STAGE), 1):
            count = min(CASES_IN_A_STAGE, self.cases - first)
            yield Stage(f"{name}-cases-{seed}", partial(work, seed, count))

    def _validate(self, arguments: list[object], commands: Commands) -> Any:
        folder = self.out / "runs" / commands.log.stem
        command = [self.programs / "shardsim", "validate", *arguments, "--json", "--out", folder]
        if not (text := commands.run(*command, accepted=(0, 1, 2, 3))):
            raise StageError(f"validate gave no report; see {commands.log}")
        return json.loads(text)

    def _test(self, path: str, commands: Commands) -> dict[str, Any]:
        junit = commands.log.with_suffix(".xml")
        junit.unlink(missing_ok=True)
        pytest = [sys.executable, "-m", "pytest", path, "-m", "gpu", f"--gpus={self.gpus}"]
        binary = f"SHARDSIM_BINARY={self.programs / 'shardsim'}"
        commands.run(
            "env", binary, *pytest, f"--junitxml={junit}", "-ojunit_family=xunit1", accepted=(0, 1)
        )
        if not junit.exists():
            raise StageError(f"pytest did not run; {sys.executable} needs it")
        return judge_tests(junit.read_text(), self.gpus)
