"""Ways to use DeepSpeed that work, and that the checks have to follow."""

import json

ADAM = {"optimizer": {"type": "AdamW"}}
NARROW = {"enabled": True, "bf16_master_weights_and_grads": True, "bf16_optimizer_states": True}
NVME = {"device": "nvme", "nvme_path": "nvme", "max_in_cpu": 0, "buffer_size": 8192}
SAVED = [{"train": 1}, {"save": "a"}, {"train": 1}]
ODD = [{"name": "a", "params": {"w": [2], "v": [0]}, "buffer": "float64"}]


def case(stage, *, zero=None, config=None, layers=(), **keys):
    return {
        "format": 1,
        "framework": "deepspeed",
        "dp": 2,
        "config": {"zero_optimization": {"stage": stage} | (zero or {})} | ADAM | (config or {}),
        "model": {"layers": [*layers, {"name": "head", "module": "Linear"}]},
        "operations": [{"train": 2}],
    } | keys


def accumulating(stage, way):
    return case(stage, config={"gradient_accumulation_steps": 2}, loop={"accumulation": way})


CASES = {
    **{f"unmanaged{it}": accumulating(it, "unmanaged") for it in (0, 1)},
    **{f"coalesced{it}": accumulating(it, "coalesced") for it in (2, 3)},
    "aligned": case(
        2,
        zero={"parameter_alignment": True},
        layers=[{"name": "a", "params": {"w": [1], "v": [1]}}],
    ),
    **{f"summed{it}": case(it, config={"gradient_allreduce_op": "sum"}) for it in (0, 2)},
    "kept_in_fp32": case(
        3,
        config={"bf16": {"enabled": True}, "data_types": {"keep_in_fp32_modules": ["a.w"]}},
        layers=[{"name": "a", "params": {"w": [5], "v": [3]}}],
    ),
    "one_rank_on_nvme": case(
        3,
        dp=1,
        zero={"memory_efficient_linear": False, "offload_param": NVME},
        layers=[{"name": "a", "params": {"w": [12]}}, {"name": "b", "module": "Linear"}],
    ),
    "gradients_as_small_as_flags": case(
        2,
        zero={"parameter_alignment": True, "reduce_bucket_size": 1},
        config={"gradient_accumulation_steps": 3},
        layers=[{"name": "a", "params": {"w": [], "v": [1]}}],
    ),
    "sanity_checks": case(
        3,
        zero={"enable_sanity_checks": True, "reduce_bucket_size": 1},
        layers=[{"name": it, "module": "Linear"} for it in "abc"],
    ),
    "leaves_released_as_fp32": case(
        3,
        # With a gather stream, it would meet the race of granularity_frees_without_a_record.
        zero={"stage3_module_granularity_threshold": 4, "overlap_comm": False},
        config={"bf16": {"enabled": True}, "gradient_accumulation_steps": 2},
        model={
            "layers": [{"name": "a", "module": "Embedding"}],
            "recompute": True,
            "reentrant": True,
        },
    ),
    "one_rank_offloaded": case(
        3,
        dp=1,
        zero={"stage3_param_persistence_threshold": 0, "offload_param": {"device": "cpu"}},
        operations=[{"train": 1}, {"export_16_bits": "a"}],
    ),
    "muon_after_clipping": case(
        1,
        config={
            "optimizer": {"type": "Muon"},
            "bf16": {"enabled": True},
            "data_types": {"grad_accum_dtype": "fp32"},
            "gradient_clipping": 0.01,
        },
    ),
    "narrow_masters": case(2, config={"bf16": NARROW}),
    "weights_alone": case(1, operations=[*SAVED, {"load_weights": {}}, {"train": 1}]),
    "other_dp": case(3, resume_dp=3),
    "ranks_with_only_padding": case(
        2, dp=4, groups=2, operations=[*SAVED, {"universal_restart": {}}, {"train": 1}]
    ),
    "muon_beside_an_empty_parameter": case(
        1,
        config={"optimizer": {"type": "Muon"}, "fp16": {"enabled": True, "loss_scale": 1}},
        layers=ODD,
    ),
    "muon_with_an_empty_matrix": case(
        1,
        zero={"offload_optimizer": {"device": "cpu"}},
        config={"optimizer": {"type": "Muon"}},
        layers=[{"name": "a", "params": {"w": [0, 8]}}],
    ),
    "export_of_a_wide_buffer": case(
        2, layers=[{"name": "a", "buffer": "float64"}], operations=[{"train": 1}, {"export": "a"}]
    ),
}


def test_none_is_a_finding_and_all_are_checked(shardsim):
    for name, document in CASES.items():
        (shardsim.folder / f"{name}.json").write_text(json.dumps(document))
    result = shardsim("run", "--json", shardsim.newest, *(f"{it}.json" for it in CASES))
    reports = dict(zip(CASES, json.loads(result.stdout), strict=True))
    assert {name: it for name, it in reports.items() if it["verdict"] != "pass"} == {}


def test_a_load_of_weights_alone_must_restore_them(shardsim, checkout):
    target = checkout(
        "DeepSpeedEngine.load_module_state_dict = lambda *_, **__: None",
        "0.20.4",
    )
    (shardsim.folder / "case.json").write_text(json.dumps(CASES["weights_alone"]))
    (finding,) = shardsim.outcome("run", "case.json", target, exit_code=1)["findings"]
    assert finding["message"].startswith("the load did not restore what was saved")


def test_a_lost_edit_is_named_so_beside_a_second_model(shardsim):
    document = case(
        3,
        config={"bf16": {"enabled": True}, "gradient_accumulation_steps": 2},
        second_model="trained",
        operations=[{"edit": {"fill": 0.25}}, {"train": 1}],
    )
    (shardsim.folder / "case.json").write_text(json.dumps(document))
    (finding,) = shardsim.outcome("run", "case.json", shardsim.newest, exit_code=1)["findings"]
    assert (finding["check"], finding["parameter"]) == ("surgery", "head.weight")


def test_a_refused_case_costs_the_others_nothing(shardsim):
    for name, size in (("refused", 0), ("taken", 9)):
        document = case(2, zero={"reduce_bucket_size": size})
        (shardsim.folder / f"{name}.json").write_text(json.dumps(document))
    result = shardsim("run", "--json", shardsim.newest, "refused.json", "taken.json")
    assert result.returncode == 2
    assert "refused.json" in result.stderr
    assert json.loads(result.stdout)[1]["verdict"] == "pass"
