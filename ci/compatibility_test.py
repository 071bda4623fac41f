"""What the last release documented still runs, and what it wrote still opens.

Its pages, scenarios and checkpoint come from the history. released_reports/ has what its program
wrote, and is never rewritten.
"""

import json
import subprocess

import pytest
from docs_testing import ROOT, Manual, nightly_if

RELEASE = "b6ec0bc"
REPORTS = ROOT / "ci/released_reports"
WRITTEN_BY = {
    "run": "run scenarios/examples/expert_outside_a_leaf.yaml",
    "fuzz": "fuzz --cases 20",
    "sweep": "sweep regressions/scalar_parameter.yaml --fault nonfinite_gradient --dp 2",
    "validate": "validate regressions/scalar_parameter.yaml --dp 2",
    "launch": "launch --dp 2 --target deepspeed==0.19.5 examples/scripts/plain_deepspeed.py",
}
CHECKPOINT = "engine/checkpoint/format_1"


def git(*arguments):
    return subprocess.run(["git", "-C", ROOT, *arguments], capture_output=True)


def released_commands(*, forms):
    pages = git("grep", "-h", "", RELEASE, "--", "README.md", "regressions/README.md", "docs")
    return Manual.commands_in(pages.stdout.decode(), forms=forms)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    archive = git("archive", RELEASE)
    if archive.returncode != 0:
        pytest.skip(f"this copy of the source lacks the history of {RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.mark.parametrize(
    "command", nightly_if("deepspeed==|fuzz --config|hpz_2048", released_commands(forms=False))
)
def test_a_documented_command_runs_on_its_own_files(shardsim, cluster, release, command):
    Manual(release).run(command, shardsim, cluster)


@pytest.mark.parametrize("form", released_commands(forms=True))
def test_a_documented_flag_is_still_there(shardsim, form):
    Manual.check_form(form, shardsim)


def test_its_documented_validation_joins_a_job_of_mpirun(shardsim, cluster, release):
    scenario = release / "scenarios/examples/fine_tuning.yaml"
    result = cluster.mpirun("-n", 4, shardsim.binary, "validate", scenario, "--dp", 4)
    assert result.returncode == 0, result.stdout + result.stderr


def test_its_examples_pass(shardsim, release):
    """One of its documented commands runs the regressions."""
    examples = sorted(release.glob("scenarios/examples/*.yaml"))
    reports = shardsim.report(*examples, "--dp", 16)
    assert [it["verdict"] for it in reports] == ["pass"] * len(examples)


def test_its_checkpoint_is_the_one_that_the_engine_is_tested_on(release):
    """By Checkpoint.OpensOneOfFormat1."""
    old, new = (
        {it.name: it.read_bytes() for it in (at / CHECKPOINT).iterdir()} for at in (release, ROOT)
    )
    assert old == new


def fields_of(value, path=""):
    """Each field's place and type. A null stands for any type."""
    if isinstance(value, dict):
        return {it for key, item in value.items() for it in fields_of(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {(path, list)} | {it for item in value for it in fields_of(item, f"{path}[]")}
    kind = float if type(value) is int else type(value)
    return {(path, type(None)), (path, kind)}


@pytest.mark.parametrize("name", WRITTEN_BY)
def test_a_report_keeps_its_verdict_and_every_field(shardsim, release, name):
    for folder in ("examples", "regressions", "scenarios"):
        (shardsim.folder / folder).symlink_to(release / folder)
    old = json.loads((REPORTS / f"{name}.json").read_text())
    command, *arguments = WRITTEN_BY[name].split()
    new = json.loads(shardsim(command, "--json", *arguments).stdout)
    assert (new["format"], new.get("verdict")) == (old["format"], old.get("verdict"))
    assert fields_of(old) <= fields_of(new)


def test_its_campaign_serves_as_a_baseline(shardsim):
    arguments = [*WRITTEN_BY["fuzz"].split(), "--baseline", REPORTS / "fuzz.json"]
    report = shardsim.outcome(*arguments, exit_code=0)
    assert report["verdict"] == "pass"
