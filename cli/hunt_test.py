"""The commands that look for bugs: sweep, fuzz and shrink."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
import yaml

PROGRAM = [{"train": 1}, {"save": "a"}, {"train": 1}, {"save": "a"}, {"restart": {}}, {"train": 1}]


def report_of(result, exit_code):
    assert (result.returncode, result.stderr) == (exit_code, ""), result.stdout
    return json.loads(result.stdout)


@pytest.mark.parametrize("kind", ["crash", "out_of_memory", "disk_full", "power_loss"])
def test_a_sweep_stops_the_job_at_every_point_and_loses_nothing(shardsim, kind):
    name = shardsim.scenario(topology={"dp": 3}, program=PROGRAM)
    report = report_of(shardsim("sweep", name, "--fault", kind, "--json"), 0)
    assert (report["verdict"], report["findings"]) == ("pass", [])
    assert report["stopped"] == report["cases"] > 30


def test_a_sweep_with_nowhere_to_fire_is_inconclusive(shardsim):
    result = shardsim("sweep", shardsim.scenario(), "--fault", "disk_full")
    assert result.returncode == 3
    assert "makes no call at which this fault can fire" in result.stdout


def test_a_stop_is_reported(shardsim):
    (stop,) = shardsim.report(shardsim.examples / "crash_and_resume.yaml")["stops"]
    assert stop == {"step": 3, "ranks": [37], "cause": "crash", "message": "rank 37 crashed"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["sweep", "scenario.json", "--fault", "fire"], "--fault"),
        (["sweep", "scenario.json", "--fault", "crash", "--ranks", "1,4"], "from 0 to 3"),
        (["fuzz", "--time", "soon"], "--time"),
        (["fuzz", "--cases", "0"], "--cases"),
        (["shrink", "scenario.json"], "does not fail"),
        (["run", "unfired.json"], "never fired"),
        (["shrink", "unfired.json"], "never fired"),
        (["shrink", "unmet.json"], "did not occur"),
    ],
)
def test_bad_input(shardsim, arguments, message):
    shardsim.scenario()
    shardsim.scenario("unfired.json", faults=[{"kind": "crash", "step": 9}])
    shardsim.scenario("unmet.json", expect={"finding": "weights"})
    assert message in shardsim.refusal(*arguments)


def test_a_fault_that_never_fires_does_not_cost_other_scenarios_their_results(shardsim):
    unfired = shardsim.scenario("unfired.json", faults=[{"kind": "crash", "step": 9}])
    failing = shardsim.scenario("failing.json", faults=[{"kind": "bit_flip"}])
    result = shardsim("run", failing, unfired, shardsim.scenario(), "--json")
    assert result.returncode == 2
    assert "never fired" in result.stderr
    verdicts = [report["verdict"] for report in json.loads(result.stdout)]
    assert verdicts == ["fail", "inconclusive", "pass"]


def test_a_campaign_depends_on_its_seed_and_not_on_its_jobs(shardsim):
    def campaign(*flags):
        report = report_of(shardsim("fuzz", "--cases", 60, "--json", *flags), 0)
        assert (report["cases"], report["repeated"]) == (60, 1)
        assert report["unreached"] == [name for name, n in report["coverage"].items() if n == 0]
        return report["coverage"]

    assert campaign("--jobs", 1) == campaign("--jobs", 2) != campaign("--seed", 1)


def children_of(process):
    tasks = Path(f"/proc/{process.pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def test_a_campaign_outlives_a_worker_that_dies(shardsim):
    command = [shardsim.binary, "fuzz", "--cases", "100", "--jobs", "1", "--json"]
    with subprocess.Popen(command, cwd=shardsim.folder, stdout=subprocess.PIPE) as process:
        while process.poll() is None and not children_of(process):
            time.sleep(0.01)
        os.kill(children_of(process)[0], signal.SIGSEGV)
        report = json.load(process.stdout)
    assert (process.returncode, report["cases"]) == (1, 100)
    (finding,) = report["findings"]
    assert (finding["check"], finding["message"]) == ("crash", "the process died of SIGSEGV")
    assert (finding["reproduces"], finding["minimal"]) == (False, False)
    assert (shardsim.folder / finding["scenario"]).exists()


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -15)])
def test_an_interrupted_campaign_leaves_no_temporary_files(shardsim, ending, status):
    scratch = shardsim.folder / "scratch"
    scratch.mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch)}
    command = [shardsim.binary, "fuzz"]
    with subprocess.Popen(command, cwd=shardsim.folder, env=environment) as process:
        while process.poll() is None and not children_of(process):
            time.sleep(0.01)
        process.send_signal(ending)
    assert (process.returncode, list(scratch.iterdir())) == (status, [])


def test_shrinking_keeps_names_that_look_like_numbers(shardsim):
    (shardsim.folder / "s.yaml").write_text(
        "format: 1\ntopology: {dp: 2}\n"
        "model: {kind: probe, layers: [{name: 007, params: {w: [3]}, reads: [007.w]}]}\n"
        "program: [save: 1.10, train: 1, save: 1.1, restart: {from: 1.10}, evaluate: 1]\n"
        "faults: [{kind: bit_flip, at: forward}]\n"
    )
    (finding,) = report_of(shardsim("shrink", "s.yaml", "--json"), 1)["findings"]
    assert '"007"' in (shardsim.folder / finding["scenario"]).read_text()


def test_shrinking_leaves_a_small_scenario_that_fails_in_the_same_way(shardsim):
    (shardsim.folder / "ds.json").write_text('{"bf16": {"enabled": true}, "my_own_key": 1}')
    (shardsim.folder / "tokens.jsonl").write_text('{"input_ids": [1, 2]}\n')
    name = shardsim.scenario(
        topology={"dp": 48},
        config="ds.json",
        data={"tokens": "tokens.jsonl"},
        program=PROGRAM,
        faults=[{"kind": "bit_flip", "rank": 37, "step": 2}],
    )
    (finding,) = report_of(shardsim("shrink", name, "--json"), 1)["findings"]
    assert finding["size"] == {"ranks": 1, "parameters": 1, "operations": 1}
    shrunk = yaml.safe_load((shardsim.folder / finding["scenario"]).read_text())
    assert shrunk["faults"] == [{"kind": "bit_flip"}]
    replayed = shardsim.report(finding["scenario"], exit_code=1)
    assert replayed["findings"][0]["check"] == finding["check"] == "weights"
