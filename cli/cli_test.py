import json
import os
import pty
import resource
import shutil
import signal
import subprocess

import pytest
import yaml

DIVERGENT = {
    "kind": "probe",
    "layers": [{"name": "odd", "params": {"w": [4]}, "when": {"ranks": [1]}}],
}


def test_every_regression_says_what_went_wrong_and_has_a_witness(shardsim):
    files = list((shardsim.examples.parents[1] / "regressions").glob("*.yaml"))
    assert files
    for file in files:
        regression = yaml.safe_load(file.read_text())
        about = regression["about"].splitlines()
        assert not about[0].startswith("https://"), file
        # `reproduce` writes a script for one that has failed.
        has_failed = any("fails" in it for it in regression.get("deepspeed", []))
        assert has_failed or about[-1].startswith("https://"), file


def test_the_digest_ignores_jobs_and_follows_the_seed(shardsim):
    def run(*flags):
        return shardsim.report(shardsim.examples / "hpz_2048.yaml", "--dp", 48, *flags)

    assert run("--jobs", 1) == run("--jobs", 2) == run("--jobs", 48)
    assert run("--seed", 2)["digest"] != run()["digest"]


def test_a_finding_exits_1_and_says_how_to_replay_it(shardsim):
    name = shardsim.scenario("my case.json", model=DIVERGENT)
    result = shardsim("run", name, "--dp", 8)
    assert result.returncode == 1
    assert "FAIL collectives  step 0, odd.w [4], rank 1\n" in result.stdout
    assert " run 'my case.json' --dp 8\n" in result.stdout

    one, two = (shardsim.report(name, "--jobs", jobs, exit_code=1) for jobs in (1, 2))
    assert one == two
    assert (one["findings"][0]["ranks"], one["findings"][0]["parameter"]) == ([1], "odd.w")


def test_an_expected_finding_must_occur(shardsim):
    expect = {"finding": "collectives"}
    assert shardsim.report(shardsim.scenario(model=DIVERGENT, expect=expect))["verdict"] == "pass"
    assert shardsim.report(shardsim.scenario(expect=expect), exit_code=1)["verdict"] == "fail"


def test_a_run_that_checks_nothing_is_inconclusive(shardsim):
    name = shardsim.scenario(program=[{"train": 0}])
    assert shardsim.report(name, exit_code=3)["verdict"] == "inconclusive"


def test_a_folder_skips_no_scenario_for_its_spelling(shardsim):
    text = (shardsim.folder / shardsim.scenario()).read_text()
    (shardsim.folder / "quoted.yaml").write_text(text)
    (shardsim.folder / "spaced.json").write_text(text.replace('":', '" :'))
    assert len(shardsim.report(".")) == 3


def test_a_report_that_is_lost_is_an_error(shardsim):
    with open("/dev/full", "w") as full:
        command = [shardsim.binary, "run", "--json", shardsim.scenario()]
        assert subprocess.run(command, cwd=shardsim.folder, stdout=full).returncode == 2


def test_a_folder_gives_each_scenario_its_own_exports(shardsim):
    for name in ("one.json", "two.json"):
        shardsim.scenario(name, program=[{"export": "m"}])
    for _ in range(2):  # The second run must not take the first one's output for scenarios.
        reports = shardsim.report(".", "--out", "results")
    assert [report["exports"] for report in reports] == [["results/one/m"], ["results/two/m"]]
    assert json.loads((shardsim.folder / "results/report.json").read_text()) == reports


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected a command"),
        (["run", "absent.yaml"], "absent.yaml: cannot be read: No such file"),
        (["run", "scenario.json", "--dp", "16385"], "--dp: Value 16385 not in range 1 to 16384"),
        (["run", "scenario.json", "--seed", "-1"], "--seed"),
        (["run", "scenario.json", "--hpz", "3"], "scenario.json:4: --hpz 3 does not divide dp 4"),
        (["run", "scenario.json", "--out", "scenario.json/x"], "cannot be written"),
    ],
)
def test_bad_arguments(shardsim, arguments, message):
    shardsim.scenario()
    assert message in shardsim.refusal(*arguments)


def test_a_run_that_cannot_fit_says_so_first(shardsim):
    model = {"kind": "probe", "layers": [{"name": "a", "params": {"w": [100_000, 100_000]}}]}
    huge = shardsim.scenario("huge.json", model=model)
    assert "huge.json:4: at dp 4 this run needs" in shardsim.refusal(
        "run", shardsim.scenario(), huge
    )


def test_an_address_space_limit_is_respected(shardsim):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (12 << 30, 12 << 30))

    message = shardsim.refusal("run", shardsim.scenario(), "--dp", 16384, preexec_fn=limit)
    assert message.startswith("scenario.json:4: ")


class TestModelFiles:
    @pytest.fixture(autouse=True)
    def copy(self, shardsim):
        shutil.copytree(
            shardsim.examples.parent / "conformance/llama", shardsim.folder, dirs_exist_ok=True
        )

    @pytest.mark.parametrize(
        ("file", "old", "new", "message"),
        [
            (
                "model/config.json",
                '"llama"',
                '"gpt2"',
                "config.json:17: 'model_type' must be one of",
            ),
            ("model/config.json", '"silu",', '"silu"', "config.json:12: invalid JSON"),
            (
                "model/config.json",
                ": 40",
                ": 48",
                "is [40, 16], but config.json calls for [48, 16]",
            ),
            ("model/config.json", 'layers": 2', 'layers": 3', "has no 'model.layers.2.self_attn"),
            ("model/config.json", 'layers": 2', 'layers": 1', "holds 'model.layers.1."),
            (
                "tokens.jsonl",
                "[24, 29",
                "[61, 29",
                "tokens.jsonl:2: 'input_ids' must be an integer from 0 to 60",
            ),
            ("tokens.jsonl", "[24, 29", "[24 29", "tokens.jsonl:2: invalid JSON"),
            ("tokens.jsonl", "14]}", '14], "labels": [-100]}', "tokens.jsonl:2: 'labels' masks"),
        ],
    )
    def test_a_wrong_file_is_named(self, shardsim, file, old, new, message):
        path = shardsim.folder / file
        path.write_text(path.read_text().replace(old, new, 1))
        assert message in shardsim.refusal("run", "scenario.yaml")

    def test_a_row_of_the_stated_length_is_read_with_its_labels(self, shardsim):
        ids = [1] * (1 << 20)
        row = {"input_ids": ids, "labels": ids, "attention_mask": ids}
        (shardsim.folder / "tokens.jsonl").write_text(json.dumps(row))
        name = shardsim.scenario(data={"tokens": "tokens.jsonl"}, topology={"dp": 1})
        assert shardsim.report(name)["verdict"] == "pass"

    def test_truncated_weights(self, shardsim):
        os.truncate(shardsim.folder / "model/model.safetensors", 20_000)
        assert "model.safetensors: is truncated inside" in shardsim.refusal("run", "scenario.yaml")

    def test_an_export_cannot_replace_its_source(self, shardsim):
        name = shardsim.scenario(
            model={"kind": "causal_lm", "path": "model"}, program=[{"export": "model"}]
        )
        assert "would replace the model's own files" in shardsim.refusal("run", name, "--out", ".")


def test_a_terminal_gets_a_progress_bar_and_ctrl_c_stops_the_run(shardsim):
    name = shardsim.scenario(topology={"dp": 256}, program=[{"train": 10**9}])
    terminal, stderr = pty.openpty()
    with subprocess.Popen(
        [shardsim.binary, "run", name], cwd=shardsim.folder, stderr=stderr
    ) as process:
        os.close(stderr)
        try:
            shown = os.read(terminal, 4096)
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=60) == 130
        finally:
            process.kill()
            os.close(terminal)
    assert b"] 0%" in shown
