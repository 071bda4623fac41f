from pathlib import Path

import pytest
import yaml

REGRESSIONS = Path(__file__).parents[1] / "regressions"


def reproduce(shardsim, file, target):
    report = shardsim.outcome("reproduce", file, f"--target={target}", "--out", "bug", exit_code=1)
    script = (shardsim.folder / report["reproducer"]).read_text()
    assert len(script.splitlines()) < 80
    assert "shardsim" not in script
    return report


@pytest.mark.nightly  # It is shrunk first.
def test_a_reproducer_of_a_silent_bug_passes_on_the_release_with_the_fix(shardsim):
    report = reproduce(shardsim, REGRESSIONS / "unused_parameter.yaml", "deepspeed==0.19.5")
    assert shardsim.run_alone("0.20.4", report["reproducer"]).returncode == 0


def test_a_wrong_value_is_shown_beside_that_of_plain_pytorch(shardsim):
    file = REGRESSIONS / "cases/stage0_loss_not_scaled.yaml"
    issue = (shardsim.folder / reproduce(shardsim, file, "deepspeed==0.20.4")["issue"]).read_text()
    assert "- deepspeed 0.20.4" in issue
    assert "plain PyTorch has tensor(" in issue.partition("## Found")[2]


@pytest.mark.nightly  # Every form of its script is tried.
def test_nothing_is_claimed_of_a_failure_that_only_the_simulator_has(shardsim, checkout):
    target = checkout(
        """
        import sys
        def initialize(*arguments, _start=initialize, **options):
            assert "shardsim" not in sys.modules
            return _start(*arguments, **options)
        """,
        "0.20.4",
    )
    file = shardsim.scenario(topology={"dp": 1}, config={"optimizer": {"type": "SGD"}})
    report = shardsim.outcome("reproduce", file, target, "--out", "bug", exit_code=3)
    assert report["notes"] == ["it was not reproduced: over Gloo, its script passes"]
    assert not (shardsim.folder / "bug/reproduce.py").exists()


def failing_regressions():
    """Each on the newest release that it fails on."""
    for file in sorted([*REGRESSIONS.glob("*.yaml"), *REGRESSIONS.glob("cases/*.yaml")]):
        regression = yaml.safe_load(file.read_text())
        releases = [it for each in regression.get("deepspeed", []) for it in each.get("fails", [])]
        if "streams:" in str(regression.get("deepspeed")):
            continue  # A race changes no value on the CPU.
        if releases and regression.get("topology", regression)["dp"] <= 16:
            newest = max(releases, key=lambda it: list(map(int, it.split("."))))
            yield pytest.param(file, f"deepspeed=={newest}", id=file.stem)
        elif regression.get("framework") == "fsdp2":
            yield pytest.param(file, "fsdp2", id=file.stem)


@pytest.mark.nightly
@pytest.mark.parametrize(("file", "target"), list(failing_regressions()))
def test_a_regression_is_reproduced(shardsim, file, target):
    assert reproduce(shardsim, file, target)["reproduced"]
