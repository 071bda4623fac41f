"""Runs with a few real ranks: what the others send, and what is left to an equivalent job."""

import pytest

PROBE = {
    "kind": "probe",
    "layers": [
        {"name": "a", "params": {"w": [32, 16], "b": [5]}},
        {"name": "c", "params": {"w": [16, 67]}},
    ],
}
MATRICES = {"kind": "probe", "layers": [{"name": "a", "params": {"w": [32, 16], "b": [5]}}]}
FP16 = {"fp16": {"enabled": True, "initial_scale_power": 6}}
JOIN = """\
    import torch
    import torch.distributed as dist
    dist.init_process_group("nccl")
    rank, size = dist.get_rank(), dist.get_world_size()
    """
# Its ranks' data differs only in a row that the loss leaves out, so any may stand for all.
ON_DEEPSPEED = """\
    import deepspeed
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "gradient_clipping": 0.1,
        "optimizer": {"type": "AdamW", "params": {"lr": 0.05}},
        "zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 8} | zero,
    }
    torch.manual_seed(0)
    with getattr(deepspeed.zero, init)(config_dict_or_path=config, enabled="stage" not in zero):
        model = torch.nn.Sequential(torch.nn.Linear(8, 13), torch.nn.Tanh(), torch.nn.Linear(13, 3))
    engine = deepspeed.initialize(None, model, None, model.parameters(), config=config)[0]
    rows = torch.cat([torch.linspace(-1, 1, 16).view(2, 8), torch.full([1, 8], float(rank))])
    for step in range(3):
        engine.backward(engine(rows)[:2].square().mean())
        engine.step()
    """
ON_FSDP2 = """\
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(8, 13), torch.nn.Tanh(), torch.nn.Linear(13, 3))
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("copy", "shard")[-len(shape):])
    for module in (model[0], model):
        fully_shard(module, mesh=mesh, reshard_after_forward=reshards)
    optimizer = torch.optim.RMSprop(model.parameters(), lr=0.01)
    rows = torch.cat([torch.linspace(-1, 1, 16).view(2, 8), torch.full([1, 8], float(rank))])
    for step in range(3):
        model(rows)[:2].square().mean().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        optimizer.zero_grad()
    """


def on_deepspeed(zero, init="Init"):
    return [JOIN, f"zero, init = {zero}, {init!r}\n", ON_DEEPSPEED]


def zero3(**settings):
    return {"zero_optimization": {"stage": 3, "stage3_param_persistence_threshold": 0} | settings}


@pytest.mark.parametrize(
    "source",
    [
        on_deepspeed({"zero_hpz_partition_size": 4}),
        on_deepspeed({"stage": 2}),
        [JOIN, "shape, reshards = (size,), 4\n", ON_FSDP2],
        pytest.param(
            [JOIN, "shape, reshards = (3, 4), True\n", ON_FSDP2], marks=pytest.mark.nightly
        ),
    ],
    ids=["hpz", "stage2", "fsdp2", "hsdp"],
)
def test_stand_ins_train_as_real_ranks_do(shardsim, source):
    whole, sampled = (
        shardsim.launch(source, shardsim.newest, "--ranks", it, dp=12) for it in ("all", "5")
    )
    assert (whole["real_ranks"], len(sampled["real_ranks"]) < 5) == (None, True)
    assert {"weights", "outputs", "gradients", "update"} <= set(sampled["checks_made"])
    for key in ("loss", "grad_norm"):
        found, due = ([it[key] for it in report["steps"]] for report in (sampled, whole))
        assert found == pytest.approx(due, rel=1e-4)


@pytest.mark.nightly
def test_the_job_of_the_readme_passes_on_2048_ranks(shardsim):
    job = shardsim.root / "examples/job"
    files = ["--config", job / "ds_config.json", "--model", job]
    report = shardsim.outcome("run", *files, "--dp", 2048, shardsim.newest, exit_code=0)
    assert report["values_checked"]
    assert all(group["real_ranks"] for group in report["rank_groups"])
    equivalent = report["equivalent_job"]
    assert equivalent["covers"] == ["exports", "loads", "saves"]
    for check in ("weights", "gradients", "update"):
        assert report["checks"][check] > equivalent["checks"][check] > 0


def test_faults_are_noticed_beside_stand_ins(shardsim):
    files = [
        shardsim.scenario(
            f"{kind}.json",
            topology={"dp": 300},
            model=PROBE,
            config=FP16 | zero3(),
            faults=[{"kind": kind, "rank": 77, "step": 1}],
            program=[{"train": 3}],
            **more,
        )
        for kind, more in (
            ("nonfinite_gradient", {}),
            ("bit_flip", {"expect": {"finding": "weights"}}),
        )
    ]
    spoiled, flipped = shardsim.outcome("run", *files, shardsim.newest, exit_code=0)
    assert [it["skipped"] for it in spoiled["steps"]] == [False, True, False]
    assert flipped["findings"][0]["ranks"] == [77]


def test_a_rank_whose_broadcast_is_needed_becomes_real(shardsim):
    source = """\
        dist.broadcast(x := torch.tensor([rank]), 700)
        assert x == 700
        """
    assert 700 in shardsim.launch_for_errors([JOIN, source], dp=2048)["real_ranks"]


def test_an_error_that_stand_ins_may_have_caused_is_no_finding(shardsim):
    source = """\
        dist.all_gather_object(ranks := [None] * size, rank)
        assert ranks == list(range(size))
        """
    report = shardsim.launch_for_errors([JOIN, source], dp=300, exit_code=3)
    assert any(
        "may come from what the stand-ins sent at train.py:5" in it for it in report["notes"]
    )
    wrong = source.replace("range(size)", "range(1, size)")
    (finding,) = shardsim.launch_for_errors([JOIN, wrong], dp=300, exit_code=1)["findings"]
    assert "in the equivalent job" in finding["message"]


def test_a_load_is_left_to_the_equivalent_job(shardsim):
    source = on_deepspeed({"zero_hpz_partition_size": 16})
    source.append("engine.save_checkpoint('saved')\nengine.load_checkpoint('saved')\n")
    source[2] = source[2].replace('"train_micro_batch_size_per_gpu": 2', '"train_batch_size": 1024')
    report = shardsim.launch(source, shardsim.newest, dp=512)
    assert report["equivalent_job"]["covers"] == ["a load", "saves"]
    assert report["equivalent_job"]["checks"]["resume"] > 0
    assert len(report["steps"]) == 3


def test_qgz_is_held_to_its_quantizer(shardsim):
    def scenario(name, dp, precision):
        config = precision | zero3(zero_quantized_gradients=True)
        topology = {"dp": dp, "ranks_per_node": 2}
        return shardsim.scenario(f"{name}.json", topology=topology, model=MATRICES, config=config)

    files = [
        scenario("a", 4, FP16),
        scenario("b", 4, {"bf16": {"enabled": True}}),
        scenario("c", 256, FP16),
    ]
    healthy, in_bf16, too_wide = shardsim.outcome("run", *files, shardsim.newest, exit_code=1)
    assert healthy["verdict"] == "pass"
    assert in_bf16["findings"][0]["check"] == "gradients"
    assert "[32, 16] in 256 groups" in too_wide["findings"][0]["message"]
    # That release adds a node's gradients, and never divides by their number.
    (summed,) = shardsim.outcome("run", files[0], "--target=deepspeed==0.19.5", exit_code=1)[
        "findings"
    ]
    assert (summed["check"], summed["parameter"]) == ("gradients", "a.w")


@pytest.mark.nightly
@pytest.mark.parametrize("dp", [4, 256])
def test_mics_passes_once_it_waits_for_its_gathers(shardsim, dp):
    source = on_deepspeed({"mics_shard_size": 2}, "MiCS_Init")
    release = "--target=deepspeed==0.19.2"
    assert shardsim.launch(source, release, dp=dp, exit_code=1)["findings"][0]["check"] == "weights"
    waiting = "import deepspeed\ndeepspeed.comm.has_coalescing_manager = lambda: False\n"
    assert "update" in shardsim.launch([waiting, *source], release, dp=dp)["checks_made"]
