"""Runs all that needs a GPU, in stages of under 10 minutes that add up to one report.

A call goes on where the last one with that --out stopped, and tries failed stages again. Its exit
code is 0 if all the stages that it was asked for have passed, 1 if one has failed, and 3 if some
are left. A skipped test is a failure, except that a machine with one GPU cannot try what needs
several, which the report then says.
"""

import argparse
import contextlib
import json
import math
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from release_commands import GRACE_SECONDS, ROOT, Commands, OutOfTimeError, StageError
from release_report import Report, digest_of_source
from release_stages import Gate, Stage

STAGE_SECONDS = 540
NO_GPU = "PyTorch can use no GPU, so every GPU test would be skipped"
OF_TORCH = """
import json, torch
has_cuda = torch.version.cuda is not None
print(json.dumps({
    "usable_gpus": torch.cuda.device_count(),
    "torch": torch.__version__,
    "torch_cuda": torch.version.cuda,
    "nccl": ".".join(map(str, torch.cuda.nccl.version())) if has_cuda else None,
}))
"""


def describe_machine() -> dict[str, Any]:
    def ask(*command: str) -> list[str]:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            said = subprocess.check_output(
                command, cwd=ROOT, stderr=subprocess.DEVNULL, text=True, timeout=120
            )
            return said.splitlines()
        return []

    def line(index: int, *command: str) -> str | None:
        return lines[index] if (lines := ask(*command)) else None

    of_gpus = ["nvidia-smi", "--format=csv,noheader"]
    return {
        "revision": line(0, "git", "describe", "--always", "--dirty"),
        "gpus": ask(*of_gpus, "--query-gpu=name"),
        "driver": line(0, *of_gpus, "--query-gpu=driver_version"),
        "nvcc": line(-1, "nvcc", "--version"),
        "compute_sanitizer": line(-1, "compute-sanitizer", "--version"),
        "mpi": line(0, "mpirun", "--version"),
        **json.loads(line(-1, sys.executable, "-c", OF_TORCH) or '{"usable_gpus": 0}'),
    }


def build(target: str, commands: Commands) -> None:
    commands.run("bash", "-euc", 'source ci/setup.sh && build "$1"', "build", target)


def within_a_stage(work: Callable[[Commands], Any], log: Path, end: float) -> Any:
    print(f"RUN  {log.stem}", flush=True)
    log.parent.mkdir(exist_ok=True)
    log.write_text("")
    return work(Commands(log, min(end, time.monotonic() + STAGE_SECONDS)))


def run_stages(stages: list[Stage], report: Report, end: float) -> None:
    """Until `end`. A stage that this cuts short has no result, and a build goes on next time."""
    logs = report.file.parent / "logs"
    built = set()
    for stage in stages:
        begin = time.monotonic()
        try:
            if stage.target not in built:
                log = logs / f"build-{stage.target}.log"
                within_a_stage(partial(build, stage.target), log, end)
                built.add(stage.target)
                begin = time.monotonic()
            passed, result = True, within_a_stage(stage.work, logs / f"{stage.name}.log", end)
        except StageError as error:
            is_cut_short = time.monotonic() >= end or stage.target not in built
            if isinstance(error, OutOfTimeError) and is_cut_short:
                return
            passed, result = False, str(error)
        seconds = time.monotonic() - begin
        report.add(stage.name, passed, seconds, result)
        print(f"{'PASS' if passed else 'FAIL'} {stage.name} ({seconds:.1f} s)")
        text = result if isinstance(result, str) else json.dumps(result)
        print("".join(f"  {it[:500]}\n" for it in text.splitlines()[:21]), end="", flush=True)
        if stage.target not in built:
            return


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="ci/release", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=ROOT / "out/release", metavar="DIR", help="for the report")
    add("--only", default="", metavar="TEXT", help="the stages whose names begin with this")
    add("--minutes", type=float, default=math.inf, metavar="N", help="stop within this time")
    add("--gpus", type=int, metavar="N", help="how many to use (default: all)")
    add("--cases", type=int, default=100, metavar="N", help="generated ones (default: 100)")
    add("--programs", type=Path, help=argparse.SUPPRESS)
    return parser


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_args()
    if (arguments.gpus is not None and arguments.gpus < 1) or arguments.cases < 1:
        parser.error("--gpus and --cases must be 1 or more")
    if not arguments.minutes > 0:
        parser.error("--minutes must be more than 0")
    end = time.monotonic() + 60 * arguments.minutes - GRACE_SECONDS

    machine = describe_machine()
    usable = machine["usable_gpus"]
    gpus = arguments.gpus or max(usable, 1)
    if gpus > usable > 0:
        parser.error(f"--gpus is {gpus}, and PyTorch can use {usable}")
    out: Path = arguments.out.resolve()
    stages = list(Gate(arguments.programs, out, gpus, arguments.cases).stages())
    names = [it.name for it in stages]
    if not (asked := [name for name in names if name.startswith(arguments.only)]):
        parser.error(f"no stage begins with {arguments.only!r}; they are {', '.join(names)}")
    inputs = {"source": digest_of_source(), "gpus": gpus, "cases": arguments.cases}
    try:
        out.mkdir(parents=True, exist_ok=True)
        report = Report(out / "report.json", names, inputs, machine)
        report.write()
    except (OSError, ValueError) as error:
        parser.error(f"{out / 'report.json'}: {error}; name another --out")

    left = [it for it in stages if it.name in asked and not report.has_passed(it.name)]
    if left and usable == 0:
        report.add(left[0].name, False, 0, NO_GPU)
        print(NO_GPU)
    else:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            run_stages(left, report, end)
    verdict = report.verdict_on(asked)
    counts = f"{sum(map(report.has_passed, names))} of all {len(names)} stages have passed"
    print(*report.notes, f"{verdict.upper()}: {counts}; see {report.file}", sep="\n")
    return {"pass": 0, "fail": 1, "inconclusive": 3}[verdict]


if __name__ == "__main__":
    sys.exit(main())
