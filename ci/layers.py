"""Fails if an include goes to a layer that its own may not use, or folders include each other."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# What each layer may use, besides what those may. A folder is in the nearest layer above it.
USES = {
    "support": [],
    "kernels": ["support"],
    "engine/platform": ["support"],
    "sim": ["engine/platform"],
    "engine": ["engine/platform", "kernels"],
    "engine/mpi": ["engine"],
    "engine/cuda": ["engine/mpi"],
    "scenarios": ["engine", "sim"],
    "planning": ["scenarios"],
    "harness": ["scenarios"],
    "harness/targets/mpi": ["harness", "engine/cuda"],
    "property_tests": ["harness", "planning"],
    "cli": ["property_tests", "harness/targets/mpi"],
    "examples": ["engine/cuda", "sim"],
}


def layer_of(file: Path) -> str:
    return next((str(folder) for folder in file.parents if str(folder) in USES), "")


def reaches(layer: str, other: str) -> bool:
    return layer == other or any(reaches(lower, other) for lower in USES[layer])


def violations(root: Path) -> Iterator[str]:
    folders: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    files = {it.relative_to(root) for top in USES for it in (root / top).rglob("*.[ch]*")}
    for file in sorted(it for it in files if it.suffix in (".h", ".cpp", ".cu", ".cuh")):
        for name in map(Path, re.findall(r'(?m)^#include "(.*/.*)"', (root / file).read_text())):
            if not reaches(layer_of(file), layer_of(name)):
                yield f"{file}: {layer_of(file)} may not include {name}"
            if name.parent != file.parent:
                folders.add(str(file.parent), str(name.parent))
    try:
        folders.prepare()
    except graphlib.CycleError as error:
        yield f"folders include each other: {' <- '.join(error.args[1])}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).parents[1])) or None)
