"""Gives the same cases to the campaign workers of this source and of the last release."""

import json
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from shardsim import releases
from shardsim.channel import SIZES

RELEASE = "b6ec0bc"
ROOT = Path(__file__).parents[2]
WORKERS = 2
REPEAT_EVERY = 50  # As a campaign does.

Case = dict[str, Any]


def build_release() -> Path:
    folder = releases.cache_folder().with_name(f"release-{RELEASE}")
    if not folder.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
        folder.mkdir()
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    subprocess.run([folder / "shardsim", "--version"], stdout=subprocess.DEVNULL, check=True)
    return folder / "build/release/bin/shardsim"


def draw_cases(programs: Path, count: int) -> list[Case]:
    """Without the keys that the release does not know."""
    lines = subprocess.check_output([programs / "print_cases", str(count)]).splitlines()
    newer = {"after_micro_batch", "buffers", "extras", "flat", "limits"}
    return [
        json.loads(line, object_hook=lambda it: {key: it[key] for key in it if key not in newer})
        for line in lines
    ]


def serve(program: Path, is_release: bool, cases: Iterator[tuple[int, Case]]) -> int:
    """Returns how many passed."""
    ours, theirs = socket.socketpair()
    command = ["sh", "-c", 'exec "$0" --fuzz-worker 3<&0', str(program)]
    passed = 0
    with subprocess.Popen(command, stdin=theirs.fileno()), ours, ours.makefile("rb") as answers:
        theirs.close()
        for index, case in cases:
            request = {"scenario": case, "twice": index % REPEAT_EVERY == REPEAT_EVERY - 1}
            text = json.dumps(request | {"deepspeed" if is_release else "target": ""}).encode()
            ours.sendall(text + b"\n" if is_release else SIZES.pack(len(text), 0) + text)
            answer = (
                answers.readline()
                if is_release
                else answers.read(sum(SIZES.unpack(answers.read(SIZES.size))))
            )
            trial = json.loads(answer)
            passed += trial["outcome"] == 0 if is_release else trial["verdict"] == "pass"
    return passed


def run_cases(program: Path, cases: list[Case], *, is_release: bool) -> tuple[float, int]:
    """Its seconds, with the start of the workers, and how many cases passed."""
    queue = enumerate(cases)
    start = time.perf_counter()
    with ThreadPoolExecutor(WORKERS) as pool:
        passed = sum(pool.map(lambda _: serve(program, is_release, queue), range(WORKERS)))
    return time.perf_counter() - start, passed
