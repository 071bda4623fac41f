import html.parser
import itertools
import json
import os
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

HOSTILE = "<img src=x onerror=document.title='run'>&amp;\"]]><"
LAYERS = [{"name": "a", "params": {"w": [33]}}]


def flipped(shardsim, name="scenario.json", dp=64, rank=37, layers=LAYERS):
    zero = {"stage": 3, "zero_hpz_partition_size": 16, "stage3_param_persistence_threshold": 0}
    return shardsim.scenario(
        name,
        topology={"dp": dp},
        config={"zero_optimization": zero},
        model={"kind": "probe", "layers": layers},
        program=[{"train": 3}],
        faults=[{"kind": "bit_flip", "rank": rank, "step": 2, "at": "forward"}],
    )


def junit(shardsim):
    return ElementTree.parse(shardsim.folder / "o/junit.xml").getroot()


def trace(shardsim):
    return json.loads((shardsim.folder / "o/trace.json").read_text())["traceEvents"]


def test_junit_has_a_case_for_each_scenario_and_no_false_pass(shardsim):
    names = [
        shardsim.scenario("good.json"),
        flipped(shardsim, "bad.json"),
        shardsim.scenario("idle.json", faults=[{"kind": "crash", "rank": 0, "step": 99}]),
    ]
    assert "never fired" in shardsim("run", *names, "--out", "o").stderr
    suite = junit(shardsim).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert {case.get("name"): case[0].tag for case in suite} == {
        "good.json": "system-out",
        "bad.json": "failure",
        "idle.json": "error",
    }
    failure = suite.find("testcase/failure")
    assert failure.get("message") == "weights: step 2, a.w, rank 37"
    assert failure.text.rstrip().endswith("run bad.json")


@pytest.mark.parametrize(
    "command", [["fuzz", "--cases", 5], ["sweep", "scenario.json", "--fault", "crash"]]
)
def test_other_commands_write_reports_too(shardsim, command):
    shardsim.scenario()
    shardsim.outcome(*command, "--out", "o", exit_code=0)
    assert (junit(shardsim).get("tests"), junit(shardsim).get("failures")) == ("1", "0")
    assert f"<title>shardsim {command[0]}: pass" in (shardsim.folder / "o/report.html").read_text()


def test_the_trace_has_the_culprit_and_its_slices_never_cross(shardsim):
    shardsim.report(flipped(shardsim), "--out", "o", exit_code=1)
    events = trace(shardsim)
    threads = {it["args"]["name"] for it in events if it["name"] == "thread_name"}
    assert {"operations", "rank 0", "rank 37", "rank 63"} <= threads
    slices = sorted(
        (it["tid"], it["ts"], it["dur"], it["name"]) for it in events if it["ph"] == "X"
    )
    assert {"train, step 2", "all_gather of weights", "FINDING weights"} <= {it[3] for it in slices}
    for (thread, start, length, _), (next_thread, next_start, _, _) in itertools.pairwise(slices):
        assert length > 0
        assert thread != next_thread or start + length <= next_start


def test_the_trace_shows_which_collective_never_ended(shardsim):
    layers = [{"name": "odd", "params": {"w": [4]}, "when": {"ranks": [1]}}]
    shardsim.report(
        shardsim.scenario(model={"kind": "probe", "layers": layers}), "--out", "o", exit_code=1
    )
    stuck = {it["args"]["rank"] for it in trace(shardsim) if it["args"].get("completed") is False}
    assert stuck == {0, 1, 2, 3}


def test_the_files_stay_small_however_long_the_run(shardsim):
    shardsim.report(shardsim.scenario(program=[{"train": 2000}]), "--out", "o")
    assert (shardsim.folder / "o/report.html").stat().st_size < 200_000
    collectives = [it for it in trace(shardsim) if "completed" in it["args"]]
    assert 0 < len(collectives) < 1000


def test_the_reference_loss_is_there_for_the_failing_step_too(shardsim):
    steps = shardsim.report(flipped(shardsim), exit_code=1)["steps"]
    assert len(steps) == 3
    assert [it["reference_loss"] for it in steps[:2]] == pytest.approx(
        [it["loss"] for it in steps[:2]]
    )
    assert steps[2]["reference_loss"] > 0


class Page(html.parser.HTMLParser):
    """The document as the browser holds it, once it has loaded."""

    def __init__(self, file):
        super().__init__()
        self.elements = []
        self.text = ""
        browser = shutil.which("chromium")
        if browser is None:
            pytest.skip("Chromium is not installed")
        # It resolves no name, and keeps its files beside the page.
        offline = [
            "--host-resolver-rules=MAP * ~NOTFOUND",
            "--disable-background-networking",
            "--disable-component-update",
            "--no-first-run",
            "--no-proxy-server",
        ]
        command = [
            browser,
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            *offline,
            f"--user-data-dir={file.parent}/profile",
            "--dump-dom",
            file.as_uri(),
        ]
        home = os.environ | {"HOME": str(file.parent)}
        self.feed(
            subprocess.run(command, capture_output=True, text=True, check=True, env=home).stdout
        )

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def having(self, key):
        return [attributes[key] for _, attributes in self.elements if key in attributes]


def test_the_page_of_2048_ranks_in_a_browser(shardsim):
    shardsim.report(flipped(shardsim, dp=2048, rank=1037), "--out", "o", exit_code=1)
    file = shardsim.folder / "o/report.html"
    assert file.stat().st_size < 200_000
    page = Page(file)
    assert page.having("aria-label") == ["Ranks", "Shards", "Loss", "Memory on rank 0"]
    assert [page.having("class").count(style) for style in ("node", "marked")] == [256, 1]
    assert "rank 1037, on node 129" in page.text
    assert "ranks 33-2047" in page.text
    assert "2015 of padding" in page.text
    assert page.having("src") + page.having("href") == []


def test_users_text_stays_text(shardsim):
    layers = [{"name": HOSTILE.replace(".", ""), "params": {"w": [33]}}]
    name = flipped(shardsim, os.fsdecode(HOSTILE.encode() + b"\x01\xff.json"), layers=layers)
    parameter = shardsim.report(name, "--out", "o", exit_code=1)["findings"][0]["parameter"]
    case = junit(shardsim).find("testsuite/testcase")
    assert case.get("name") == HOSTILE + "\ufffd\ufffd.json"
    assert parameter in case.find("failure").get("message")
    assert any(it["args"].get("parameters") == parameter for it in trace(shardsim))
    page = Page(shardsim.folder / "o/report.html")
    assert parameter in page.text
    assert case.get("name") in page.text
    assert not {"img", "script"} & {tag for tag, _ in page.elements}
