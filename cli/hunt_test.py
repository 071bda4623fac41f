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


def test_a_sweep_with_nowhere_to_strike_is_inconclusive(shardsim):
    result = shardsim("sweep", shardsim.scenario(), "--fault", "disk_full")
    assert result.returncode == 3
    assert "makes no call that this fault can strike" in result.stdout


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
    ],
)
def test_bad_input(shardsim, arguments, message):
    shardsim.scenario()
    shardsim.scenario("unfired.json", faults=[{"kind": "crash", "step": 9}])
    assert message in shardsim.refusal(*arguments)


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
    assert (shardsim.folder / finding["scenario"]).exists()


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
