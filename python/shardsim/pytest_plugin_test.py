"""On a small suite that starts its ranks through the same two methods as DeepSpeed's."""

import os
import re
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import pytest

COMMON = """
    import deepspeed, pytest

    class DistributedExec:
        def __init__(self, body):
            self.body = body

        def _launch_procs(self, ranks, rendezvous):
            raise AssertionError("it would start real processes")

        def _dist_run(self, rank, ranks, port, rendezvous):
            deepspeed.init_distributed(init_method=rendezvous, rank=rank, world_size=ranks)
            try:
                self.body(rank)
            except pytest.skip.Exception as skip:
                return skip.msg
"""
SUITE = """
    import deepspeed, pytest, torch
    import torch.distributed as dist
    from deepspeed.accelerator import get_accelerator
    from common import DistributedExec

    def sums(rank):
        dist.all_reduce(total := torch.tensor(rank))
        assert total == 3

    def skips(rank):
        pytest.skip("for its own reason")

    def raises(rank):
        assert rank != 2, "the last rank differs"

    def hangs(rank):
        if rank == 1:
            dist.barrier()

    def reads_unwritten_memory(rank):
        assert torch.empty(3).abs().max() < 1e9, "poison"

    def races(rank):
        side, values = get_accelerator().Stream(), torch.ones(3)
        with get_accelerator().stream(side):
            values.add_(1)

    def shards_without_an_engine(rank):
        with deepspeed.zero.Init(dtype=torch.float):
            assert torch.nn.Linear(3, 3).weight.numel() == 0

    def stays_alone(rank):
        assert torch.tensor(rank, device=get_accelerator().current_device()) == dist.get_rank()

    BODIES = [sums, skips, raises, hangs, reads_unwritten_memory, races]

    @pytest.mark.parametrize("body", [*BODIES, shards_without_an_engine, stays_alone])
    def test(body):
        DistributedExec(body)._launch_procs(3, "file:///nowhere")
"""


def test_each_test_gets_its_own_outcome(shardsim):
    python, release = shardsim.environment_of("0.20.4")
    (shardsim.folder / "common.py").write_text(textwrap.dedent(COMMON))
    (shardsim.folder / "suite_test.py").write_text(textwrap.dedent(SUITE))
    ours = [Path(__file__).parents[1], Path(pytest.__file__).parents[1]]
    path = os.pathsep.join(map(str, [release, *ours]))
    flags = ["-p", "shardsim.pytest_plugin", f"--shardsim={shardsim.binary}", "--junitxml=out.xml"]
    subprocess.run(
        [python, "-m", "pytest", *flags],
        cwd=shardsim.folder,
        env=os.environ | {"PYTHONPATH": path, "DS_ACCELERATOR": "cpu"},
    )
    outcomes = {
        case.get("name"): "".join(f"{it.tag} {it.get('message')}" for it in case)
        for case in ElementTree.parse(shardsim.folder / "out.xml").iter("testcase")
    }
    assert outcomes["test[sums]"] == ""
    assert outcomes["test[skips]"] == "skipped for its own reason"
    assert outcomes["test[shards_without_an_engine]"] == outcomes["test[stays_alone]"] == ""
    assert outcomes["test[raises]"].startswith("failure Failed: error: AssertionError in raises")
    assert outcomes["test[hangs]"].startswith("failure Failed: collectives")
    assert re.match("failure .*poison", outcomes["test[reads_unwritten_memory]"])
    assert outcomes["test[races]"].startswith("failure Failed: streams")
