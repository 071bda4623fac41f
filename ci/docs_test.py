"""Runs the commands in the documentation, and follows its links."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "regressions/README.md", *sorted(ROOT.glob("docs/*.md"))]
COMMAND = re.compile(r"^(?: {4}|\$ )?(\./shardsim .*?)(?: +#.*)?$", re.MULTILINE)
# Such a line gives the form of a command, and is none itself.
PLACEHOLDER = re.compile(r"\[|\bFILE\b")
# The same commands, but shorter.
CUTS = {
    r"--time \S+": "--time 2s",
    r"--cases \d+": "--cases 5",
    r"launch --dp 64": "launch --dp 2",
    r"run regressions --target": "run regressions/edit_*.yaml --target",
}


def commands(*, forms):
    found = {line for page in PAGES for line in COMMAND.findall(page.read_text())}
    return sorted(line for line in found if bool(PLACEHOLDER.search(line)) == forms)


def output_shown_for(command):
    """The lines after it in a `console` block."""
    block = re.compile(rf"^\$ {re.escape(command)}\n(.*?)^(?:```|\$ )", re.MULTILINE | re.DOTALL)
    shown = "".join(text for page in PAGES for text in block.findall(page.read_text()))
    return [line for line in shown.splitlines() if line.strip() != "..."]


@pytest.mark.parametrize("command", commands(forms=False))
def test_a_command_runs_and_prints_what_is_shown(shardsim, cluster, command):
    for name in ("examples", "regressions", "scenarios"):
        (shardsim.folder / name).symlink_to(ROOT / name)
    (shardsim.folder / "shardsim").symlink_to(shardsim.binary)
    line = command
    for long, short in CUTS.items():
        line = re.sub(long, short, line)
    # On DeepSpeed, a campaign's findings take minutes to shrink.
    if " fuzz " in line and "deepspeed" in line:
        line += " --cases 1"
    options = {"cwd": shardsim.folder, "env": cluster.environment}
    result = subprocess.run(["bash", "-c", line], capture_output=True, text=True, **options)
    may_find = "deepspeed" in line or "outside_a_leaf" in line
    assert result.returncode in ((0, 1) if may_find else (0,)), result.stdout + result.stderr
    for shown in output_shown_for(command):
        assert shown.removesuffix("...") in result.stdout


@pytest.mark.parametrize("form", commands(forms=True))
def test_the_form_of_a_command_has_only_real_flags(shardsim, form):
    usage = shardsim(form.split()[1], "--help").stdout
    assert f"shardsim {form.split()[1]} [OPTIONS]" in usage
    assert set(re.findall(r"--[a-z-]+", form)) <= set(re.findall(r"--[a-z-]+", usage))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
