"""Runs all that needs a GPU, and writes one report.

The exit code is 0 only if every step passed. A skipped test is a failure, except that a machine
with one GPU cannot try what needs several, which the report then says.
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parent.parent
SCENARIOS = [ROOT / "regressions", ROOT / "scenarios/examples"]
SANITIZERS = ["memcheck", "racecheck", "synccheck", "initcheck"]
STEP_SECONDS = 7200
SEVERAL_GPUS = "it needs several GPUs"  # As conftest.py gives it.
ONE_GPU = "several GPUs were not tried: NCCL ran on one rank, which was not killed or stalled"


class StepError(Exception):
    pass


@dataclass
class Step:
    name: str
    passed: bool
    seconds: float
    result: Any


def run(*command: object, accepted: tuple[int, ...] = (0,)) -> str:
    words = [str(word) for word in command]
    try:
        done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, timeout=STEP_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise StepError(str(error)) from error
    if done.returncode not in accepted:
        ending = (done.stdout[-2000:] + done.stderr[-2000:]).strip()
        raise StepError(f"{Path(words[0]).name} exited with {done.returncode}\n{ending}")
    return done.stdout.strip()


def ask(*command: object) -> str | None:
    try:
        return run(*command)
    except StepError:
        return None


def describe_machine() -> dict[str, Any]:
    def of_torch(expression: str) -> str | None:
        return ask(sys.executable, "-c", f"import torch; print({expression})")

    def of_gpus(field: str) -> list[str]:
        return (
            ask("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader") or ""
        ).splitlines()

    def line_of(command: str, index: int) -> str | None:
        text = ask(command, "--version")
        return text.splitlines()[index] if text else None

    return {
        "revision": ask("git", "describe", "--always", "--dirty"),
        "gpus": of_gpus("name"),
        "usable_gpus": int(of_torch("torch.cuda.device_count()") or 0),
        "driver": next(iter(of_gpus("driver_version")), None),
        "nvcc": line_of("nvcc", -1),
        "compute_sanitizer": line_of("compute-sanitizer", -1),
        "mpi": line_of("mpirun", 0),
        "torch": of_torch("torch.__version__"),
        "torch_cuda": of_torch("torch.version.cuda"),
        "nccl": of_torch("'.'.join(map(str, torch.cuda.nccl.version()))"),
    }


def node_sizes(gpus: int) -> list[int]:
    """Of virtual nodes. Without a way to cut equal ones of several GPUs, the last is short."""
    sizes = [size for size in range(gpus - 1, 1, -1) if gpus % size == 0]
    return sizes or [(gpus + 1) // 2]


def judge_tests(junit: str, gpus: int) -> dict[str, Any]:
    passed = 0
    not_tried = []
    wrong = []
    for case in ElementTree.fromstring(junit).iter("testcase"):
        outcome = next((each for each in case if each.tag in ("failure", "error", "skipped")), None)
        if outcome is None:
            passed += 1
        elif gpus == 1 and outcome.get("message") == SEVERAL_GPUS:
            not_tried.append(case.get("name"))
        else:
            wrong.append(f"{case.get('name')}: {outcome.tag}: {outcome.get('message', '')[:300]}")
    if wrong or passed == 0:
        raise StepError("\n".join(wrong) or "no test ran")
    return {"passed": passed, "not_tried": not_tried}


@dataclass
class Gate:
    programs: Path
    out: Path
    gpus: int
    cases: int

    def steps(self) -> Iterator[tuple[str, Callable[[], Any]]]:
        yield "kernel tests", self.test_kernels
        for tool in SANITIZERS:
            yield f"kernel tests under {tool}", partial(self.sanitize_kernels, tool)
        yield (
            "kernel benchmarks",
            partial(self.measure, self.programs / "cuda_kernels", "--benchmark"),
        )
        yield (
            "PyTorch's fused AdamW",
            partial(self.measure, sys.executable, "kernels/cuda/torch_bench.py"),
        )

        shared = ["--backend", "mpi", "--device", "cuda"]
        yield "MPI, 4 ranks on shared GPUs", partial(self.validate_scenarios, shared, 4, 2)
        yield "MPI, generated cases", partial(self.validate_cases, shared, 4)
        nccl = ["--backend", "nccl"]
        for size in node_sizes(self.gpus):
            name = f"NCCL, {-(-self.gpus // size)}x{size}"
            yield name, partial(self.validate_scenarios, nccl, self.gpus, size)
        yield "NCCL, generated cases", partial(self.validate_cases, nccl, self.gpus)
        yield "the library, with killed and stalled ranks", self.test_ranks

    def test_kernels(self) -> str:
        return run(self.programs / "cuda_kernels", "--gtest_brief=1").splitlines()[-1]

    def sanitize_kernels(self, tool: str) -> str:
        # One test provokes errors, and another fills gigabytes.
        tests = [
            self.programs / "cuda_kernels",
            "--gtest_brief=1",
            "--gtest_filter=-*Failures*:*OnRealGpu*",
        ]
        return run("compute-sanitizer", "--tool", tool, "--error-exitcode", 1, *tests).splitlines()[
            -1
        ]

    def measure(self, *command: object) -> Any:
        return json.loads(run(*command))

    def shardsim(self, *arguments: object) -> Any:
        text = run(
            self.programs / "shardsim",
            *arguments,
            "--json",
            "--out",
            self.out / "runs",
            accepted=(0, 1, 2, 3),
        )
        if not text:
            raise StepError(f"shardsim {' '.join(map(str, arguments))} gave no report")
        return json.loads(text)

    def validate_scenarios(self, backend: list[str], dp: int, node_size: int) -> dict[str, Any]:
        size = [
            "--dp",
            dp,
            "--ranks-per-node",
            node_size,
            "--hpz",
            node_size if dp % node_size == 0 else 1,
        ]
        reports = self.shardsim("validate", *SCENARIOS, *backend, *size, "--processes", dp)
        reports = reports if isinstance(reports, list) else [reports]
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
            raise StepError(
                json.dumps([each for each in wrong if each not in unsuited][:3], indent=1)
            )
        return {
            "passed": len(reports) - len(wrong),
            "unsuited": [Path(each["scenario"]).name for each in unsuited],
        }

    def validate_cases(self, backend: list[str], processes: int) -> Any:
        report = self.shardsim(
            "validate", "--cases", self.cases, *backend, "--processes", processes
        )
        if report["verdict"] != "pass":
            raise StepError(json.dumps(report, indent=1)[:6000])
        return report

    def test_ranks(self) -> dict[str, Any]:
        junit = self.out / "tests.xml"
        junit.unlink(missing_ok=True)
        pytest = [
            sys.executable,
            "-m",
            "pytest",
            "engine",
            "cli/validate_test.py",
            "-m",
            "gpu",
            f"--gpus={self.gpus}",
        ]
        said = run(
            "env",
            f"SHARDSIM_BINARY={self.programs / 'shardsim'}",
            *pytest,
            f"--junitxml={junit}",
            accepted=(0, 1),
        )
        if not junit.exists():
            raise StepError(f"pytest did not run; {sys.executable} needs it\n{said}")
        return judge_tests(junit.read_text(), self.gpus)


def attempt(name: str, work: Callable[[], Any]) -> Step:
    begin = time.monotonic()
    try:
        passed, result = True, work()
    except StepError as error:
        passed, result = False, str(error)
    step = Step(name, passed, round(time.monotonic() - begin, 1), result)
    print(f"{'PASS' if passed else 'FAIL'} {name} ({step.seconds} s)")
    text = result if isinstance(result, str) else json.dumps(result)
    print("".join(f"  {line}\n" for line in text.splitlines()[:20]), end="", flush=True)
    return step


def require_machine(programs: Path | None, wanted: int, usable: int) -> str:
    if programs is None:
        raise StepError("the build failed")
    if not (programs / "cuda_kernels").exists():
        raise StepError("the build found no CUDA toolkit, so every GPU test would be skipped")
    if usable == 0:
        raise StepError("PyTorch can use no GPU, so every GPU test would be skipped")
    if wanted > usable:
        raise StepError(f"--gpus is {wanted}, and PyTorch can use {usable}")
    return f"GPUs in use: {wanted} of {usable}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/release", description=__doc__)
    parser.add_argument("--gpus", type=int, metavar="N", help="how many to use (default: all)")
    parser.add_argument(
        "--cases", type=int, default=100, metavar="N", help="generated ones (default: 100)"
    )
    parser.add_argument(
        "--only",
        default="",
        metavar="TEXT",
        help="the steps with this in their names; never a pass",
    )
    parser.add_argument("--out", type=Path, default=ROOT / "out/release", metavar="DIR")
    parser.add_argument("--programs", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if (arguments.gpus is not None and arguments.gpus < 1) or arguments.cases < 1:
        parser.error("--gpus and --cases must be 1 or more")
    out: Path = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)

    machine = describe_machine()
    gpus: int = arguments.gpus or machine["usable_gpus"]
    notes = [ONE_GPU] if gpus == 1 else []
    steps: list[Step] = []

    def write(verdict: str) -> None:
        report = {
            "format": 1,
            "verdict": verdict,
            "machine": machine,
            "notes": notes,
            "steps": list(map(asdict, steps)),
        }
        (out / "report.json").write_text(json.dumps(report, indent=2) + "\n")

    steps.append(
        attempt(
            "the build and the GPUs",
            partial(require_machine, arguments.programs, gpus, machine["usable_gpus"]),
        )
    )
    if steps[0].passed:
        for name, work in Gate(arguments.programs, out, gpus, arguments.cases).steps():
            write("inconclusive")  # Should it be cut short.
            if arguments.only in name:
                steps.append(attempt(name, work))
    verdict = "inconclusive" if arguments.only else "pass"
    if not all(step.passed for step in steps):
        verdict = "fail"
    write(verdict)
    print(*notes, f"{verdict.upper()}: {out / 'report.json'}", sep="\n")
    return {"pass": 0, "fail": 1, "inconclusive": 3}[verdict]


if __name__ == "__main__":
    sys.exit(main())
