"""`shardsim validate` on DeepSpeed and FSDP2, started by mpirun or torchrun."""

import json
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

JOB = """
    import os, pathlib, signal, sys, torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("nccl")
    rank, is_real = dist.get_rank(), dist.get_backend() == "gloo"
    torch.manual_seed(0)
    model = fully_shard(torch.nn.Linear(4, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + rank)
    model(torch.rand(2, 4)).square().mean().backward()
    optimizer.step()

    pathlib.Path(f"written-{rank}").touch()
    dist.barrier()
    assert os.path.exists(f"written-{1 - rank}")
    # As its process was started.
    print([it for it in open("/proc/self/environ").read().split("\\0") if "WORLD_RANK" in it])
    exec(sys.argv[1])
"""


def under_mpirun(shardsim, cluster, *arguments):
    return cluster.mpirun("-n", 2, shardsim.binary, "validate", "--json", *arguments)


def on_two_machines(shardsim, cluster, *arguments):
    """Two of torchrun's nodes, on loopback. Returns the first one's result."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]

    def run(node):
        command = [sys.executable, "-m", "torch.distributed.run", "--no-python", "--nnodes=2"]
        command += [f"--node-rank={node}", "--master-addr=127.0.0.1", f"--master-port={port}"]
        command += [shardsim.binary, "validate", "--json", *arguments]
        options = {
            "cwd": shardsim.folder,
            "env": cluster.environment | {"GLOO_SOCKET_IFNAME": "lo"},
        }
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(run, range(2))
    assert second.returncode == 0, second.stderr
    return first


def test_each_of_mpiruns_processes_runs_its_rank_in_one_view_of_the_files(shardsim, cluster):
    result = under_mpirun(shardsim, cluster, shardsim.script(JOB), "--", "pass")
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (report["real"]["dp"], report["real"]["digest"]) == (2, report["simulated"]["digest"])
    for side, process in (("simulated", 0), ("real", 1)):
        log = shardsim.folder / "out" / side / "logs/rank-1.log"
        assert f"OMPI_COMM_WORLD_RANK={process}" in log.read_text()
    assert [*shardsim.folder.glob("written-*"), *shardsim.folder.glob("out/.meeting*")] == []
    assert cluster.survivors() == []


def test_the_death_of_another_processs_rank_is_a_finding(shardsim, cluster):
    statement = "is_real and rank == 1 and os.kill(os.getpid(), signal.SIGSEGV)"
    result = under_mpirun(shardsim, cluster, shardsim.script(JOB), "--", statement)
    (finding,) = json.loads(result.stdout)["real"]["findings"]
    assert (result.returncode, finding["ranks"]) == (1, [1])
    assert "died of SIGSEGV" in finding["message"]


@pytest.mark.nightly
def test_a_script_on_several_machines_writes_real_files_once(shardsim, cluster):
    flags = ["--allow-writes", "--allow-network", shardsim.script(JOB)]
    result = on_two_machines(shardsim, cluster, *flags, "--", "os.mkdir(f'new-{rank}')")
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(list(shardsim.folder.glob("new-*"))) == 2


@pytest.mark.nightly
def test_a_scenario_resumes_across_torchruns_machines(shardsim, cluster):
    program = [{"train": 1}, {"save": "a"}, {"restart": {"dp": 2}}, {"train": 1}]
    scenario = shardsim.scenario(topology={"dp": 2}, program=program)
    result = on_two_machines(shardsim, cluster, shardsim.newest, scenario)
    assert result.returncode == 0, result.stdout + result.stderr
    report = json.loads(result.stdout)
    assert (len(report["real"]["steps"]), report["rounding"]) == (2, None)
    assert list(shardsim.folder.glob("out/.shardsim-??????*/")) == []


def torchruns_variables(rank, processes, per_machine):
    sizes = {"WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": per_machine}
    numbers = sizes | {"RANK": rank, "LOCAL_RANK": rank % per_machine}
    names = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1"}
    return names | {key: str(it) for key, it in numbers.items()}


def test_a_process_that_does_not_come_is_named(shardsim, cluster):
    variables = cluster.environment | torchruns_variables(0, 2, 2)
    result = shardsim("validate", "--timeout=1", shardsim.script(JOB), env=variables)
    assert result.returncode == 3
    assert "process 1 did not reach process 0 at 127.0.0.1 within 1 s" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["train.py"], "validate: on several machines a script cannot be kept from your files"),
        (["--allow-writes", "--allow-network", "--dp=8", "train.py"], "--dp: is 8, and torchrun"),
        (["--target=fsdp2", "--ranks-per-node=3", "scenario.json"], "--ranks-per-node: must"),
        (["--target=fsdp2", "--dp=8", "scenario.json"], "scenario.json:4: this scenario needs 8"),
        (["scenario.json"], "torchrun: our engine runs under mpirun"),
    ],
)
def test_what_does_not_fit_the_launchers_processes(shardsim, cluster, arguments, words):
    shardsim.script(JOB), shardsim.scenario()
    variables = cluster.environment | torchruns_variables(0, 4, 2)
    assert shardsim.refusal("validate", *arguments, env=variables).startswith(words)
