"""The five founding reports as full-size jobs, and other projects' scripts."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
QWEN = "--model models/qwen3-1.7b"
# Flags, command, the release that fails, its words, and what corrects it beside the newest release.
REPORTS = {
    "modules_to_save": (
        f"-- torchrun --nproc-per-node 2 lora_in_fp16.py {QWEN} --deepspeed zero3.json --fp16",
        "0.18.0",
        "ds_grads_remaining",
        "",
    ),
    "rebuilt_head": (
        "--dp 2 -- accelerate launch --config_file zero3.yaml grown_vocabulary.py "
        "--model models/custom-8b --bf16",
        "0.20.4",
        "read while released",
        "--corrected",
    ),
    "vision_lora_resume": (
        "--resume-at 2 -- deepspeed --num_gpus 2 vision_lora_resume.py "
        "--model models/qwen2.5-vl-7b --deepspeed zero3.json --bf16",
        "0.20.4",
        "still in flight",
        "--corrected",
    ),
    "scalar_parameter": (
        f"-- deepspeed --num_gpus 2 scalar_parameter.py {QWEN}",
        "0.19.8",
        "self.dim() cannot be 0",
        "",
    ),
    "hpz_small_parameter": (
        f"-- torchrun --nnodes 256 --nproc-per-node 8 full_finetuning.py {QWEN} "
        "--deepspeed zero3_hpz.json --bf16",
        "0.19.4",
        "start out of range",
        "",
    ),
}
SLOW = ("modules_to_save", "vision_lora_resume", "hpz_small_parameter")


def launch_in(folder, shardsim, scripts, line, exit_code, path=None):
    """`scripts` is the user's environment."""
    variables = os.environ | {"PATH": f"{scripts}:{path or os.environ['PATH']}"}
    command = [
        shardsim.binary,
        "launch",
        "--json",
        "--out",
        shardsim.folder / "out",
        *shlex.split(line),
    ]
    result = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert result.returncode == exit_code, result.stdout + result.stderr[-3000:]
    return json.loads(result.stdout)


def try_report(name, shardsim, scripts, path=None):
    line, release, words, correction = REPORTS[name]
    report = launch_in(HERE, shardsim, scripts, f"--target deepspeed=={release} {line}", 1, path)
    assert words in report["findings"][0]["message"]
    assert "was scaled down" in report["notes"][0]
    corrected = f"{shardsim.newest} {line} {correction}"
    assert launch_in(HERE, shardsim, scripts, corrected, 0, path)["values_checked"]


def environment_with(folder, *packages):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    subprocess.run([folder / "bin/pip", "install", "--quiet", *packages], check=True)
    return folder / "bin"


@pytest.mark.parametrize(
    "name", [pytest.param(it, marks=pytest.mark.nightly) if it in SLOW else it for it in REPORTS]
)
def test_a_report_fails_until_it_is_corrected(shardsim, name):
    try_report(name, shardsim, Path(sys.executable).parent)


@pytest.mark.nightly
def test_the_wheel_runs_them_beside_another_pytorch_and_without_a_compiler(shardsim, tmp_path):
    subprocess.run([shardsim.root / "ci/wheel", tmp_path / "wheel"], check=True)
    libraries = ["torch==2.6.0", "transformers==5.6.0", "peft==0.18.1", "accelerate==1.11.0"]
    scripts = environment_with(tmp_path / "user", *libraries, *(tmp_path / "wheel").iterdir())
    shardsim.binary = scripts / "shardsim"
    needs = subprocess.run(["ldd", shardsim.binary], capture_output=True, text=True).stdout
    outside = {it.split()[0] for it in needs.splitlines() if "=>" in it and "/user/" not in it}
    assert {it.split(".")[0] for it in outside} <= {"libc", "libm", "libdl", "librt", "libpthread"}
    for name in REPORTS:
        try_report(name, shardsim, scripts, path=tmp_path / "nothing")


LLAMA_FACTORY = {
    "model_name_or_path": "model",
    "stage": "sft",
    "do_train": True,
    "finetuning_type": "lora",
    "lora_target": "all",
    "deepspeed": str(HERE / "zero3.json"),
    "dataset": "chat",
    "dataset_dir": ".",
    "template": "qwen",
    "preprocessing_num_workers": 16,
    "output_dir": "saved",
    "gradient_accumulation_steps": 8,
    "per_device_train_batch_size": 1,
    "bf16": True,
    "val_size": 0.1,
    "eval_strategy": "steps",
    "eval_steps": 500,
}
CHAT = {
    "file_name": "sft/train.jsonl",
    "formatting": "sharegpt",
    "columns": {"messages": "messages"},
}
CHAT["tags"] = {
    "role_tag": "role",
    "content_tag": "content",
    "user_tag": "user",
    "assistant_tag": "assistant",
}
TRL = (
    f"accelerate launch --config_file {shlex.quote(str(HERE / 'zero3.yaml'))} -m trl.scripts.{{0}} "
)
TRL += "--model_name_or_path model --dataset_name {0} --output_dir saved --eval_strategy epoch"


@pytest.mark.nightly
@pytest.mark.parametrize(
    ("packages", "commands"),
    [
        (["torch", "trl==1.20.0"], [TRL.format("sft"), TRL.format("dpo")]),
        (
            ["torch==2.6.0", "torchaudio==2.6.0", "llamafactory==0.9.5", "deepspeed==0.18.4"],
            ["llamafactory-cli train job.yaml"],
        ),
    ],
    ids=["trl", "llamafactory"],
)
def test_installed_scripts_get_a_checked_verdict(shardsim, tmp_path, packages, commands):
    scripts = environment_with(tmp_path / "user", *packages)
    subprocess.run([scripts / "python", HERE / "chat_files.py"], cwd=tmp_path, check=True)
    (tmp_path / "job.yaml").write_text(json.dumps(LLAMA_FACTORY))
    (tmp_path / "dataset_info.json").write_text(json.dumps({"chat": CHAT}))
    target = "" if "deepspeed" in packages[-1] else shardsim.newest
    for command in commands:
        report = launch_in(tmp_path, shardsim, scripts, f"{target} --dp 16 -- {command}", 0)
        assert (report["values_checked"], report["checks_not_made"]) == (True, {})
