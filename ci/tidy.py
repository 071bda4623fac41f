"""Runs clang-tidy on every file of a finished build, skipping those that passed unchanged.

A pass is remembered under a hash of all that decides it: the tool, its settings, the compile
command, and the content of the file and of every header that it includes. The checkout's own path
is left out, so one cache serves every checkout.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@functools.cache
def content_hash(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).digest()


def read_inputs(build: Path) -> dict[Path, list[Path]]:
    """Maps each compiled source to the files that the compiler read for it."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    inputs = {}
    for record in listing.strip().split("\n\n"):
        heading, *lines = record.splitlines()
        if heading.endswith("(VALID)"):
            files = [build / line.strip() for line in lines]
            inputs[files[0].resolve()] = files
    return inputs


def for_analysis(entry: dict[str, str]) -> dict[str, str]:
    """Clang's analyzer looks into the files that a source includes only if it has such a name."""
    source = Path(entry["file"])
    if source.parent.name != "Unity":
        return entry
    copy = source.with_name(f"UnifiedSource-{source.name}")
    copy.write_text(re.sub(r"(?m)^#include .*", r"\g<0>  // NOLINT", source.read_text()))
    return {key: value.replace(str(source), str(copy)) for key, value in entry.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", required=True)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    arguments = parser.parse_args()
    tool: str = arguments.tool
    build: Path = arguments.build
    cache: Path = arguments.cache
    database = build / "tidy"

    cache.mkdir(parents=True, exist_ok=True)
    settings = subprocess.check_output([tool, "--version"]) + content_hash(ROOT / ".clang-tidy")
    inputs = read_inputs(build)

    def passes(entry: dict[str, str]) -> bool:
        source = Path(entry["file"]).resolve()
        key = hashlib.sha256(settings + entry["command"].replace(str(ROOT), "").encode())
        # A unity file only lists the others, by their absolute paths.
        is_unity = source.parent.name == "Unity"
        for path in inputs[source][is_unity:]:
            key.update(content_hash(path))
        stamp = cache / key.hexdigest()
        if stamp.exists():
            return True
        result = subprocess.run(
            [tool, "--quiet", "-p", database, for_analysis(entry)["file"]],
            capture_output=True,
            text=True,
            check=False,
        )
        print(f"clang-tidy {source.relative_to(ROOT)}", flush=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        stamp.touch()
        return True

    commands = json.loads((build / "compile_commands.json").read_text())
    # Each file once, and the CUDA kernels as the emulation compiles them.
    entries = list(
        {
            each["file"]: each for each in commands if "nvcc" not in each["command"].split()[0]
        }.values()
    )
    database.mkdir(exist_ok=True)
    (database / "compile_commands.json").write_text(json.dumps(list(map(for_analysis, entries))))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(passes, entries)).count(False)
    print(f"clang-tidy: {len(entries)} files, {failures} with warnings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
