"""shardsim's adapters beside PEFT's."""

import json
import random
import shutil
import warnings
from pathlib import Path

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from testing import (
    ADAMW,
    SIZES,
    assert_same_steps,
    loss_of,
    noisy_model,
    train_plainly,
    write_tokens,
)
from transformers import AutoModelForCausalLM

STORED = Path(__file__).parent / "llama_lora"
WEIGHTS = "adapter_model.safetensors"
TIED = {"tie_word_embeddings": True}
MERGE = {"merge_lora": {}}
BIASED = {"attention_bias": True, "mlp_bias": True}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=2e-5)


@pytest.fixture
def rows(shardsim):
    tokens = random.Random(0)
    rows = [tokens.choices(range(SIZES["vocab_size"]), k=9) for _ in range(3)]
    write_tokens(shardsim.folder, rows)
    return rows


def run(shardsim, program, **config):
    return shardsim.report(
        shardsim.scenario(
            topology={"dp": 3},
            config={"optimizer": {"type": "AdamW", "params": ADAMW}} | config,
            model={"kind": "causal_lm", "path": "model"},
            data={"tokens": "tokens.jsonl"},
            program=program,
        )
    )


def load(shardsim, base, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(shardsim.folder / base)
    if adapter is None:
        return model
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*missing adapter keys")
        return PeftModel.from_pretrained(model, shardsim.folder / adapter)


def test_the_stored_case(shardsim):
    report = shardsim.report(STORED / "scenario.yaml")
    assert_same_steps(report, json.loads((STORED / "expected.json").read_text())["steps"])
    exported = load_file(shardsim.folder / "out/final" / WEIGHTS)
    assert_close(exported, load_file(STORED / "expected.safetensors"))


CASES = [
    ({}, {}),
    ({}, {"use_rslora": True, "target_modules": "all-linear", "exclude_modules": ["up_proj"]}),
    (BIASED, {"use_dora": True, "target_modules": r".*\.1\..*_proj", "bias": "all"}),
    ({"pad_token_id": 3}, {"use_dora": True, "target_modules": ["embed_tokens", "lm_head"]}),
    (TIED, {"target_modules": ["embed_tokens", "o_proj"]}),
    (TIED, {"target_modules": ["lm_head"], "modules_to_save": ["norm"]}),
    (TIED, {"modules_to_save": ["lm_head"]}),
    (TIED, {"modules_to_save": ["embed_tokens", "mlp"]}),
    (TIED, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    (TIED, {"modules_to_save": ["lm_head"], "ensure_weight_tying": True}),
    (BIASED, {"lora_bias": True, "target_modules": ["v_proj"], "layers_to_transform": [1]}),
    ({}, {"rank_pattern": {"0.self_attn.q_proj": 5}, "alpha_pattern": {"v_proj": 1}}),
]


@pytest.mark.parametrize(("settings", "lora"), CASES)
def test_an_adapter_from_peft_trains_and_merges_as_it_does_there(shardsim, rows, settings, lora):
    noisy_model("llama", settings).save_pretrained(shardsim.folder / "model")
    config = LoraConfig(r=3, lora_alpha=5, task_type="CAUSAL_LM", **lora)
    model = get_peft_model(load(shardsim, "model"), config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter) * parameter.requires_grad
    model.save_pretrained(shardsim.folder / "adapter")

    program = [{"add_lora": "adapter"}, {"train": 2}, {"export": "adapter"}, {"evaluate": 1}]
    report = run(shardsim, [*program, {"merge_lora": {}}, {"evaluate": 1}, {"export": "merged"}])
    assert_same_steps(report, train_plainly(model, rows, 2, micro_batches=3, micro_batch_size=1))
    losses = [evaluation["loss"] for evaluation in report["evaluations"]]
    losses += [loss_of(load(shardsim, "model", "out/adapter"), rows).item()]
    losses += [loss_of(load(shardsim, "out/merged"), rows).item()]
    assert losses == pytest.approx([loss_of(model, rows).item()] * 4, rel=1e-4)


@pytest.mark.parametrize(
    ("settings", "lora"),
    [*CASES, (BIASED, {"bias": "lora_only", "lora_dropout": 0.5, "init_lora_weights": "gaussian"})],
)
def test_a_new_adapter_starts_as_the_base_and_loads_in_peft(shardsim, rows, settings, lora):
    base = noisy_model("llama", settings)
    base.save_pretrained(shardsim.folder / "model")
    program = [{"add_lora": {"r": 3} | lora}, {"evaluate": 1}, {"train": 3}, {"evaluate": 1}]
    first, last = run(shardsim, [*program, {"export": "adapter"}])["evaluations"]
    assert first["loss"] == pytest.approx(loss_of(base, rows).item(), rel=1e-5)
    assert last["loss"] < first["loss"] - 1e-3
    loaded = load(shardsim, "model", "out/adapter")
    assert last["loss"] == pytest.approx(loss_of(loaded, rows).item(), rel=1e-5)


@pytest.mark.parametrize("settings", [{}, TIED])
def test_an_adapter_carries_resized_and_unfrozen_weights(shardsim, rows, settings):
    noisy_model("qwen2", settings).save_pretrained(shardsim.folder / "model")
    program = [{"resize_embeddings": 41}, {"add_lora": {}}, {"unfreeze": ["model.layers.1"]}]
    program += [{"train": 2}, {"evaluate": 1}, {"export": "adapter"}]
    (evaluation,) = run(shardsim, program)["evaluations"]
    base = load(shardsim, "model")
    base.resize_token_embeddings(41)
    model = PeftModel.from_pretrained(base, shardsim.folder / "out/adapter")
    assert evaluation["loss"] == pytest.approx(loss_of(model, rows).item(), rel=1e-5)


@pytest.mark.parametrize("settings", [{}, TIED])
@pytest.mark.parametrize(
    "program",
    [
        [{"train": 2}, {"add_lora": {}}],
        [{"train": 2}, {"export": "base"}, {"add_lora": {}}],
        [{"edit": {"parameter": "model.norm.weight", "fill": 2}}, {"add_lora": {}}],
        [{"add_lora": {"target_modules": ["lm_head"]}}, {"train": 2}, MERGE, {"add_lora": {}}],
        [{"add_lora": {}}, {"rebuild_head": {}}],
        [{"add_lora": {"modules_to_save": ["lm_head"], "ensure_weight_tying": True}}],
    ],
)
def test_an_adapter_turns_the_base_that_it_names_into_the_model(shardsim, rows, settings, program):
    noisy_model("llama", settings).save_pretrained(shardsim.folder / "model")
    report = run(shardsim, [*program, {"train": 2}, {"evaluate": 1}, {"export": "adapter"}])
    config = json.loads((shardsim.folder / "out/adapter/adapter_config.json").read_text())
    base = config["base_model_name_or_path"]
    assert base.endswith("/out/base" if {"export": "base"} in program else "/model")
    loss = loss_of(load(shardsim, base, "out/adapter"), rows).item()
    assert report["evaluations"][0]["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.parametrize("end", ["embed_tokens", "lm_head"])
def test_adapters_that_would_share_memory_are_refused(shardsim, end):
    model = {"kind": "causal_lm", "config": {"model_type": "llama"} | SIZES | TIED}
    lora = {"target_modules": [end], "ensure_weight_tying": True}
    name = shardsim.scenario(model=model, program=[{"add_lora": lora}])
    assert "sharding would untie them" in shardsim.refusal("run", name)


def test_an_adapter_that_peft_cannot_express_is_refused(shardsim, rows):
    noisy_model("llama", TIED).save_pretrained(shardsim.folder / "model")
    program = [{"rebuild_head": {}}, {"train": 1}, {"add_lora": {"target_modules": ["lm_head"]}}]
    model = {"kind": "causal_lm", "path": "model"}
    name = shardsim.scenario(model=model, program=[*program, {"export": "adapter"}])
    assert "'export' the model just before 'add_lora'" in shardsim.refusal("run", name)


def test_transformers_loads_a_model_after_surgery(shardsim, rows):
    noisy_model("qwen3", TIED | {"head_dim": 4, "pad_token_id": 2}).save_pretrained(
        shardsim.folder / "model"
    )
    program = [{"resize_embeddings": 50}, {"rebuild_head": {}}, {"add_lora": {}}, {"train": 1}]
    program += [{"export": "m"}, {"merge_lora": {}}, {"train": 1}, {"evaluate": 1}, {"export": "m"}]
    (evaluation,) = run(shardsim, program)["evaluations"]
    assert evaluation["loss"] == pytest.approx(loss_of(load(shardsim, "out/m"), rows).item(), 1e-5)


@pytest.mark.parametrize(("name", "dtype"), [("bf16", torch.bfloat16), ("fp16", torch.float16)])
def test_fp32_adapters_on_a_16_bit_base(shardsim, rows, name, dtype):
    noisy_model("llama", {}).save_pretrained(shardsim.folder / "model")
    program = [{"add_lora": {"use_dora": True, "init_lora_weights": False}}, {"train": 5}]
    precision = {name: {"enabled": True}}
    report = run(shardsim, [*program, {"evaluate": 1}, {"export": "adapter"}], **precision)
    model = PeftModel.from_pretrained(
        load(shardsim, "model").to(dtype), shardsim.folder / "out/adapter"
    )
    expected = pytest.approx(loss_of(model, rows).item(), rel=torch.finfo(dtype).eps)
    assert report["evaluations"][0]["loss"] == expected
    for tensor in load_file(shardsim.folder / "out/adapter" / WEIGHTS).values():
        assert not torch.equal(tensor, tensor.to(dtype).float())


class TestBadAdapters:
    KEY = "base_model.model.model.layers.1.self_attn.q_proj.lora_B.weight"

    @pytest.fixture(autouse=True)
    def copy(self, shardsim):
        shutil.copytree(STORED, shardsim.folder, dirs_exist_ok=True)

    @pytest.mark.parametrize(
        ("key", "tensor", "message"),
        [
            (KEY, torch.zeros(0), "was saved without gathering"),
            (KEY, torch.zeros(16, 4), f"'{KEY}' is [16, 4], but the model calls for [16, 3]"),
            (KEY, torch.full((16, 3), torch.nan), f"element 0 of '{KEY}' is"),
            (KEY, None, f"has no '{KEY}'"),
            ("base_model.model.score.weight", torch.zeros(2), "have no place"),
            ("base_model.model.lm_head.weight", torch.zeros(64, 16), "'resize_embeddings: 64'"),
        ],
    )
    def test_a_wrong_tensor_is_named(self, shardsim, key, tensor, message):
        path = shardsim.folder / "adapter" / WEIGHTS
        tensors = {name: value.clone() for name, value in load_file(path).items()} | {key: tensor}
        save_file({name: value for name, value in tensors.items() if value is not None}, path)
        refusal = shardsim.refusal("run", "scenario.yaml")
        assert refusal.startswith(f"adapter/{WEIGHTS}: ")
        assert message in refusal

    @pytest.mark.parametrize(
        ("program", "message"),
        [
            ([{"add_lora": {"target_modules": ["query"]}}], "matches no module"),
            ([{"add_lora": {"target_modules": "q_proj"}}], "matches no module"),
            ([{"add_lora": {"target_modules": []}}], "matches no module"),
            ([{"add_lora": {"target_modules": ["mlp"]}}], "neither a linear layer nor"),
            ([{"add_lora": {"target_modules": "(q"}}], "not a regular expression"),
            ([{"add_lora": {"lora_alfa": 4}}], "did you mean 'lora_alpha'"),
            ([{"add_lora": {"init_lora_weights": "pissa"}}], "true, false or gaussian"),
            ([{"add_lora": {"layer_replication": [[0, 1]]}}], "not supported"),
            ([{"add_lora": "model"}], "adapter_config.json: cannot be read"),
            ([{"add_lora": {}}, {"add_lora": {}}], "has adapters already"),
            ([{"merge_lora": {}}], "no adapters to merge"),
            ([{"add_lora": "adapter"}, {"rebuild_head": {}}], "LoRA has wrapped the head"),
            ([{"resize_embeddings": 30}, {"train": 1}], "tokens.jsonl:1: 'input_ids' must be"),
            ([{"add_lora": "adapter"}, {"export": "adapter"}], "would replace the model's own"),
        ],
    )
    def test_a_wrong_operation_is_refused_before_the_run(self, shardsim, program, message):
        model = {"kind": "causal_lm", "path": "model"}
        name = shardsim.scenario(model=model, data={"tokens": "tokens.jsonl"}, program=program)
        assert message in shardsim.refusal("run", name, "--out", ".")
