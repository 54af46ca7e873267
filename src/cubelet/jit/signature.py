"""The first half of a launcher: the steps that take a call apart, and make sure that it is like the example."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from types import FunctionType
from typing import Any

from ..frontend.reads import same
from ..ir.program import Assumptions, compiled


def defined(lines: Iterable[str], scope: dict[str, Any]) -> FunctionType:
    """The function that these lines define, with `scope` as its globals."""
    exec(compiled("\n".join(lines), "exec"), scope, made := dict[str, FunctionType]())
    return made.popitem()[1]


def tried(steps: Iterable[str], then: Iterable[str]) -> list[str]:
    """The start of a function's body. If a step breaks or raises, the function goes on after it."""
    attempt = "try:", *(f" {line}" for line in steps), "except Exception: break"
    return [" while True:", *(f"  {line}" for line in (*attempt, *then))]


class Signature:
    def __init__(self, assumptions: Assumptions) -> None:
        self.assumptions = assumptions
        self.example = assumptions.example
        self.lines: list[str] = []
        self.extras: dict[str, str] = {}  # variables that are computed only if something uses them
        self.objects: dict[str, Any] = {"same": same}

    def name(self, thing: Any) -> str:
        """A variable that holds `thing`. The user's text is never pasted into the launcher."""
        name = next((name for name, known in self.objects.items() if known is thing), f"o{len(self.objects)}")
        self.objects[name] = thing
        return name

    def require(self, condition: str) -> None:
        self.lines.append(f"if not ({condition}): break")

    def let(self, name: str, python: str, example: Any = None) -> None:
        self.lines.append(f"{name} = {python}")
        self.example[name] = example

    def unpack(self, names: Sequence[str], python: str, examples: Sequence[Any] = ()) -> None:
        self.lines.append(f"[{', '.join(names)}] = {python}")
        self.example.update(zip(names, examples, strict=False))

    def offer(self, name: str, python: str) -> None:
        self.extras[name] = python
        self.example[name] = self.assumptions.evaluate(python)
