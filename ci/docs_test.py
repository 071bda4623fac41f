"""Runs the commands in the documentation, and follows its links."""

import re

import pytest
from docs_testing import ROOT, Manual, nightly_if

MANUAL = Manual(ROOT)
# They take long, and each has a test of its own in cli/.
TRIED_ELSEWHERE = r" (reproduce|validate|fuzz) .*deepspeed=="


@pytest.mark.parametrize("command", nightly_if(TRIED_ELSEWHERE, MANUAL.commands(forms=False)))
def test_a_command_runs_and_prints_what_is_shown(shardsim, cluster, command):
    printed = MANUAL.run(command, shardsim, cluster)
    for shown in MANUAL.output_shown_for(command):
        assert shown.removesuffix("...") in printed


@pytest.mark.parametrize("form", MANUAL.commands(forms=True))
def test_the_form_of_a_command_has_only_real_flags(shardsim, form):
    MANUAL.check_form(form, shardsim)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", MANUAL.pages, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"
