"""The twin on models that are hard to copy, and on frameworks that are really wrong."""

import pytest

# It draws from two generators, keeps buffers, and writes to a list, a closure and a global.
MODEL = """\
    import random, sys, torch, torch.distributed as dist
    from torch import nn

    calls, features = 0, []

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.norm, self.last = nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 3)
            self.memory, self.attention = nn.GRU(6, 6), nn.MultiheadAttention(6, 2)
            self.log = []

        def forward(self, x):
            global calls
            calls += 1
            self.log.append(calls)
            h = nn.functional.dropout(self.norm(self.first(x)), 0.2, self.training)
            h = self.memory(h * (random.random() + calls))[0]
            h = self.attention(h, h, h)[0]
            return {"y": self.last(h), "h": h}

    dist.init_process_group("nccl")
    rank = dist.get_rank()
    model, teacher = Model(), Model().eval()
    model.last.register_forward_hook(lambda _, __, output: features.append(output.detach()))
    more_loss = after_backward = lambda: 0
    batch = lambda: torch.randn(5, 4)
    """

WRAP = {
    "ddp": """\
        student, teacher = map(nn.parallel.DistributedDataParallel, (model, teacher))
        optimizer = torch.optim.Adafactor(model.parameters())
        backward, step = torch.Tensor.backward, lambda: (optimizer.step(), optimizer.zero_grad())
        """,
    "fsdp2": """\
        from torch.distributed.fsdp import fully_shard
        for module in (model.first, model, teacher):
            fully_shard(module)
        student, optimizer = model, torch.optim.NAdam(model.parameters())
        backward, step = torch.Tensor.backward, lambda: (optimizer.step(), optimizer.zero_grad())
        """,
    "deepspeed": """\
        import deepspeed
        config = {"train_micro_batch_size_per_gpu": 5, "zero_optimization": {"stage": 3}}
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        given = {"model": model, "optimizer": optimizer, "lr_scheduler": schedule}
        student = deepspeed.initialize(config=config, **given)[0]
        teacher = deepspeed.initialize(None, teacher, config=config)[0]
        backward, step = student.backward, student.step
        """,
}

TRAIN = """\
    for _ in range(3):
        x = batch()
        with torch.no_grad():
            target = teacher(x)["y"]
        output = student(x)
        backward((output["y"] - target).square().mean() + output["h"].abs().mean() + more_loss())
        after_backward()
        step()
    assert (calls, len(features), len(model.log)) == (6, 3, 3)
    """


def launch(shardsim, change="", framework="ddp", *, exit_code):
    flags = [shardsim.newest] * (framework == "deepspeed")
    source = [MODEL, WRAP[framework], change + "\n", TRAIN]
    return shardsim.launch(source, *flags, dp=3, exit_code=exit_code)


def gist_of(report):
    (finding,) = report["findings"]
    return finding["check"], finding["parameter"], finding["ranks"], finding["message"]


@pytest.mark.parametrize("framework", WRAP)
def test_two_models_are_checked_and_the_script_notices_nothing(shardsim, framework):
    report = launch(shardsim, framework=framework, exit_code=0)
    assert list(report["checks_not_made"]) == ["saves"]
    # Each rank compares 9 outputs and 3 buffers of each model, in each step.
    assert report["checks"]["outputs"] == 3 * 12 * 2 * 3


def test_a_script_may_compute_on_parameters_and_edit_gradients_and_weights(shardsim):
    change = """\
        more_loss = lambda: model.last.weight.square().sum()

        def after_backward():
            model.first.weight.grad.mul_(0.5)
            model.first.bias.data.clamp_(-0.1, 0.1)
        """
    assert list(launch(shardsim, change, exit_code=0)["checks_not_made"]) == ["saves"]


def test_the_first_module_whose_output_differs_is_named(shardsim):
    change = """\
        spoil = lambda _, __, output: output * (1.001 if rank == 1 else 1)
        spoil.__module__ = "torch.nn.parallel.distributed"
        model.norm.register_forward_hook(spoil)
        """
    check, _, ranks, message = gist_of(launch(shardsim, change, exit_code=1))
    assert (check, ranks) == ("outputs", [1])
    assert message.startswith("the output of norm is not that of the plain model")


def test_a_sum_in_place_of_the_mean_is_called_that(shardsim):
    change = """\
        from torch.distributed.fsdp._fully_shard import _fsdp_collectives as collectives
        collectives._get_gradient_divide_factors = lambda *_: (None, None, dist.ReduceOp.SUM, None)
        """
    check, parameter, _, message = gist_of(launch(shardsim, change, "fsdp2", exit_code=1))
    assert (check, parameter) == ("gradients", "model2.first.weight")  # By the first call.
    assert message.endswith("3 times what it should be: summed over ranks, not averaged")


def test_replicas_that_disagree(shardsim):
    report = launch(shardsim, "model.last.bias.data[1] += rank == 2", exit_code=1)
    assert gist_of(report)[:3] == ("weights", "last.bias", [2])


def test_an_update_that_is_not_that_of_the_optimizers_class(shardsim):
    change = "optimizer.register_step_post_hook(lambda *_: model.last.bias.data.mul_(0.999))"
    assert gist_of(launch(shardsim, change, exit_code=1))[:2] == ("update", "last.bias")


def test_ranks_that_all_train_on_one_batch(shardsim):
    check, _, _, message = gist_of(launch(shardsim, "torch.manual_seed(0)", exit_code=1))
    assert (check, message.splitlines()[0]) == ("data", "all ranks train on the same batch")


@pytest.mark.parametrize(
    ("change", "name", "reason"),
    [
        (
            "model.norm.register_forward_hook(lambda *_: dist.all_reduce(torch.ones(1)))",
            "outputs",
            "norm cannot be replayed: it starts a collective",
        ),
        (
            "more_loss = lambda: model.first.weight.sum() * kept[-1].sum()\nkept = []\n"
            "model.first.register_forward_hook(lambda _, __, output: kept.append(output))",
            "gradients",
            "that it does not return",
        ),
        ("step = optimizer.step", "gradients", "did not zero the gradient"),
    ],
)
def test_what_cannot_be_replayed_is_named_and_is_no_pass(shardsim, change, name, reason):
    assert reason in launch(shardsim, change, exit_code=3)["checks_not_made"][name]


@pytest.mark.parametrize(("stage", "exit_code"), [(0, 0), (3, 0), (0, 1)])
def test_a_scalar_parameter_gets_a_checked_verdict(shardsim, stage, exit_code):
    """With clipping, stage 0 has the bug of regressions/cases/stage0_scalar_clipped.yaml."""
    source = f"""\
        import deepspeed, torch

        class Model(torch.nn.Linear):
            def forward(self, x):
                return (super().forward(x) * self.temperature).square().mean()

        model = Model(4, 4)
        model.temperature = torch.nn.Parameter(torch.tensor(2.0))
        config = {{"train_micro_batch_size_per_gpu": 1, "gradient_clipping": {exit_code}}}
        config |= {{"optimizer": {{"type": "AdamW"}}, "zero_optimization": {{"stage": {stage}}}}}
        engine = deepspeed.initialize(None, model, None, model.parameters(), config=config)[0]
        for _ in range(2):
            engine.backward(engine(torch.randn(1, 4)))
            engine.step()
        """
    report = shardsim.launch(source, shardsim.newest, dp=2, exit_code=exit_code)
    assert ("update" in report["checks_made"]) == (exit_code == 0)


@pytest.mark.parametrize(
    ("first_use", "exit_code"),
    [("model(x)", 0), ("torch.nn.functional.linear(x, model.module.weight)", 3)],
)
def test_uses_within_one_autocast_share_their_casts(shardsim, first_use, exit_code):
    source = f"""\
        import torch, torch.distributed as dist
        dist.init_process_group()
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 3))
        x = torch.rand(5, 4) + dist.get_rank()
        with torch.autocast("cpu", torch.bfloat16):
            loss = ({first_use} * model(x + 1)).mean()
        loss.backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        """
    report = shardsim.launch(source, dp=2, exit_code=exit_code)
    assert ("autocast" in report["checks_not_made"].get("gradients", "")) == (exit_code == 3)


@pytest.mark.parametrize("preserves", [True, False])
def test_a_recomputation_must_have_the_masks_of_its_forward_pass(shardsim, preserves):
    source = f"""\
        import torch, torch.distributed as dist
        from torch.utils.checkpoint import checkpoint
        class Model(torch.nn.Sequential):
            def forward(self, x):
                run = super().forward
                return checkpoint(run, x, use_reentrant=False, preserve_rng_state={preserves})
        dist.init_process_group()
        model = Model(torch.nn.Dropout(0.2), torch.nn.Linear(500, 1))
        model = torch.nn.parallel.DistributedDataParallel(model)
        model(torch.rand(500)).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
        """
    findings = shardsim.launch(source, dp=2, exit_code=int(not preserves))["findings"]
    assert ["drew random numbers" in it["message"] for it in findings] == [True] * (not preserves)
