"""Runs a campaign on an instrumented engine, and lists the branches that it never takes.

A branch is an outcome of a condition in the source, as Clang counts them. Error paths are left out:
the conditions of an `if` that only throws, and those within what is thrown. The exit code is 1 if
under 95% are taken.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
TARGET = 0.95
# A campaign kills its workers, so their counts go straight to their files.
INSTRUMENTED = ["-fprofile-instr-generate", "-fprofile-continuous", "-fcoverage-mapping"]
# The simulator has a disk of its own, and scenarios are validated before they reach the engine.
NOT_SIMULATED = ("engine/checkpoint/local_storage.cpp", "engine/config.cpp")
ONLY_THROWS = re.compile(
    r"\s*\{?\s*(throw\b|std::rethrow_exception|refuse\(|[\w.\"()>-]*fail\w*\()"
)

# The file, the line and column of a condition, and its outcome.
Branch = tuple[str, int, int, bool]


def compile_engine(build: Path, folder: Path) -> list[Path]:
    def compile_one(entry: dict[str, str]) -> Path:
        flags = [it for it in shlex.split(entry["command"])[1:] if not it.startswith("-W")]
        output = folder / (Path(entry["file"]).stem + ".o")
        flags[flags.index("-o") + 1] = str(output)
        command = ["ccache", "clang++-22", *flags, "-O1", "-w", *INSTRUMENTED]
        subprocess.run(command, cwd=build, check=True)
        return output

    entries = json.loads((build / "compile_commands.json").read_text())
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(
            pool.map(compile_one, (it for it in entries if "shardsim_engine.dir" in it["command"]))
        )


def link(build: Path, objects: list[Path], program: Path) -> None:
    """The objects come first, so nothing is taken from the engine's own library."""
    commands = subprocess.check_output(
        ["ninja", "-t", "commands", "shardsim"], cwd=build, text=True
    )
    (command,) = (it for it in commands.splitlines()[-1].split("&&") if " -o " in it)
    flags = shlex.split(command)[1:]
    flags[flags.index("-o") + 1] = str(program)
    subprocess.run(["clang++-22", *INSTRUMENTED, *objects, *flags], cwd=build, check=True)


def count_branches(program: Path, profiles: Path) -> Counter[Branch]:
    merged = profiles / "merged.profdata"
    merge: list[Any] = ["llvm-profdata-22", "merge", *profiles.glob("*.profraw"), "-o", merged]
    subprocess.run(merge, check=True)
    export = ["llvm-cov-22", "export", "--skip-functions", str(program), f"-instr-profile={merged}"]
    counts: Counter[Branch] = Counter()
    for file in json.loads(subprocess.check_output(export))["data"][0]["files"]:
        name = os.path.relpath(file["filename"], ROOT)
        if not re.fullmatch(r"engine/(checkpoint/)?\w+\.\w+", name) or name in NOT_SIMULATED:
            continue
        for line, column, _, _, if_true, if_false, *_ in file["branches"]:
            counts[name, line, column, True] += if_true
            counts[name, line, column, False] += if_false
    return counts


def is_of_an_error(branch: Branch) -> bool:
    name, line, column, _ = branch
    lines = (ROOT / name).read_text().splitlines(keepends=True)
    text, place = "".join(lines), len("".join(lines[: line - 1])) + column - 1
    if re.search(r"\bthrow ", text[:place].rpartition(";\n")[2]):
        return True
    if (end := text.rfind("if (", 0, place) + len("if (")) < len("if ("):
        return False
    depth = 1
    while depth > 0:
        depth += {"(": 1, ")": -1}.get(text[end], 0)
        end += 1
    return place < end and ONLY_THROWS.match(text, end) is not None


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/coverage", description=__doc__)
    parser.add_argument("build", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--time", default="60s", help="of the campaign (default: 60s)")
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()

    folder = arguments.build / "coverage"
    shutil.rmtree(folder, ignore_errors=True)
    (program := folder / "bin/shardsim").parent.mkdir(parents=True)
    (folder / "share").symlink_to(arguments.build / "share")
    link(arguments.build, compile_engine(arguments.build, folder), program)
    campaign = ["fuzz", "--time", arguments.time, "--seed", arguments.seed, "--out", folder / "out"]
    variables = os.environ | {"LLVM_PROFILE_FILE": str(folder / "%p%c.profraw")}
    if subprocess.run([program, *campaign], env=variables).returncode != 0:
        return 1

    counts = count_branches(program, folder)
    wanted = [it for it in sorted(counts) if not is_of_an_error(it)]
    missed = [it for it in wanted if counts[it] == 0]
    for name, line, column, outcome in missed:
        source = (ROOT / name).read_text().splitlines()[line - 1][column - 1 :]
        print(f"{name}:{line}: never {str(outcome).lower()}: {source}")
    share = 1 - len(missed) / len(wanted)
    print(f"{len(wanted) - len(missed)} of {len(wanted)} branches were taken ({share:.1%})")
    print(f"{len(counts) - len(wanted)} more are of errors")
    return 0 if share >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
