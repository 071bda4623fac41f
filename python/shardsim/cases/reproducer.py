"""Writes a script that shows a finding without shardsim, and runs it before it claims that."""

import contextlib
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from shardsim.cases import judge, script
from shardsim.cases.source import WIDTH, CaseError
from shardsim.protocol import Message

MOST_RANKS = 16
MOST_LINES = 79
SECONDS = 240
HEADING = '"""Starts its own ranks, and exits with 1 if it meets the bug. See issue.md."""\n'
RAISED = re.compile(r"(?m)^(?:\[rank\d+\]: )?(?:\w+\.)*(\w*(?:Error|Exception|Iteration)\b.*)")
SHORT_BLOCK = re.compile(r"(?m)^( *)(\w.*:)\n\1    (\S.*[^:\n])\n(?!\1 )")
LAUNCHERS = ("ProcessRaisedException", "ProcessExitedException")
# What Gloo makes of ranks that have parted ways.
PARTED = re.compile(r"[Tt]imed out|EnforceNotMet|Connection (closed|reset)|disagreement|SIGABRT")
UNSEEN = {
    "streams": "a race changes no value on the CPU",
    "traffic": "traffic changes no value",
    "buffers": "Gloo does not poison a buffer that is in flight",
}


def variants(case: Message, check: str) -> Iterator[tuple[Message, dict[str, bool]]]:
    """Each with its script's form, the plainest first. SGD shows a gradient as it is."""
    config = {
        k: it for k, it in case.get("config", {}).items() if k not in ("optimizer", "scheduler")
    }
    with_sgd = {key: it for key, it in case.items() if key != "scheduler"}
    with_sgd |= {"config": config, "optimizer": {"type": "SGD", "params": {"lr": 0.25}}}
    raises = check in ("error", "collectives")
    for is_judged in (False, True) if raises else (True,):
        yield with_sgd, {"is_judged": is_judged}
        yield case, {"is_judged": is_judged}
    if check == "resume":
        yield case, {"compares_moments": True}
    # The checks see some bugs a step before they do harm, and others only through poison.
    longer = case | {"operations": [*case["operations"], {"train": 1}]}
    yield longer, {"is_judged": not raises, "is_as_on_gpus": True}


def compact(source: str) -> str:
    """Without empty lines, and then with each block of one short statement on its head's line."""

    def joined(block: re.Match[str]) -> str:
        line = f"{block[1]}{block[2]} {block[3]}\n"
        return line if len(line) <= WIDTH else block[0]

    if source.count("\n") > MOST_LINES:
        source = re.sub(r"\n\n+", "\n", source)
    if source.count("\n") > MOST_LINES:
        source = SHORT_BLOCK.sub(joined, source)
    return source


def run_alone(source: str) -> tuple[int, str]:
    """With this interpreter and its DeepSpeed, on the CPU. Returns its status and its errors."""
    ours = str(Path(__file__).parents[2])
    path = os.pathsep.join(it for it in sys.path if it and Path(it) != Path(ours))
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+", errors="replace") as errors,
    ):
        Path(folder, "reproduce.py").write_text(source)
        process = subprocess.Popen(
            [sys.executable, "reproduce.py"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path, "TMPDIR": folder},
            stdout=subprocess.DEVNULL,
            stderr=errors,
            start_new_session=True,
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        errors.seek(0)
        return process.wait(), errors.read().replace(folder + os.sep, "")


def symptom_in(errors: str, finding: Message, *, is_judged: bool) -> str:
    """How the script failed. Empty unless that accounts for the finding."""
    raised = [it for it in RAISED.finditer(errors) if not it[1].startswith(LAUNCHERS)]
    if not raised:
        return ""
    last = errors[raised[-1].start(1) :].strip()
    if is_judged:
        return last if judge.VERDICT in last else ""
    if finding["check"] == "collectives":
        return last if PARTED.search(errors) else ""
    kinds = [re.split(r"\W", it[1])[0] for it in raised]
    # One may quote others, as a distributed checkpoint's does.
    is_quoting = finding["message"].split()[0] in kinds
    return last if is_quoting or re.search(rf"\b{kinds[-1]}\b", finding["message"]) else ""


def fenced(text: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(it) + 1 for it in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def issue_for(finding: Message, source: str, errors: str, versions: dict[str, str]) -> str:
    used = {name: it for name, it in versions.items() if re.search(rf"\b{name}\b", source)}
    used["Python"] = platform.python_version()
    title = re.sub(r"([\\`*_<>\[\]#&])", r"\\\1", finding["message"].splitlines()[0][:120])
    expected = "The script runs to its end"
    if judge.VERDICT in source:
        expected += ", with the values that plain PyTorch gets from the same batches"
    trace = errors[max(errors.rfind("Traceback"), 0) :]
    for folder in sorted(filter(None, sys.path), key=len, reverse=True):
        trace = trace.replace(folder + os.sep, "")
    sections = [
        f"# {title}",
        "## Versions",
        "\n".join(f"- {name} {version}" for name, version in used.items()),
        "## To reproduce",
        "`python reproduce.py` starts its own ranks. It has been run on the CPU, over Gloo. With a "
        "GPU for each rank it uses NCCL, which has not been tried.",
        fenced(source, "python"),
        "## Expected",
        f"{expected}, and exits with 0.",
        "## Found",
        "It exits with 1:",
        fenced("\n".join(trace.splitlines()[-40:])),
        f"On simulated ranks, shardsim's `{finding['check']}` check reports:",
        fenced(finding["message"]),
    ]
    return "\n\n".join(sections) + "\n"


def reproduce(request: Message, versions: dict[str, str]) -> Message:
    """Returns the script, its issue and its symptom, or else the obstacle."""
    case = request["case"]
    if request["check"] in UNSEEN:
        return {"obstacle": UNSEEN[request["check"]]}
    if max(case["dp"], case.get("resume_dp", 1)) > MOST_RANKS:
        return {"obstacle": f"it needs more than {MOST_RANKS} ranks", "is_too_large": True}
    failure: Message = {}
    tried = set()
    for variant, form in variants(case, request["check"]):
        try:
            source = compact(HEADING + script.write(variant, is_standalone=True, **form))
        except CaseError as error:
            failure.setdefault("obstacle", str(error))
            continue
        if source.count("\n") > MOST_LINES:
            failure = {"obstacle": "its script would be too long", "is_too_large": True} | failure
        elif source not in tried:
            tried.add(source)
            status, errors = run_alone(source)
            symptom = symptom_in(errors, request, is_judged=judge.VERDICT in source)
            if status == 1 and symptom:
                issue = issue_for(request, source, errors, versions)
                return {
                    "script": source,
                    "issue": issue,
                    "symptom": " ".join(symptom.split())[:300],
                }
            ending = "".join(RAISED.findall(errors)[-1:]) or f"status {status}"
            how = "passes" if status == 0 else f"ends in another way: {ending}"
            failure["obstacle"] = f"over Gloo, its script {how}"
    return failure
