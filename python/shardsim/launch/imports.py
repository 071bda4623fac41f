"""Reads a script and the modules beside it, to learn what its ranks could share."""

import ast
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

# These start no thread and ask for no rank when they are imported.
SHARED = ("accelerate", "deepspeed", "numpy", "peft", "safetensors", "torch", "transformers")


@dataclass
class Survey:
    names: list[str] = field(default_factory=list)  # Modules, or things in them, with dots.
    speaks_of_gpus: bool = False


def survey(script: Path) -> Survey:
    """Raises SyntaxError for the script itself. Another file may never be imported."""
    found = Survey()
    ast.parse(script.read_bytes(), script)
    files = [script]
    for file in files:
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            source = file.read_bytes()
            found.speaks_of_gpus |= (
                re.search(rb"cuda|nccl|local_rank", source, re.IGNORECASE) is not None
            )
            for name in _names_in(ast.parse(source)):
                if name.partition(".")[0] in SHARED:
                    found.names.append(name)
                    continue
                parts = name.strip(".").split(".")
                folder = file.parent if name.startswith(".") else script.parent
                for depth in range(1, len(parts) + 1):
                    stem = folder.joinpath(*parts[:depth])
                    candidates = (Path(f"{stem}.py"), stem / "__init__.py")
                    files += [it for it in candidates if it not in files and it.is_file()]
    if any(name.rpartition(".")[2].endswith(("Trainer", "Accelerator")) for name in found.names):
        found.names.append("deepspeed")
    return found


def _names_in(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (node.module or "")
            yield from (f"{prefix}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "transformers":
            yield f"transformers.{node.attr}"
