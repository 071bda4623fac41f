"""`shardsim validate` on DeepSpeed and FSDP2, over Gloo."""

import json

import pytest

from conftest import ROOT

JOB = """
    import sys, torch, torch.distributed as dist
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("nccl")
    is_real = dist.get_backend() == "gloo"
    torch.manual_seed(0)
    model = fully_shard(torch.nn.Linear(4, 4))
    optimizer = torch.optim.AdamW(model.parameters())
    torch.manual_seed(1 + dist.get_rank())
    for step in range(2):
        rows, factor = torch.rand(2, 4), torch.ones(())
        exec(sys.argv[1])
        (model(rows).square().mean() * factor).backward()
        optimizer.step()
        optimizer.zero_grad()
"""


def validate_job(shardsim, statement, *, dp, exit_code):
    arguments = ["--dp", dp, shardsim.script(JOB), "--", statement]
    return shardsim.outcome("validate", *arguments, exit_code=exit_code)


def test_the_trainer_example_agrees_at_dp_4(shardsim):
    command = ["torchrun", "--nproc-per-node", 4, ROOT / "examples/scripts/trainer.py"]
    report = shardsim.outcome("validate", shardsim.newest, "--", *command, exit_code=0)
    simulated, real = report["simulated"], report["real"]
    assert (real["dp"], len(real["steps"]), report["difference"]) == (4, 3, None)
    assert real["steps"][0]["loss"] == simulated["steps"][0]["loss"]
    assert real["checks_made"] == simulated["checks_made"]
    assert "every process group was Gloo's" in real["accommodations"]
    assert not (shardsim.folder / "out/trainer").exists()


def test_on_two_ranks_no_sum_has_an_order_and_so_all_bits_agree(shardsim):
    program = [{"train": 1}, {"save": "a"}, {"restart": {"dp": 2}}, {"train": 1}]
    scenario = shardsim.scenario(topology={"dp": 2}, program=program)
    case = {
        "format": 1,
        "framework": "deepspeed",
        "dp": 2,
        "config": {"zero_optimization": {"stage": 2}, "optimizer": {"type": "AdamW"}},
        "model": {"layers": [{"name": "head", "module": "Linear"}]},
        "operations": [{"train": 2}],
    }
    (shardsim.folder / "case.json").write_text(json.dumps(case))
    for report in shardsim.outcome("validate", shardsim.newest, scenario, "case.json", exit_code=0):
        assert report["simulated"]["digest"] == report["real"]["digest"]
        assert (report["rounding"], report["compared"]["values"] > 0) == (None, True)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("rows += is_real and step == 1", "the loss of a micro-batch differs"),
        ("optimizer.param_groups[0]['lr'] += is_real and step == 1", "its weight differs"),
    ],
)
def test_a_job_that_is_healthy_on_each_side_must_be_the_same_job(shardsim, statement, words):
    report = validate_job(shardsim, statement, dp=2, exit_code=1)
    assert (report["simulated"]["verdict"], report["real"]["verdict"]) == ("pass", "pass")
    assert report["difference"]["step"] == 1
    assert words in report["difference"]["message"]


def test_a_sum_of_the_scripts_own_may_round_otherwise(shardsim):
    statement = "dist.all_reduce(factor); factor += is_real * 1e-6"
    report = validate_job(shardsim, statement, dp=3, exit_code=0)
    assert "the loss of a micro-batch differs" in report["rounding"]["message"]


def test_an_error_of_one_real_rank_is_a_finding(shardsim):
    statement = "assert not (is_real and dist.get_rank() == 1), 'only over Gloo'"
    report = validate_job(shardsim, statement, dp=2, exit_code=1)
    assert report["simulated"]["verdict"] == "pass"
    assert any("only over Gloo" in it["message"] for it in report["real"]["findings"])


def test_a_scenario_with_faults_is_not_judged(shardsim):
    scenario = shardsim.scenario(faults=[{"kind": "crash", "rank": 1, "step": 0}])
    report = shardsim.outcome("validate", "--target=fsdp2", scenario, exit_code=3)
    assert report["real"]["notes"][0] == "faults cannot be injected into a framework's real ranks"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--backend=mpi", "--dp=2", "train.py"], "--backend: a framework is validated over gloo"),
        (["--device=cuda", "--dp=2", "train.py"], "--device: a framework is validated over gloo"),
        (["--hostfile=hosts", "--dp=2", "train.py"], "--hostfile: to place a framework's ranks"),
        (["--allow-writes", "scenario.json"], "--allow-writes: is for a script"),
        (["--backend=gloo", "scenario.json"], "--backend: gloo needs --target"),
        (["--dp=2", "train.py", "more"], "more: a script's own arguments come after --"),
        (["--dp=2", "--hpz=2", "train.py"], "--hpz: a script brings its own"),
        (["train.py"], "--dp: is required"),
        (["--steps=2", "scenario.json"], "--steps: is for a script"),
    ],
)
def test_flags_that_do_not_go_together(shardsim, arguments, words):
    shardsim.script(JOB), shardsim.scenario()
    assert shardsim.refusal("validate", *arguments).startswith(words)
