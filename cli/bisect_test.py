import subprocess

import pytest

BUG = """
from deepspeed.runtime.engine import DeepSpeedEngine
DeepSpeedEngine.get_global_grad_norm = lambda engine: 1234.5
"""


@pytest.mark.nightly
def test_it_finds_the_commit_that_broke_a_job_past_one_that_cannot_be_judged(shardsim, checkout):
    checkout("", "0.20.4")
    folder = shardsim.folder / "checkout"
    file = folder / "deepspeed/__init__.py"
    healthy = file.read_text()

    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words]
        return subprocess.check_output(command, cwd=folder, text=True).strip()

    def commit(text):
        file.write_text(text)
        git("add", ".")
        git("commit", "-q", "-m", "Change it")
        return git("rev-parse", "HEAD")

    git("init", "-q")
    texts = [healthy, healthy + "# Harmless.", "no Python", healthy, healthy + BUG]
    commits = [commit(it) for it in texts]
    file.write_text("# The user's unsaved work.")
    ends = ["--checkout", folder, "--good", commits[0], "--bad", "HEAD"]
    job = ["--", "run", shardsim.scenario(topology={"dp": 2})]
    report = shardsim.outcome("bisect", *ends, *job, exit_code=1)
    assert (report["last_good"], report["first_bad"]) == (commits[3], commits[4])
    assert "inconclusive" in [it["verdict"] for it in report["tried"]]
    assert file.read_text() == "# The user's unsaved work."


@pytest.mark.nightly  # It installs several releases.
def test_it_finds_the_release_that_fixed_a_bug(shardsim):
    job = ["--", "run", shardsim.root / "regressions/hpz_small_parameter.yaml"]
    report = shardsim.outcome("bisect", "--good", "0.20.4", "--bad", "0.18.0", *job, exit_code=1)
    assert (report["last_good"], report["first_bad"], report["is_fix"]) == (
        "0.19.5",
        "0.19.4",
        True,
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "fuzz"], "expected -- and then `run` or `launch`"),
        (["--", "run", "a.yaml", "--target=fsdp2"], "is what bisect chooses"),
        (["--", "run", "a.yaml", "--json"], "belongs before the --"),
        (["--checkout", ".", "--", "run", "a.yaml"], "has no commit a"),
    ],
)
def test_bad_input(shardsim, arguments, message):
    assert message in shardsim.refusal("bisect", "--good", "a", "--bad", "b", *arguments)
