"""Lines of Python. Whatever comes from a case goes through `repr`, `name_of` or `one_of`."""

import keyword
import re
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

WIDTH = 100
# What nn.Module and the written classes have already.
TAKEN = re.compile(
    r"_.*|forward|train(ing)?|eval|to|type|apply|float|half|double|cpu|cuda|compile|self|x|at"
    r"|(parameter|buffer|module)s|children|state_dict|inner|table|lenders|stream"
)


class CaseError(Exception):
    """It describes no script."""


def lines(*parts: Any) -> list[str]:
    """Parts are lines or lists of parts. One that is false is left out, but for an empty line."""

    def flatten(part: Any) -> Iterator[str]:
        if isinstance(part, str):
            yield part
        elif part:
            for each in part:
                yield from flatten(each)

    return list(flatten(parts))


def block(head: str, *body: Any) -> list[str]:
    return [head, *(f"    {it}" for it in lines(*body) or ["pass"])]


def constant(name: str, value: object) -> list[str]:
    """Broken only between the items of a container, so that no string is."""
    pieces = textwrap.wrap(
        f"{name} = " + _literal(value).replace(" ", "\0").replace("\1", " "),
        WIDTH,
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [it.replace("\0", " ") for it in pieces]


def _literal(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ",\1".join(f"{key!r}: {_literal(it)}" for key, it in value.items()) + "}"
    return repr(value)


def keywords(values: dict[str, Any]) -> str:
    for key in values:
        if not key.isidentifier():
            raise CaseError(f"{key!r} is no name of an argument")
    return ", ".join(f"{key}={it!r}" for key, it in values.items())


def name_of(text: object) -> str:
    """For an attribute of a module."""
    name = re.sub(r"[^A-Za-z0-9_]", lambda it: f"_{ord(it[0]):x}_", str(text))
    is_free = name.isidentifier() and not keyword.iskeyword(name) and not TAKEN.fullmatch(name)
    return name if is_free else f"the_{name}"


def one_of(value: Any, choices: Iterable[Any], what: str) -> Any:
    if value not in (known := list(choices)):
        raise CaseError(f"{what} is {value!r}, expected one of {', '.join(map(str, known))}")
    return value


def count_of(value: Any, what: str, least: int = 1) -> int:
    if type(value) is not int or value < least:
        raise CaseError(f"{what} is {value!r}, expected a whole number from {least} on")
    return value
