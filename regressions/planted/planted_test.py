"""Plants each bug of bugs.jsonl in DeepSpeed or PyTorch, as that is imported."""

import json
import os
from pathlib import Path

import pytest

HERE = Path(__file__).parent
BUGS = [json.loads(line) for line in (HERE / "bugs.jsonl").read_text().splitlines()]
PLANTER = """\
from importlib.machinery import SourceFileLoader

bug, get_code = {bug!r}, SourceFileLoader.get_code


def get_planted_code(loader, name):
    if not loader.path.endswith(bug["file"]):
        return get_code(loader, name)
    source = loader.get_source(name)
    if bug["old"] in source:
        open({mark!r}, "w").close()
    return compile(source.replace(bug["old"], bug["new"]), loader.path, "exec")


SourceFileLoader.get_code = get_planted_code
"""

pytestmark = pytest.mark.nightly


def launch(shardsim, job, *, exit_code, **options):
    words = [HERE / it if it.endswith(".py") else it for it in job.split()]
    return shardsim.outcome(
        "launch", "--dp", 4, shardsim.newest, *words, exit_code=exit_code, **options
    )


@pytest.mark.parametrize("job", sorted({bug["job"] for bug in BUGS}))
def test_a_job_passes_without_a_bug(shardsim, job):
    assert launch(shardsim, job, exit_code=0)["values_checked"]


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug["name"])
def test_a_silent_bug_is_found_by_its_values(shardsim, bug):
    mark = shardsim.folder / "planted"
    (shardsim.folder / "sitecustomize.py").write_text(PLANTER.format(bug=bug, mark=str(mark)))
    environment = os.environ | {"PYTHONPATH": str(shardsim.folder)}
    report = launch(shardsim, "--allow-writes " + bug["job"], exit_code=1, env=environment)
    assert mark.exists()
    assert report["findings"][0]["check"] != "error"
