"""The commands in the documentation of a source tree, for tests to run."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
COMMAND = re.compile(r"^(?: {4}|\$ )?(\./shardsim .*?)(?: +#.*)?$", re.MULTILINE)
# Such a line gives the form of a command, and is none itself.
PLACEHOLDER = re.compile(r"\[|\bFILE\b")
# The same commands, but shorter.
CUTS = {
    r"--time \S+": "--time 2s",
    r"--cases \d+": "--cases 5",
    r"--dp 64": "--dp 2",
    r"run regressions --target": "run regressions/edit_*.yaml --target",
}


def nightly_if(pattern, commands):
    """As a test's parameters."""
    mark = pytest.mark.nightly
    return [pytest.param(it, marks=mark) if re.search(pattern, it) else it for it in commands]


class Manual:
    def __init__(self, root):
        self.root = root
        self.pages = [root / "README.md", root / "regressions/README.md"]
        self.pages += sorted(root.glob("docs/*.md"))

    def commands(self, *, forms):
        return self.commands_in("".join(page.read_text() for page in self.pages), forms=forms)

    @staticmethod
    def commands_in(text, *, forms):
        found = set(COMMAND.findall(text))
        return sorted(line for line in found if bool(PLACEHOLDER.search(line)) == forms)

    def output_shown_for(self, command):
        """The lines after it in a `console` block."""
        block = re.compile(rf"(?ms)^\$ {re.escape(command)}\n(.*?)^(?:```|\$ )")
        shown = "".join(text for page in self.pages for text in block.findall(page.read_text()))
        return [line for line in shown.splitlines() if line.strip() != "..."]

    def run(self, command, shardsim, cluster):
        """On this tree's files. Returns what it prints."""
        for name in ("examples", "regressions", "scenarios"):
            (shardsim.folder / name).symlink_to(self.root / name)
        (shardsim.folder / "shardsim").symlink_to(shardsim.binary)
        for long, short in CUTS.items():
            command = re.sub(long, short, command)
        # On DeepSpeed, a campaign's findings take minutes to shrink.
        if " fuzz " in command and "deepspeed" in command:
            command += " --cases 1"
        options = {"cwd": shardsim.folder, "env": cluster.environment}
        result = subprocess.run(["bash", "-c", command], capture_output=True, text=True, **options)
        may_find = "deepspeed" in command or "outside_a_leaf" in command
        assert result.returncode in ((0, 1) if may_find else (0,)), result.stdout + result.stderr
        return result.stdout

    @staticmethod
    def check_form(form, shardsim):
        usage = shardsim(form.split()[1], "--help").stdout
        assert f"shardsim {form.split()[1]} [OPTIONS]" in usage
        assert set(re.findall(r"--[a-z-]+", form)) <= set(re.findall(r"--[a-z-]+", usage))
