"""Runs the built program as a user would. ci/test says where it is."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parent


class Shardsim:
    def __init__(self, folder):
        self.binary = os.environ.get("SHARDSIM_BINARY", ROOT / "build/release/bin/shardsim")
        self.examples = ROOT / "scenarios/examples"
        self.folder = folder

    def __call__(self, *arguments, **options):
        command = [self.binary, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)

    def report(self, *arguments, exit_code=0):
        result = self("run", "--json", *arguments)
        assert (result.returncode, result.stderr) == (exit_code, ""), result.stdout
        return json.loads(result.stdout)

    def refusal(self, *arguments, **options):
        """The one line that bad input gets."""
        result = self(*arguments, **options)
        assert (result.returncode, result.stdout) == (2, "")
        (line,) = result.stderr.splitlines()
        return line.removeprefix("shardsim: ")

    def scenario(self, name="scenario.json", **keys):
        probe = {"kind": "probe", "layers": [{"name": "a", "params": {"w": [5], "s": []}}]}
        defaults = {"format": 1, "topology": {"dp": 4}, "model": probe, "program": [{"train": 2}]}
        (self.folder / name).write_text(json.dumps(defaults | keys, indent=1))
        return name


@pytest.fixture
def shardsim(tmp_path):
    return Shardsim(tmp_path)
