"""Campaigns on frameworks and across processes, and their script cases."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

CASE = {
    "format": 1,
    "framework": "fsdp2",
    "dp": 2,
    "optimizer": {"type": "SGD", "params": {"lr": 0.1}},
    "model": {"layers": [{"name": "a layer's name\n", "module": "Linear"}]},
    "operations": [{"train": 2}],
}


def write_case(shardsim, **keys):
    (shardsim.folder / "case.json").write_text(json.dumps(CASE | keys))
    return "case.json"


def test_a_script_case_runs_as_a_scenario_does(shardsim):
    report = shardsim.outcome("run", write_case(shardsim), "--target=fsdp2", "--dp", 3, exit_code=0)
    assert (report["dp"], len(report["steps"])) == (3, 2)
    assert min(report["checks"][it] for it in ("outputs", "gradients", "update", "traffic")) > 0


@pytest.mark.parametrize(
    ("keys", "flags", "message"),
    [
        ({}, [], "needs --target fsdp2"),
        ({}, ["--target=fsdp2", "--hpz", 2], "does not take --hpz 2"),
        ({"framework": "jax"}, [], "deepspeed or fsdp2"),
        ({"operations": [{"train": "often"}]}, ["--target=fsdp2"], "train is 'often'"),
    ],
)
def test_a_bad_script_case_is_refused(shardsim, keys, flags, message):
    assert message in shardsim.refusal("run", write_case(shardsim, **keys), *flags)


@pytest.mark.nightly
def test_a_corpus_brings_the_next_campaign_to_the_same_branches(shardsim):
    def campaign(cases, seed):
        flags = ["--target=fsdp2", "--corpus", "corpus", "--cases", cases, "--seed", seed]
        return json.loads(shardsim("fuzz", "--json", *flags).stdout)

    first = campaign(3, seed=2)
    assert first["findings"] == []  # A case that fails is not kept.
    kept = len(list((shardsim.folder / "corpus").iterdir()))
    assert 0 < kept == first["corpus"]
    assert all(0 < it["taken"] < it["total"] for it in first["branches"].values())
    assert campaign(kept, seed=1)["branches"] == first["branches"]


def test_a_campaign_under_mpirun_is_the_same_campaign_with_one_report(shardsim, cluster):
    flags = ["fuzz", "--cases", 80, "--json"]
    together = cluster.mpirun("-n", 3, shardsim.binary, *flags)
    assert together.returncode == 0, together.stderr
    report, alone = json.loads(together.stdout), json.loads(shardsim(*flags).stdout)
    assert (report["cases"], report["coverage"]) == (80, alone["coverage"])


def test_a_campaign_under_mpirun_keeps_its_findings_if_a_process_dies(shardsim, cluster):
    def children_of(process):
        files = Path(f"/proc/{process}/task").glob("*/children")
        return [int(it) for file in files for it in file.read_text().split()]

    def wait_for(condition):
        deadline = time.monotonic() + 120
        while not (result := condition()):
            assert time.monotonic() < deadline
            time.sleep(0.05)
        return result

    def second_process():
        """Its workers have its variables too."""
        found = cluster.survivors("OMPI_COMM_WORLD_RANK=1")
        return next((it for it in found if children_of(it)), None)

    report = shardsim.folder / "out/report.json"
    with ThreadPoolExecutor() as pool:
        job = pool.submit(
            cluster.mpirun, "-n", 2, shardsim.binary, "fuzz", "--time=200s", "--out=out"
        )
        process = wait_for(second_process)
        os.kill(children_of(process)[0], signal.SIGSEGV)
        wait_for(report.exists)
        os.kill(process, signal.SIGKILL)
        assert job.result().returncode != 0
    (finding,) = json.loads(report.read_text())["findings"]
    assert finding["check"] == "crash"
    assert (shardsim.folder / finding["scenario"]).exists()


def test_a_script_case_is_resumed_on_other_ranks(shardsim):
    file = write_case(shardsim, resume_dp=3, optimizer={"type": "AdamW"})
    report = shardsim.outcome("run", file, "--target=fsdp2", exit_code=0)
    assert len(report["steps"]) == 3
    assert report["checks"]["resume"] > 0
