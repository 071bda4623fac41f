"""Public bugs of DeepSpeed's, on the release that had each and on the one that fixed it."""

import json
from pathlib import Path

import pytest

HERE = Path(__file__).parent
CASES = [json.loads(line) for line in (HERE / "cases.jsonl").read_text().splitlines()]


@pytest.mark.nightly
@pytest.mark.parametrize(("release", "exit_code"), [("broken", 1), ("fixed", 0)])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_a_bug_fails_until_its_fix(shardsim, case, release, exit_code):
    flags = ["--dp", 4, f"--target=deepspeed=={case[release]}", *case.get("flags", "").split()]
    report = shardsim.outcome("launch", *flags, HERE / f"{case['name']}.py", exit_code=exit_code)
    assert bool(report["findings"]) == bool(exit_code)
