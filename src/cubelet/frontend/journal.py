"""Tracks changes to variables and containers, so that a branch or a loop can be evaluated and then undone."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..ir.source import CompileError


class Entangled(CompileError):
    """A use of an object whose identity a join has lost."""


class Sentinel:
    def __init__(self, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return self.name


UNBOUND = Sentinel("no value")
EXPIRED = Sentinel("something made in an iteration that has ended")
_EVERYTHING = Sentinel("everything")


class Attribute(str):
    """A key that names an object's attribute."""


class Slot:
    """One place that holds a value: a variable, an item or an attribute."""

    __slots__ = ("key", "owner")

    def __init__(self, owner: Any, key: Any) -> None:
        self.owner = owner
        self.key = key

    def __hash__(self) -> int:
        return id(self.owner) ^ hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Slot) and self.owner is other.owner and self.key == other.key

    def get(self) -> Any:
        if self.key is _EVERYTHING:
            return self.owner.copy()
        if isinstance(self.key, Attribute):
            return getattr(self.owner, self.key, UNBOUND)
        return self.owner.get(self.key, UNBOUND) if isinstance(self.owner, dict) else self.owner[self.key]

    def set(self, value: Any) -> None:
        if self.key is _EVERYTHING:
            self.owner.clear()
            (self.owner.extend if isinstance(value, list) else self.owner.update)(value)
        elif isinstance(self.key, Attribute):
            object.__setattr__(self.owner, self.key, value)
        else:
            self.owner[self.key] = value


class Region:
    """A stretch of evaluation. Things made inside it are its own business, and are not undone.

    On leaving it, its changes move to `after` and are undone, unless `keep` is set.
    """

    def __init__(self, journal: Journal, runtime: bool) -> None:
        self.journal = journal
        self.start = journal.now()
        self.runtime = runtime
        self.before: dict[Slot, Any] = {}
        self.after: dict[Slot, Any] = {}
        self.keep = False

    def __enter__(self) -> Region:
        self.journal.regions.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        journal = self.journal
        journal.regions.pop()
        if self.before and not self.keep:
            for slot, value in reversed(self.before.items()):
                if (now := slot.get()) is not value:
                    self.after[slot] = now
                slot.set(value)
            self.after = dict(reversed(self.after.items()))
        elif journal.regions:
            outer = journal.regions[-1]
            for slot, value in self.before.items():
                if journal.predates(slot.owner, outer.start) and Slot(slot.owner, _EVERYTHING) not in outer.before:
                    outer.before.setdefault(slot, value)


class Journal:
    def __init__(self) -> None:
        self.now = itertools.count().__next__
        self._born: dict[int, tuple[int, Any]] = {}
        self.regions: list[Region] = []
        self._entangled: dict[int, Any] = {}

    def adopt(self, thing: Any) -> Any:
        """Note that the kernel made `thing`, and so may change it."""
        self._born.setdefault(id(thing), (self.now(), thing))
        return thing

    def owns(self, thing: Any) -> bool:
        return id(thing) in self._born

    def predates(self, thing: Any, time: int) -> bool:
        return self._born.get(id(thing), (-1,))[0] < time

    def write(self, owner: Any, key: Any, value: Any) -> None:
        slot = Slot(owner, key)
        self._record(slot)
        slot.set(value)

    def under_run_time_control(self, thing: Any = None) -> bool:
        """Whether a run-time branch or loop has begun: since `thing` was made, if there is one."""
        return any(region.runtime and self.predates(thing, region.start) for region in self.regions)

    def reshape(self, owner: Any) -> None:
        """Note that a container is about to gain, lose or reorder items."""
        if self.under_run_time_control(owner):
            raise CompileError(
                f"this changes the items of a {type(owner).__name__} under a run-time condition or loop",
                "give it all its items beforehand and assign to them, or use `cb.local`",
            )
        self._record(Slot(owner, _EVERYTHING))

    def _record(self, slot: Slot) -> None:
        if self._entangled:
            self.require_distinct(slot.owner)
        if self.regions and self.predates(slot.owner, (region := self.regions[-1]).start):
            if slot not in region.before and Slot(slot.owner, _EVERYTHING) not in region.before:
                region.before[slot] = slot.get()

    def entangle(self, thing: Any) -> None:
        """Note that `thing` and a copy of it are one object on some paths, so that neither may change."""
        self._entangled[id(thing)] = thing

    def is_entangled(self, thing: Any) -> bool:
        return id(thing) in self._entangled

    def require_distinct(self, thing: Any) -> None:
        """For a use that depends on which object `thing` is."""
        if self.is_entangled(thing):
            raise Entangled(
                f"whether another name shares this {type(thing).__name__} depends on a run-time condition",
                "assign a copy under that condition, as in `best = list(new)`",
            )

    def region(self, runtime: bool = True) -> Region:
        return Region(self, runtime)

    @contextmanager
    def replay(self, region: Region) -> Iterator[None]:
        """Look at the state in which `region` ended."""
        for slot, value in region.after.items():
            slot.set(value)
        try:
            yield
        finally:
            for slot in region.after:
                slot.set(region.before[slot])
