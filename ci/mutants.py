"""Puts each known bug into a scratch copy of the source, and sees whether the harness finds it.

A mutant is caught twice: its regression must fail, and a campaign that knows nothing of it should
find it. The exit code is 1 if a patch does not apply, a regression passes, a founding bug survives
the campaign, or more than a tenth of all mutants do.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
REPORTED_BUGS = 5  # The founding bugs that came from public reports are numbered first.


@dataclass(frozen=True)
class Mutant:
    patch: Path
    regression: str
    founding_bug: int | None

    @classmethod
    def read(cls, patch: Path) -> "Mutant":
        fields = dict(re.findall(r"^(Regression|Founding bug): (.+)$", patch.read_text(), re.M))
        number = fields.get("Founding bug")
        return cls(patch, fields["Regression"], int(number) if number else None)


def choose(names: list[str], reported_only: bool) -> list[Mutant]:
    mutants = {path.stem: Mutant.read(path) for path in ROOT.glob("regressions/mutants/*.patch")}
    if unknown := set(names) - set(mutants):
        print(f"no mutant is called {', '.join(sorted(unknown))}", file=sys.stderr)
        sys.exit(2)
    chosen = [mutants[name] for name in names or mutants]
    if reported_only:
        chosen = [each for each in chosen if 0 < (each.founding_bug or 0) <= REPORTED_BUGS]
    return sorted(chosen, key=lambda each: (each.founding_bug or sys.maxsize, each.patch))


def apply(mutant: Mutant, tree: Path, *flags: str) -> bool:
    return subprocess.run(["git", "apply", *flags, mutant.patch], cwd=tree).returncode == 0


def copy_source(tree: Path) -> None:
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=ROOT, text=True).split("\0"):
        if (ROOT / name).is_file():
            (tree / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tree / name)
    # Or git would apply a patch to whichever repository lies above the copy.
    subprocess.run(["git", "init", "--quiet"], cwd=tree, check=True)


def shardsim(tree: Path, *arguments: object) -> subprocess.CompletedProcess[str]:
    command = ["./shardsim", *map(str, arguments)]
    return subprocess.run(command, cwd=tree, capture_output=True, text=True)


def build(tree: Path) -> None:
    result = shardsim(tree, "--version")
    if result.returncode != 0:
        sys.exit(result.stderr)


def regression_outcome(mutant: Mutant, tree: Path) -> str | None:
    """How the regression fails, if it does."""
    result = shardsim(tree, "run", "--json", mutant.regression)
    if result.returncode < 0:
        return "crash"
    if result.returncode != 1:
        return None
    findings = json.loads(result.stdout)["findings"]
    return str(findings[0]["check"]) if findings else "expect"


def hunt(tree: Path, time: str, seed: int) -> dict[str, Any] | None:
    """The first finding of a blind campaign, shrunk."""
    result = shardsim(tree, "fuzz", "--json", "--fail-fast", "--time", time, "--seed", seed)
    if result.returncode not in (0, 1):
        sys.exit(result.stderr)
    return min(json.loads(result.stdout)["findings"], key=lambda f: f["seconds"], default=None)


def describe(finding: dict[str, Any] | None) -> str:
    if finding is None:
        return "survived | | | |"
    size = finding["size"]
    return (
        f"`{finding['check']}` | {finding['seconds']:.1f} | "
        f"{size['ranks']} | {size['parameters']} | {size['operations']}"
    )


def measure(mutants: list[Mutant], tree: Path, time: str, seed: int) -> bool:
    copy_source(tree)
    build(tree)
    regressions = sorted({mutant.regression for mutant in mutants})
    if shardsim(tree, "run", *regressions).returncode != 0:
        sys.exit("the regressions do not pass on the unmodified source")

    print("| Mutant | Regression | Campaign | Seconds | Ranks | Parameters | Operations |")
    print("|---|---|---|---|---|---|---|")
    survivors = 0
    passed = True
    for mutant in mutants:
        apply(mutant, tree)
        build(tree)
        outcome = regression_outcome(mutant, tree)
        finding = hunt(tree, time, seed)
        apply(mutant, tree, "--reverse")

        name = mutant.patch.stem + (f" ({mutant.founding_bug})" if mutant.founding_bug else "")
        regression = f"`{outcome}`" if outcome else "PASSED"
        print(f"| {name} | {regression} | {describe(finding)} |", flush=True)
        survivors += finding is None
        passed &= outcome is not None and (finding is not None or mutant.founding_bug is None)
    print(f"\nThe campaign found {len(mutants) - survivors} of {len(mutants)}.")
    return passed and survivors <= len(mutants) / 10


def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/mutants", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--reported", action="store_true", help="only founding bugs 1 to 5")
    parser.add_argument("--check", action="store_true", help="only see that the patches apply")
    parser.add_argument("--time", default="60s", help="of each campaign (default: 60s)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    mutants = choose(arguments.names, arguments.reported)
    stale = [mutant.patch.name for mutant in mutants if not apply(mutant, ROOT, "--check")]
    if stale:
        sys.exit(f"these patches no longer apply: {', '.join(stale)}")
    if arguments.check:
        print(f"all {len(mutants)} patches apply")
        return 0
    with tempfile.TemporaryDirectory(prefix="shardsim-mutants-") as tree:
        return 0 if measure(mutants, Path(tree), arguments.time, arguments.seed) else 1


if __name__ == "__main__":
    sys.exit(main())
