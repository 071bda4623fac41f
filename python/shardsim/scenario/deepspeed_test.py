"""Scenarios and campaigns on real DeepSpeed. The releases are installed on first use."""

import json

import pytest

FAILING, PASSING = "--target=deepspeed==0.18.0", "--target=deepspeed==0.19.5"
SIZES = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 16, "num_hidden_layers": 1}
LLAMA = {"kind": "causal_lm", "config": SIZES | {"model_type": "llama", "num_attention_heads": 2}}


def run(shardsim, *arguments, exit_code):
    """Bare names are those of regressions."""
    files = [shardsim.root / f"regressions/{it}.yaml" for it in arguments]
    given = [file if file.exists() else it for file, it in zip(files, arguments, strict=True)]
    return shardsim.outcome("run", *given, exit_code=exit_code)


def gist_of(report):
    finding = report["findings"][0]
    return finding["check"], finding["step"], finding["parameter"]


def test_a_bug_shows_on_the_release_that_has_it_and_not_on_the_one_that_fixed_it(shardsim):
    failed = run(shardsim, "lora_modules_to_save", FAILING, exit_code=1)
    assert "ds_grads_remaining" in failed["findings"][0]["message"]
    passed = run(shardsim, "lora_modules_to_save", PASSING, exit_code=0)
    assert (passed["target"], passed["values_checked"]) == ("deepspeed 0.19.5", True)


def test_the_silent_bugs_and_the_resumed_adapter_are_found_with_step_and_parameter(shardsim):
    names = ["lora_resume", "unused_parameter", "loss_scale_growth", "edit_survives_step"]
    assert list(map(gist_of, run(shardsim, *names, PASSING, exit_code=1))) == [
        ("error", 3, "adapter.lora_A.weight"),
        ("gradients", 1, "once.weight"),
        ("update", 2, "linear.weight"),
        ("surgery", 1, "linear.weight"),
    ]


def test_a_few_real_ranks_find_an_error_among_2048(shardsim):
    flags = ["hpz_small_parameter", "--ranks", "15,2047"]
    failed = run(shardsim, *flags, FAILING, exit_code=1)
    assert failed["findings"][0]["message"].startswith("IndexError")
    assert (failed["dp"], failed["real_ranks"]) == (2048, [0, 15, 2047])
    assert run(shardsim, *flags, PASSING, exit_code=0)["values_checked"]
    assert run(shardsim, *flags, "--errors-only", PASSING, exit_code=0)["verdict"] == "pass"


def test_poisoned_padding_changes_quantized_weights(shardsim):
    report = run(shardsim, "quantized_secondary_padding", FAILING, exit_code=1)
    assert gist_of(report)[:2] == ("weights", 0)
    assert "secondary shards" in report["findings"][0]["message"]
    assert any("stand-in" in note for note in report["notes"])


def test_under_qwz_a_step_is_repeated_only_after_the_same_releases(shardsim):
    again = [{"restart": {}}, {"evaluate": 1}, {"train": 1}]
    scenario = shardsim.scenario(
        topology={"dp": 2},
        config={"zero_optimization": {"zero_quantized_weights": True}},
        model={"kind": "probe", "layers": [{"name": "a", "params": {"w": [96]}}]},
        program=[{"save": "a"}, {"train": 1}, *again, *again],
    )
    exact, *quantized = (
        it["loss"] for it in run(shardsim, scenario, shardsim.newest, exit_code=0)["steps"]
    )
    assert exact != quantized[0] == quantized[1]


def test_faults_exports_restarts_and_what_deepspeed_cannot_do(shardsim):
    resumed = [{"train": 1}, {"save": "a"}, {"train": 2}, {"restart": {}}, {"train": 1}]
    files = [
        shardsim.scenario("a.json", program=[*resumed, {"export": "model"}]),
        shardsim.scenario("b.json", program=resumed, faults=[{"kind": "crash", "step": 2}]),
        shardsim.scenario("c.json", faults=[{"kind": "bit_flip", "rank": 3, "step": 1}]),
        shardsim.scenario("d.json", program=[{"save": "a"}, {"restart": {"dp": 2}}]),
    ]
    whole, crashed, flipped, resharded = run(shardsim, *files, PASSING, exit_code=1)
    assert whole["verdict"] == crashed["verdict"] == "pass"
    assert {"resume", "export"} <= set(whole["checks"])
    assert crashed["stops"][0]["cause"] == "crash"
    assert (gist_of(flipped), flipped["findings"][0]["ranks"]) == (("weights", 1, "a.w"), [3])
    assert resharded["verdict"] == "inconclusive"
    assert "cannot go from 4 ranks to 2" in resharded["notes"][-1]


def test_a_checkout_with_a_wrong_pass_or_a_rank_that_dies(shardsim, checkout):
    target = checkout(
        "\nimport os\n"
        "_backward = DeepSpeedEngine.backward\n"
        "def _wrong(engine, loss):\n"
        "    if engine.world_size == 3 and engine.global_rank == 1:\n"
        "        os.kill(os.getpid(), 11)\n"
        "    return _backward(engine, loss / 2)\n"
        "DeepSpeedEngine.backward = _wrong\n"
    )
    files = [shardsim.scenario("a.json"), shardsim.scenario("b.json", topology={"dp": 3})]
    halved, died = run(shardsim, *files, target, exit_code=1)
    assert halved["target"] == "deepspeed 0.19.5+changed"
    assert "a rank's pass is not that of unsharded training" in halved["findings"][0]["message"]
    assert died["findings"][0]["ranks"] == [1]
    assert "died of SIGSEGV" in died["findings"][0]["message"]


def test_a_gradient_that_is_one_rounding_of_a_saturated_softmax_is_no_finding(shardsim):
    sizes = {"vocab_size": 11, "hidden_size": 4, "intermediate_size": 3, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 2}
    model = {"model_type": "qwen3", "initializer_range": 0.3, "tie_word_embeddings": True}
    file = shardsim.scenario(
        seed=27,
        model={"kind": "causal_lm", "config": model | sizes | heads},
        data={"sequence_length": 3},
        program=[
            {"unfreeze": ["model.norm.weight"]},
            {"add_lora": {"r": 2, "bias": "lora_only", "init_lora_weights": False}},
            {"train": 1},
        ],
    )
    assert run(shardsim, file, shardsim.newest, exit_code=0)["values_checked"]


def test_a_small_gradient_cannot_hide_beside_large_ones(shardsim, checkout):
    target = checkout(
        """\
        _initialize = initialize
        def initialize(model, **options):
            for name, each in model.named_parameters():
                if "q_proj" in name:
                    each.register_hook(lambda gradient: gradient * 0)
            return _initialize(model=model, **options)
        """
    )
    file = shardsim.scenario(model=LLAMA, topology={"dp": 2}, config={"bf16": {"enabled": True}})
    report = run(shardsim, file, target, exit_code=1)
    assert gist_of(report) == ("gradients", 0, "model.layers.0.self_attn.q_proj.weight")


def test_the_newest_peft_saves_the_modules_that_the_scenario_means(shardsim):
    program = [{"add_lora": {"r": 1, "modules_to_save": ["norm"]}}, {"train": 2}]
    file = shardsim.scenario(model=LLAMA, topology={"dp": 2}, program=program)
    assert len(run(shardsim, file, shardsim.newest, exit_code=0)["steps"]) == 2


def test_a_quantized_weight_cannot_hide_beside_a_large_one_of_another_block(shardsim, checkout):
    target = checkout(
        """\
        from deepspeed.runtime.zero.weight_quantizer import ZeROWeightQuantizer as _Quantizer
        _dequantize = _Quantizer.dequantize
        def _wrong(self, codes, *rest, **options):
            return _dequantize(self, codes, *rest, **options) * (0.9 if len(codes) == 32 else 1)
        _Quantizer.dequantize = _wrong
        """,
        "0.20.4",
    )
    zero = {"zero_quantized_weights": True, "stage3_param_persistence_threshold": 0}
    layers = [{"name": "a", "params": {"w": [16]}}, {"name": "b", "params": {"w": [32]}}]
    file = shardsim.scenario(
        topology={"dp": 2},
        config={"fp16": {"enabled": True, "loss_scale": 1}, "zero_optimization": zero},
        model={"kind": "probe", "layers": layers},
        program=[{"edit": {"parameter": "a.w", "fill": 20}}, {"evaluate": 1}, {"train": 1}],
    )
    assert gist_of(run(shardsim, file, target, exit_code=1)) == ("weights", 0, "b.w")


def test_the_kernel_goes_wrong_on_uneven_shards_only_once_they_are_8_short(shardsim):
    report = run(shardsim, "quantized_uneven_shards", "--target=deepspeed==0.18.0", exit_code=1)
    assert "element 56 is" in report["findings"][0]["message"]
    text = (shardsim.root / "regressions/quantized_uneven_shards.yaml").read_text()
    (shardsim.folder / "few.yaml").write_text(text.replace("dp: 8", "dp: 2").replace("63", "15"))
    # Not a pass: that release also leaves the padding unwritten.
    found = shardsim("run", "few.yaml", "--target=deepspeed==0.18.0")
    assert "RuntimeError" not in found.stdout


@pytest.mark.nightly
def test_a_new_bug_with_an_old_message_fails_a_campaign(shardsim, checkout):
    target = checkout(
        """\
        _norm = DeepSpeedEngine.get_global_grad_norm
        DeepSpeedEngine.get_global_grad_norm = lambda engine: _norm(engine) / 2
        """,
        "0.20.4",
    )
    old = run(shardsim, shardsim.scenario(), target, exit_code=1)
    baseline = {"findings": [old["findings"][0] | {"needs": ["16 bits", "fp16"]}]}
    (shardsim.folder / "old.json").write_text(json.dumps(baseline))
    (shardsim.folder / "ds.json").write_text('{"zero_optimization": {"stage": 3}}')
    campaign = ["--config", "ds.json", "--cases", 1, "--seed", 0]
    report = shardsim.outcome("fuzz", target, *campaign, "--baseline", "old.json", exit_code=1)
    (finding,) = report["findings"]
    assert finding["cause"].startswith(old["findings"][0]["cause"])
    assert (finding["known"], finding["new"]) == (None, True)


@pytest.mark.nightly  # Three campaigns, each with its shrinking.
def test_a_campaign_labels_known_findings_and_fails_only_on_those_beyond_its_baseline(shardsim):
    campaign = ["fuzz", PASSING, "--cases", 12, "--seed", 0]
    first = shardsim.outcome(*campaign, "--out", "first", exit_code=1)
    assert len(first["findings"]) > 1
    # That release also has bugs, at the other stages, that no regression records.
    assert any(finding["known"] for finding in first["findings"])

    again = shardsim.outcome(*campaign, "--baseline", "first/report.json", exit_code=0)
    assert [finding["new"] for finding in again["findings"]] == [False] * len(first["findings"])

    dropped = first["findings"].pop()
    (shardsim.folder / "less.json").write_text(json.dumps(first))
    last = shardsim.outcome(*campaign, "--baseline", "less.json", exit_code=1)
    assert [it["cause"] for it in last["findings"] if it["new"]] == [dropped["cause"]]


def test_a_target_that_does_not_exist_is_bad_input(shardsim):
    file = shardsim.scenario()
    assert "is not a checkout" in shardsim.refusal("run", file, "--target=deepspeed@nowhere")
    assert "expected engine" in shardsim.refusal("run", file, "--target=deepspeed=1")
    assert "is for --target deepspeed" in shardsim.refusal("run", file, "--errors-only")
    assert "a baseline is" in shardsim.refusal("fuzz", "--baseline", file)
