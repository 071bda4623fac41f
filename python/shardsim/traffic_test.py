"""Frameworks that send too much, though every value is right."""

import pytest

JOB = """
    import os
    import torch
    from torch import nn

    torch.manual_seed(0)
    model = nn.Sequential(*(nn.Linear(8, 8) for _ in range(3)))
    rows = torch.Generator().manual_seed(int(os.environ["RANK"]))
"""
ON_DEEPSPEED = """
    import deepspeed

    zero = {"stage": 3, "stage3_param_persistence_threshold": 0, "stage3_max_reuse_distance": 0}
    config = {"train_micro_batch_size_per_gpu": 2, "optimizer": {"type": "AdamW"}}
    config["zero_optimization"] = zero | {"zero_hpz_partition_size": 2, "reduce_bucket_size": 999}
    engine, *_ = deepspeed.initialize(model=model, config=config)
    for _ in range(2):
        engine.backward(engine(torch.rand(2, 8, generator=rows)).sum())
        engine.step()
"""
# Its patch makes each gather twice. To free the first result would be a race.
ON_FSDP2 = """
    from torch.distributed import fsdp
    from torch.distributed.fsdp._fully_shard import _fsdp_param_group as groups

    scope = {"__name__": groups.__name__, "gather": groups.foreach_all_gather, "kept": []}
    exec("def twice(*a): kept.append(gather(*a)); return gather(*a)", scope)
    groups.foreach_all_gather = scope["twice"]
    torch.distributed.init_process_group()
    for unit in (*model, model):
        fsdp.fully_shard(unit)
    optimizer = torch.optim.SGD(model.parameters())
    model(torch.rand(2, 8, generator=rows)).sum().backward()
    optimizer.step()
"""
MISTAKES = {
    "bytes in gathers beyond an hpZ group": """
        from deepspeed.runtime.zero.partition_parameters import Init
        Init._partition_param_sec = lambda *_, **__: None
    """,
    "messages in reductions": """
        from deepspeed.runtime.zero.stage3 import DeepSpeedZeroOptimizer_Stage3 as Stage3
        def _start(optimizer, *arguments, _init=Stage3.__init__, **options):
            _init(optimizer, *arguments, **options | {"reduce_bucket_size": 1})
        Stage3.__init__ = _start
    """,
}


@pytest.mark.parametrize("excess", MISTAKES)
def test_an_excess_is_a_finding(shardsim, checkout, excess):
    target = checkout(MISTAKES[excess], "0.20.4")
    (finding,) = shardsim.launch([JOB, ON_DEEPSPEED], target, exit_code=1)["findings"]
    assert finding["check"] == "traffic"
    assert finding["message"].startswith(f"more {excess} than")


def test_the_same_job_keeps_to_its_bounds_on_a_healthy_release(shardsim):
    assert shardsim.launch([JOB, ON_DEEPSPEED], shardsim.newest)["checks"]["traffic"] > 0


def test_an_excess_on_fsdp2_is_a_finding(shardsim):
    (finding,) = shardsim.launch([JOB, ON_FSDP2], dp=2, exit_code=1)["findings"]
    assert finding["message"].startswith("more bytes in gathers than")
