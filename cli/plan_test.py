"""Plans beside independent figures. property_tests/plan_test.cpp has them beside the simulator."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file

JOB = Path(__file__).parents[1] / "examples/job"
LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
BLOCKS = {"target_modules_bd_a": ["q_proj"], "target_modules_bd_b": ["v_proj"], "nblocks": 4}


def plan(shardsim, model, *flags, dp=8, zero=(), **config):
    if isinstance(model, dict):
        (shardsim.folder / "model.json").write_text(json.dumps(model))
        model = "model.json"
    config["zero_optimization"] = {"stage": 3, **dict(zero)}
    (shardsim.folder / "ds.json").write_text(json.dumps(config))
    return shardsim.plan("--config", "ds.json", "--model", model, "--dp", dp, *flags)


def built(config, kind=transformers.AutoModelForCausalLM):
    with torch.device("meta"):
        return kind.from_config(transformers.AutoConfig.for_model(**config))


def shapes_of(report):
    return [(it["name"], it["shape"]) for it in report["parameters"]]


def hazard(report, name):
    found = [
        it for it in report["hazards"] if name in (it["kind"], Path(it["regression"] or "").stem)
    ]
    return found[0] if found else None


@pytest.mark.parametrize(
    "config",
    [
        LLAMA_8B,
        LLAMA_8B | {"model_type": "qwen2", "tie_word_embeddings": True},
        json.loads((JOB / "config.json").read_text()),
        {"model_type": "gpt2"},
        {
            "model_type": "gpt2",
            "n_embd": 24,
            "n_inner": 7,
            "n_layer": 1,
            "tie_word_embeddings": False,
        },
        {"model_type": "mixtral"},
        {"model_type": "mixtral", "num_hidden_layers": 2, "num_local_experts": 3, "head_dim": 10},
    ],
    ids=lambda config: config["model_type"],
)
def test_the_shapes_are_those_of_transformers(shardsim, config):
    expected = [(name, list(it.shape)) for name, it in built(config).named_parameters()]
    assert sorted(shapes_of(plan(shardsim, config))) == sorted(expected)


@pytest.mark.parametrize(
    ("config", "lora"),
    [
        (LLAMA_8B, {"r": 8, "target_modules": "all-linear", "modules_to_save": ["lm_head"]}),
        ({"model_type": "gpt2"}, {"r": 4}),
        (
            {"model_type": "mixtral", "num_hidden_layers": 2},
            {"target_modules": ["w1", "w3", "gate"]},
        ),
        ({"model_type": "mixtral", "num_hidden_layers": 2}, {"target_modules": "all-linear"}),
        (LLAMA_8B, {"r": 8, "use_bdlora": BLOCKS}),
    ],
)
def test_adapters_are_those_of_peft(shardsim, config, lora):
    (shardsim.folder / "adapter_config.json").write_text(json.dumps(lora))
    report = plan(shardsim, config, "--lora", ".")
    model = get_peft_model(built(config), LoraConfig(**lora))
    assert (report["trainable_numel"], report["numel"]) == model.get_nb_trainable_parameters()


@pytest.mark.parametrize("config", [LLAMA_8B | {"num_labels": 3}, {"model_type": "gpt2"}])
def test_an_adapter_that_classifies_has_a_head_of_scores(shardsim, config):
    lora = {"r": 4, "task_type": "SEQ_CLS", "target_modules": "all-linear"}
    (shardsim.folder / "adapter_config.json").write_text(json.dumps(lora))
    report = plan(shardsim, config, "--lora", ".")
    base = built(config, transformers.AutoModelForSequenceClassification)
    model = get_peft_model(base, LoraConfig(**lora))
    assert (report["trainable_numel"], report["numel"]) == model.get_nb_trainable_parameters()


@pytest.mark.parametrize(
    "lora",
    [{"init_lora_weights": "pissa_niter_4"}, {"task_type": "SEQ_CLS"}, {"use_bdlora": BLOCKS}],
)
def test_such_adapters_have_a_miniature(shardsim, lora):
    (shardsim.folder / "adapter_config.json").write_text(json.dumps(lora | {"r": 4}))
    job = ["--config", JOB / "ds_config.json", "--model", JOB, "--lora", ".", "--dp", 4]
    assert "update" in shardsim.report(*job, "--target=engine")["checks"]


def test_a_pattern_that_backtracks_is_answered(shardsim):
    (shardsim.folder / "adapter_config.json").write_text('{"target_modules": "(.*)+q_porj"}')
    job = ["--config", JOB / "ds_config.json", "--model", JOB, "--lora", ".", "--dp", 4]
    assert shardsim.refusal("plan", *job, timeout=60).startswith("./adapter_config.json:1: ")


def test_a_number_that_is_not_finite_may_stand_in_a_models_configuration(shardsim):
    odd = LLAMA_8B | {"unused": float("nan"), "limits": [0.0, float("inf")]}
    assert plan(shardsim, odd) == plan(shardsim, LLAMA_8B)


HELD_BY_DEEPSPEED = """\
    import collections, json, deepspeed, torch
    from deepspeed.accelerator import get_accelerator
    from safetensors.torch import load_file

    # Both are the CPU here, so only by its type can the device be told from the host.
    class Device(str):
        pass

    get_accelerator().device_name = lambda *_: Device("cpu")
    weights = load_file("model.safetensors").values()
    layers = [torch.nn.Linear(*reversed(it.shape), bias=False) for it in weights]
    model = torch.nn.Sequential(*layers)
    config = json.load(open("ds.json")) | {"train_micro_batch_size_per_gpu": 1}
    engine, *_ = deepspeed.initialize(None, model, None, model.parameters(), config=config)
    for step in range(2):
        engine.backward(engine(torch.ones(16, dtype=layers[0].weight.dtype)).sum())
        if step == 0:
            engine.step()

    held, seen, zero = collections.Counter(), set(), engine.optimizer

    def count(kind, is_on_host, *tensors):
        for storage in (it.untyped_storage() for it in tensors if it is not None):
            if storage.data_ptr() not in seen:
                seen.add(storage.data_ptr())
                held[f"{'host' if is_on_host else 'device'} {kind}_bytes"] += storage.nbytes()

    for each in model.parameters():
        count("primary_shards", zero.offload_param, each.ds_tensor)
        count("secondary_shards", zero.offload_param, each.ds_secondary_tensor)
    count("gradient_shards", zero.offload_optimizer, *zero.grad_partitions_flat_buffers.values())
    for i, masters in enumerate(zero.fp32_partitioned_groups_flat):
        is_on_host = zero.offload_optimizer and type(zero.subgroup_to_device[i]) is str
        state = zero.optimizer.state[masters] or zero.backup_optimizer.state[masters]
        count("optimizer_state", is_on_host, masters, state["exp_avg"], state["exp_avg_sq"])
        count("gradient_shards", is_on_host, masters.grad)
    print("held", json.dumps(held))
    """
BF16 = {"bf16": {"enabled": True}}


@pytest.mark.parametrize(
    ("config", "zero"),
    [
        ({}, {}),
        (BF16, {"zero_hpz_partition_size": 2, "zero_quantized_weights": True}),
        (BF16, {"offload_optimizer": {"device": "cpu"}, "offload_param": {"device": "cpu"}}),
        (BF16, {"offload_optimizer": {"device": "cpu", "ratio": 0.3}, "sub_group_size": 64}),
    ],
)
def test_the_state_is_what_deepspeed_holds(shardsim, config, zero):
    weights = {f"{i}.weight": torch.zeros(16, 16) for i in range(4)}
    save_file(weights, shardsim.folder / "model.safetensors")
    zero = zero | {"stage3_param_persistence_threshold": 0}
    memory = plan(shardsim, ".", dp=4, zero=zero, optimizer={"type": "AdamW"}, **config)["memory"]
    planned = {
        f"{place} {kind}": size
        for place in ("device", "host", "nvme")
        for kind, size in memory[place].items()
        if size and not kind.startswith(("gathered", "communication"))
    }
    script = shardsim.script(HELD_BY_DEEPSPEED)
    result = shardsim("launch", "--dp", 4, "--errors-only", shardsim.newest, script)
    assert result.returncode == 0, result.stdout
    assert planned == json.loads(result.stdout.partition("held ")[2].splitlines()[0])


def test_llama_8b_on_2048_ranks(shardsim):
    report = plan(shardsim, LLAMA_8B, "--hpz", 16, dp=2048, bf16={"enabled": True})
    numel = 8_030_261_248
    assert report["numel"] == sum(it["numel"] for it in report["parameters"]) == numel
    device = report["memory"]["device"]
    assert device["primary_shards_bytes"] == 2 * numel // 2048
    assert device["secondary_shards_bytes"] == 2 * numel // 16
    assert device["optimizer_state_bytes"] == 12 * numel // 2048
    assert report["memory"]["peak_bytes"] == sum(device.values())
    assert [it["kind"] for it in report["hazards"]] == ["hpz_spans_nodes"]
    assert not plan(shardsim, LLAMA_8B, "--hpz", 16, "--ranks-per-node", 16, dp=2048)["hazards"]


def test_a_small_parameter_is_a_hazard_where_deepspeed_fails(shardsim):
    report = plan(shardsim, JOB, "--hpz", 16, dp=2048)
    bug = hazard(report, "hpz_small_parameter")
    assert {name.rpartition("self_attn.")[2] for name in bug["parameters"]} == {
        "q_norm.weight",
        "k_norm.weight",
    }
    assert "0.19.4" in bug["releases"]
    assert "0.19.5" not in bug["releases"]
    norm = next(it for it in report["parameters"] if it["name"] == bug["parameters"][0])
    keys = ("numel", "shard_numel", "secondary_numel", "empty_shards", "empty_secondary_shards")
    assert [norm[key] for key in keys] == [128, 1, 128, 1920, 15]
    assert hazard(report, "empty_shards")["parameters"] == bug["parameters"]
    assert hazard(report, "padding")["parameters"] == bug["parameters"]


@pytest.mark.parametrize(("numel", "fails"), [(5, True), (6, False), (9, True), (12, False)])
def test_that_hazard_begins_just_where_the_release_raises(shardsim, numel, fails):
    save_file({"a.weight": torch.zeros(numel)}, shardsim.folder / "model.safetensors")
    bug = hazard(plan(shardsim, ".", "--hpz", 4), "hpz_small_parameter")
    probe = {"kind": "probe", "layers": [{"name": "a", "params": {"weight": [numel]}}]}
    name = shardsim.scenario(model=probe, topology={"dp": 8})
    shardsim.outcome("run", name, "--hpz", 4, "--target", "deepspeed==0.18.0", exit_code=int(fails))
    assert (bug is not None) == fails


def test_every_known_bug_names_its_releases(shardsim):
    tensors = {
        "a.weight": torch.zeros(3, 3),
        "b.weight": torch.zeros(2, 2),
        "s": torch.zeros(()),
        "e": torch.zeros(0),
    }
    save_file(tensors, shardsim.folder / "model.safetensors")
    lora = {"target_modules": ["a"], "modules_to_save": ["b"]}
    (shardsim.folder / "adapter_config.json").write_text(json.dumps(lora))
    zero = {"zero_quantized_weights": True, "reduce_bucket_size": 0, "zero_hpz_partition_size": 4}
    report = plan(shardsim, ".", "--lora", ".", zero=zero, bf16={"enabled": True})
    bugs = [it for it in report["hazards"] if it["regression"]]
    assert len(bugs) >= 10
    assert all(it["releases"] and it["releases"][0] in it["message"] for it in bugs)


def test_another_architecture_is_read_from_the_headers_of_its_files(shardsim):
    config = {
        "model_type": "gpt_neox",
        "hidden_size": 8,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
        "intermediate_size": 12,
        "vocab_size": 50,
    }
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(**config)
    )
    model.save_pretrained(shardsim.folder / "neox", max_shard_size="2KB")
    report = plan(shardsim, "neox")
    # transformers 5 calls the head by another name in memory than in its files.
    assert sorted(shapes_of(report)) == sorted(
        (name.replace("lm_head", "embed_out"), list(it.shape))
        for name, it in model.named_parameters()
    )
    assert any("in the order of the files" in note for note in report["notes"])

    (shardsim.folder / "alone.json").write_text(json.dumps(config))
    message = shardsim.refusal("plan", "--config", "ds.json", "--model", "alone.json", "--dp", 8)
    assert "give a folder that also has its safetensors" in message


def test_transformers_5_changes_nothing(shardsim):
    rope = {
        "rope_type": "llama3",
        "factor": 8.0,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    }
    old = LLAMA_8B | {"torch_dtype": "bfloat16", "rope_theta": 5e5, "rope_scaling": rope}
    new = LLAMA_8B | {"dtype": "bfloat16", "rope_parameters": rope | {"rope_theta": 5e5}}
    assert plan(shardsim, old) == plan(shardsim, new)
