"""Measures shardsim beside DeepSpeed and FSDP2, one after the other. Start it with ci/compare."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import campaigns
from shardsim import releases

HERE = Path(__file__).parent
HEADLINE = HERE.parents[1] / "scenarios/examples/hpz_2048.yaml"
LOCAL_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}
SCRIPTS = sorted((HERE.parents[1] / "examples/scripts").glob("*.py"))


def output_of(*command: object, **settings: str) -> str:
    words = list(map(str, command))
    result = subprocess.run(words, capture_output=True, text=True, env=os.environ | settings)
    if result.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{(result.stdout + result.stderr)[-3000:]}")
    return result.stdout


def ranks_in(output: str) -> list[Any]:
    return [json.loads(line) for line in output.splitlines() if re.match(r'\{.*"seconds"', line)]


def private_bytes_below(process: int) -> list[int]:
    """Of each descendant that has no children."""
    found = []
    with contextlib.suppress(OSError):
        lists = Path(f"/proc/{process}/task").glob("*/children")
        children = [int(child) for each in lists for child in each.read_text().split()]
        for child in children:
            found += private_bytes_below(child)
        if not children:
            pages = Path(f"/proc/{process}/smaps_rollup").read_text()
            found.append(1024 * sum(map(int, re.findall(r"^Private_\w+: +(\d+)", pages, re.M))))
    return found


class Comparison:
    def __init__(self, programs: Path, release: str) -> None:
        self.programs = programs
        self.release = release
        self.environment = releases.with_release(release)

    def peer(self, name: str, scenario: Path, ranks: int) -> list[Any]:
        command = (self.environment.python, HERE / "train.py", name, scenario, ranks)
        return ranks_in(output_of(*command, PYTHONPATH=str(self.environment.deepspeed)))

    def benchmark(self, program: str, names: str, repetitions: int) -> list[Any]:
        """The medians."""
        flags = (f"filter={names}", f"repetitions={repetitions}", "format=json")
        runs = output_of(self.programs / program, *(f"--benchmark_{it}" for it in flags))
        return [it for it in json.loads(runs)["benchmarks"] if it.get("aggregate_name") == "median"]

    def speed(self) -> None:
        self.simulation()
        self.rank_step()
        self.cases()
        self.dequantization()
        self.first_verdict()

    def simulation(self) -> None:
        print(f"{HEADLINE.name} at dp=64. Only shardsim's time includes building and checks.")
        ours = self.benchmark("scaling_bench", "hpz_2048_on_64", 9)[0]["real_time"]
        print(f"  {'shardsim':28}{ours:7.2f} s")
        peers = {"deepspeed": f"DeepSpeed {self.release} over Gloo", "fsdp2": "FSDP2 on threads"}
        for name, title in peers.items():
            theirs = max(sum(rank["seconds"]) for rank in self.peer(name, HEADLINE, 64))
            print(f"  {title:28}{theirs:7.2f} s, {theirs / ours:.0f} times as long")

    def rank_step(self) -> None:
        print(
            "A rank's step with its checks, in unsharded steps on the same and on stock operators."
        )
        for row in self.benchmark("rank_step_bench", "rank_step", 3):
            title = row["name"].split("/")[1].replace(":", "=")
            print(f"  {title:28}{row['ratio']:7.2f}, {row['ratio_to_stock']:.2f}")

    def cases(self) -> None:
        print(
            f"The same generated cases on {campaigns.WORKERS} workers, each program twice in turn."
        )
        programs = {campaigns.RELEASE: campaigns.build_release(), "now": self.programs / "shardsim"}
        cases = campaigns.draw_cases(self.programs, 3000)
        seconds, passed = dict.fromkeys(programs, 0.0), dict.fromkeys(programs, 0)
        for name in [*programs, *reversed(programs)]:
            taken, passed[name] = campaigns.run_cases(
                programs[name], cases, is_release=name == campaigns.RELEASE
            )
            seconds[name] += taken / 2
        for name, taken in seconds.items():
            rate, ratio = 60 * len(cases) / taken, seconds[campaigns.RELEASE] / taken
            print(f"  {name:28}{rate:7.0f} a minute, {ratio:.2f} times; {passed[name]} passed")

    def dequantization(self) -> None:
        print("Speed of dequantization from 8 bits, over ATen's and over a copy of its output.")
        for row in self.benchmark("aten_bench", "dequantize/qwz", 5):
            peer, numel = re.findall(r"beside_([a-z]+).*numel:(\d+)", row["name"])[0]
            print(f"  {f'{peer}, {numel} elements':28}{row['speedup']:7.2f}")

    def first_verdict(self) -> None:
        job = HERE / "small_job.py"
        print(f"{job.name} at dp=8, from the command's start to its end.")
        ours, _ = self.launch("--dp", 8, job)
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun = [self.environment.python, "-m", "torch.distributed.run", *meeting]
        settings = {"DS_ACCELERATOR": "cpu", "GLOO_SOCKET_IFNAME": "lo"}
        start = time.perf_counter()
        output_of(
            *torchrun,
            "--nproc-per-node=8",
            job,
            PYTHONPATH=str(self.environment.deepspeed),
            **settings,
        )
        theirs = time.perf_counter() - start
        print(f"  {'launch, with every check':28}{ours:7.2f} s")
        print(f"  {'torchrun over Gloo':28}{theirs:7.2f} s, {theirs / ours:.2f} times as long")

    def training(self) -> None:
        print("SmolLM2-135M in fp32 on 2 processes: the median step, and a rank's peak memory.")
        scenario = HERE / "smollm2.yaml"
        command = ("mpirun", "--bind-to", "none", "-n", 2, self.programs / "mpi_step_bench")
        for title, ranks in (
            ("shardsim over MPI", ranks_in(output_of(*command, scenario, **LOCAL_MPI))),
            (f"DeepSpeed {self.release} over Gloo", self.peer("deepspeed", scenario, 2)),
        ):
            step = max(statistics.median(rank["seconds"][1:]) for rank in ranks)
            peak = max(rank["peak_bytes"] for rank in ranks) / 1e9
            growth = max(rank["peak_bytes"] - rank["idle_bytes"] for rank in ranks) / 1e9
            print(f"  {title:28}{step:7.2f} s, {peak:.2f} GB, {growth:.2f} GB more than idle")

    def memory(self) -> None:
        print(f"DeepSpeed {self.release} on the simulator, {HEADLINE.name} at dp=64.")
        flags = ["--dp", "64", "--target", f"deepspeed=={self.release}"]
        command = [str(self.programs / "shardsim"), "run", str(HEADLINE), *flags]
        peak = 0.0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
            while run.poll() is None:
                if len(ranks := private_bytes_below(run.pid)) >= 64:
                    peak = max(peak, statistics.mean(ranks))
                time.sleep(0.5)
        if run.returncode != 0:
            raise SystemExit(f"{' '.join(command)} did not pass")
        print(f"  {'private memory of a rank':28}{peak / 1e6:7.1f} MB")

    def checks(self) -> None:
        print("launch at dp=32, with every check and with --errors-only.")
        for script in SCRIPTS:
            full, _ = self.launch("--dp", 32, script)
            bare, _ = self.launch("--dp", 32, "--errors-only", script)
            print(f"  {script.name:28}{full:7.2f} s, {full / bare:.2f} times as long")

    def streams(self) -> None:
        print("launch at dp=4, over the same run in which no rank looks for races.")
        for script in SCRIPTS:
            full, checks = self.launch("--dp", 4, script)
            bare, others = self.launch("--dp", 4, script, PYTHONPATH=str(HERE / "without_streams"))
            assert "streams" not in others
            print(f"  {script.name:28}{checks.get('streams', 0):7} uses, {full / bare:.2f} times")

    def launch(self, *arguments: object, **settings: str) -> tuple[float, dict[str, int]]:
        """Its seconds, and the counts of its checks."""
        command = (self.programs / "shardsim", "launch", f"--target=deepspeed=={self.release}")
        start = time.perf_counter()
        report = json.loads(output_of(*command, "--json", *arguments, **settings))
        return time.perf_counter() - start, report["checks"]


def main() -> None:
    parts = ["speed", "training", "memory", "checks", "streams"]
    parser = argparse.ArgumentParser("ci/compare")
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--deepspeed", default="0.19.5", metavar="VERSION")
    parser.add_argument("--only", choices=[*parts, "simulation"])
    arguments = parser.parse_args()
    comparison = Comparison(arguments.programs, arguments.deepspeed)
    for part in [arguments.only] if arguments.only else parts:
        getattr(comparison, part)()


if __name__ == "__main__":
    main()
