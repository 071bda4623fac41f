"""`shardsim validate` on DeepSpeed and FSDP2 over NCCL: on GPUs, and on a double of them."""

import os
from types import SimpleNamespace

import pytest

from conftest import ROOT

JOB = """
    import os, sys, torch, torch.distributed as dist
    from torch import nn
    from torch.distributed.fsdp import fully_shard
    from torch.utils.checkpoint import checkpoint

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.block = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Linear(8, 8))

        def forward(self, rows):
            return checkpoint(self.block, rows, use_reentrant=False, preserve_rng_state=preserves)

    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")
    is_real, preserves = torch.cuda.is_available(), True
    torch.manual_seed(0)
    model = fully_shard(Model().cuda())
    optimizer = torch.optim.RMSprop(model.parameters())
    torch.manual_seed(1 + dist.get_rank())
    for step in range(2):
        exec(sys.argv[1])
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(torch.rand(4, 8)).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def variables_of_double(cluster, gpus):
    library = cluster.programs / "torch_gpu_double.so"
    if not library.exists():
        pytest.skip("the double needs a PyTorch without CUDA")
    path = ROOT / "harness/targets/python/gpu_double"
    return {"PYTHONPATH": str(path), "GPU_DOUBLE": str(library), "GPU_DOUBLE_COUNT": str(gpus)}


@pytest.fixture(params=["double", pytest.param("gpus", marks=pytest.mark.gpu)])
def nccl(request, shardsim, cluster):
    is_double = request.param == "double"
    variables = os.environ | (variables_of_double(cluster, 4) if is_double else {})

    def validate(*arguments, exit_code):
        arguments = ["--backend=nccl", *arguments]
        return shardsim.outcome("validate", *arguments, exit_code=exit_code, env=variables)

    take = (lambda wanted, least=1: wanted) if is_double else cluster.take_gpus
    return SimpleNamespace(validate=validate, dp=take(2), take=take)


@pytest.mark.nightly
def test_the_trainer_example_gets_the_same_checks(nccl, framework):
    script = ROOT / "examples/scripts/trainer.py"
    report = nccl.validate(framework.target, "--dp", nccl.dp, script, exit_code=0)
    assert len(report["real"]["steps"]) == 3
    assert report["real"]["checks_made"] == report["simulated"]["checks_made"]
    assert not any("CPU accelerator" in it for it in report["real"]["accommodations"])


def test_the_twin_has_the_gpus_generator_autocast_and_optimizer(nccl, shardsim):
    report = nccl.validate("--dp", nccl.dp, shardsim.script(JOB), "--", "pass", exit_code=0)
    assert all(report["real"]["checks"][it] > 0 for it in ("outputs", "gradients", "update"))
    assert report["real"]["digest"] != report["simulated"]["digest"]


def test_deepspeeds_own_adam_and_parameters_on_the_host(nccl, shardsim, framework):
    script = shardsim.script("""
        import deepspeed, torch

        config = {
            "train_micro_batch_size_per_gpu": 1,
            "optimizer": {"type": "AdamW"},
            "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu"}},
        }
        torch.manual_seed(0)
        engine, *_ = deepspeed.initialize(model=torch.nn.Linear(8, 8), config=config)
        torch.manual_seed(1 + engine.global_rank)
        for _ in range(3):
            engine.backward(engine(torch.rand(1, 8).to(engine.device)).square().mean())
            engine.step()
            with deepspeed.zero.GatheredParameters(engine.module.weight):
                print(engine.module.weight.norm())
    """)
    report = nccl.validate(framework.target, "--dp", nccl.dp, script, exit_code=0)
    assert report["real"]["checks"]["update"] > 0


def test_a_bug_on_the_gpu_alone_is_a_finding(nccl, shardsim):
    arguments = ["--dp", nccl.dp, shardsim.script(JOB), "--", "preserves = not is_real"]
    report = nccl.validate(*arguments, exit_code=1)
    assert report["simulated"]["verdict"] == "pass"
    assert "the backward pass drew random numbers" in report["real"]["findings"][0]["message"]


@pytest.mark.nightly
def test_a_scenario_resumes_on_two_nodes_of_one_machine(nccl, shardsim):
    scenario = shardsim.scenario(
        topology={"dp": nccl.take(2, least=2), "ranks_per_node": 1},
        model={"kind": "probe", "layers": [{"name": "a", "params": {"w": [5]}}]},
        program=[{"train": 1}, {"save": "a"}, {"restart": {"dp": 2}}, {"train": 1}],
    )
    assert len(nccl.validate("--target=fsdp2", scenario, exit_code=0)["real"]["steps"]) == 2


@pytest.mark.nightly
def test_a_miniature_takes_the_full_models_token_ids(nccl, framework):
    jobs = ROOT / "regressions/jobs"
    job = ["--model", jobs / "models/qwen3-1.7b", "--deepspeed", jobs / "zero3.json", "--bf16"]
    flags = [framework.target, "--dp", nccl.dp, jobs / "full_finetuning.py"]
    assert "was scaled down" in nccl.validate(*flags, "--", *job, exit_code=0)["real"]["notes"][0]


@pytest.mark.nightly
def test_too_few_gpus_are_no_finding_and_leave_no_rank_waiting(shardsim, cluster):
    arguments = ["--backend=nccl", "--dp=2", shardsim.script(JOB), "--", "pass"]
    variables = os.environ | variables_of_double(cluster, 1)
    report = shardsim.outcome("validate", *arguments, exit_code=3, env=variables, timeout=300)
    assert "finds none for rank 1" in report["real"]["notes"][0]
    assert report["difference"] is None
