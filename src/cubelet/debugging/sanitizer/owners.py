"""Proves that each element of an array is accessed by one unit alone, as in `out[i, j]` or `out[i * width + k]`.

An index is taken as a number in mixed radix, whose digits are the unit's positions and its loops' trips. If no two
choices of the digits give the same number, the positions can be read back from the element. One that a test
such as `if unit.pos == 0` has pinned need not be.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ...ir.nodes import Block, Constant, Op, Param, Value
from ...ir.program import Program
from ...ir.types import i64
from ...lower.analysis.facts import Facts
from ...lower.analysis.polynomials import Polynomial, add, multiply
from ...lower.cpu.runs import linear_forms
from ..outside import Outside

_ENDLESS = str(1 << 62)


def are_distinct(digits: Iterable[tuple[int, int]]) -> bool:
    """Whether the sums of multiples are, of some steps that each have a count of them."""
    reach = 1
    for step, count in sorted((abs(step), count) for step, count in digits if count > 1):
        if step < reach:
            return False
        reach += step * (count - 1)
    return True


def _python(p: Polynomial) -> str | None:
    """The launcher's, if it has nothing but parameters."""
    if not all(isinstance(atom, Param) for term in p for atom in term):
        return None
    terms = (" * ".join([str(n), *(atom.formula for atom in term if isinstance(atom, Param))]) for term, n in p.items())
    return f"({' + '.join(sorted(terms)) or 0})"


_Pins = frozenset[tuple[str, int]]  # positions, each with the one value that it can have


def _pinned_by(condition: Value) -> _Pins:
    if both := condition.source("and"):
        return _pinned_by(both.args[0]) | _pinned_by(both.args[1])
    test = condition.source("eq")
    if test and (position := test.args[0].source("position")) and isinstance(test.args[1], Constant):
        return frozenset([(position.attr, test.args[1].value)])
    return frozenset()


def _pins(block: Block, outer: _Pins) -> Iterator[tuple[Op, _Pins]]:
    for op in block.ops:
        yield op, outer
        for inner in op.blocks:
            is_then = op.code == "if" and inner is op.blocks[0]
            yield from _pins(inner, outer | _pinned_by(op.condition) if is_then else outer)


class Owners:
    def __init__(self, program: Program, outside: Outside) -> None:
        self.program, self.test = program, outside.name("are_distinct", are_distinct)
        self.expand, self.inductions = linear_forms(), Facts().follow(program.body).inductions
        self.trips: dict[Value, str] = {}  # a variable for each loop, which counts them, and the most that it takes
        self.atom, self.pins = functools.cache(self._atom), dict(_pins(program.body, frozenset()))

    def _form(self, value: Value) -> Polynomial:
        total: Polynomial = {}
        for term, n in self.expand(value).items():
            total = add(total, functools.reduce(multiply, map(self.atom, term), {(): n}))
        return total

    def _atom(self, value: Value) -> Polynomial:
        """A loop's counter becomes its start and so many steps."""
        found = self.inductions.get(value)
        if not (found and found.step and found.direction > 0 and (step := _python(steps := self._form(found.step)))):
            return {(value,): 1}
        start, trip, least = self._form(found.start), Value(i64), found.stop and found.stop.source("min")
        stops = least.args if least else [found.stop] if found.stop else []
        lowest = {term: n for term, n in start.items() if n < 0 or len(term) != 1 or not term[0].source("position")}
        forms = (add(self._form(stop), first, -1) for stop in stops for first in (start, lowest))
        spans = filter(None, map(_python, forms))
        self.trips[trip] = next((f"({x} - {int(not found.inclusive)}) // max({step}, 1) + 1" for x in spans), _ENDLESS)
        return add(start, multiply(steps, {(trip,): 1}))

    def _told(self, indices: Sequence[tuple[Polynomial, int]]) -> set[str]:
        """The positions that can be read back from any of these indices, each of which starts a run of some length."""
        shapes, counts = list[dict[Any, str | None]](), dict[str | None, list[str]]()
        for index, _ in indices:
            parts: dict[Value | None, Polynomial] = {}
            for term, n in index.items():
                if len(variables := [atom for atom in term if not isinstance(atom, Param)]) > 1:
                    return set()
                if term:
                    parts.setdefault([*variables, None][0], {})[tuple(x for x in term if x not in variables)] = n
            shapes.append(shape := {})
            for variable, step in parts.items():
                if variable in self.trips:
                    counts.setdefault(_python(step), []).append(self.trips[variable])
                elif variable is None or (position := variable.source("position")):
                    key = variable and position and (position.attr, _python(self.expand(position.args[0])))
                    if key in shape:
                        return set()
                    shape[key] = _python(step)
                else:
                    return set()
        positions = {key: step for key, step in shapes[0].items() if key}
        if not positions or any(shape != shapes[0] for shape in shapes):
            return set()
        spread = max(x.get((), 0) + length for x, length in indices) - min(x.get((), 0) for x, _ in indices)
        digits = [(1, spread), *((step, limit) for (_, limit), step in positions.items())]
        digits += [(step, f"max(0, {', '.join(each)})") for step, each in counts.items()]
        test = f"{self.test}([{', '.join(f'({step}, {count or _ENDLESS})' for step, count in digits)}])"
        return {name for name, _ in positions} if self.program.assumptions.decide(test) else set()

    def are_single(self, accesses: Sequence[Op]) -> bool:
        """Of accesses to one array, under any of its names. An offset is each index times its axis's stride."""
        program, axes = self.program, dict[str, list[tuple[Polynomial, int]]]()
        for op in accesses:
            if op.attr.scale != op.attr.buffer.type.size:
                return False
            stem, indices = f"{op.attr.buffer.name}_stride", dict[str, Polynomial]()
            for term, n in self._form(op.args[0]).items():
                stride = next((x for x in term if isinstance(x, Param) and x.name.startswith(stem)), None)
                rest = tuple(x for x in term if x is not stride)
                indices.setdefault(stride.name.removeprefix(stem) if stride else "", {})[rest] = n
            for axis, index in indices.items():  # those whose strides are compiled in count as one
                axes.setdefault(axis, []).append((index, 1 if axis else math.ceil(op.moved.size / op.attr.scale)))
        known = {name for each in axes.values() if len(each) == len(accesses) for name in self._told(each)}
        known |= {name for name, _ in frozenset.intersection(*map(self.pins.__getitem__, accesses))}

        def covers(stem: str, names: Iterable[Any], limits: Sequence[Any]) -> bool:
            pairs = zip(names, limits, strict=True)
            return all(f"{stem}{name}" in known or getattr(n, "value", n) == 1 for name, n in pairs)

        if program.extents:
            return covers("index", range(len(program.extents)), program.extents)
        in_cube = "unit.pos" in known or covers("unit.", "xyz", program.units)
        in_cube |= covers("plane.", ["pos", "lane"], [-(-program.cube_size // program.lanes), program.cube_size])
        is_shared = accesses[0].attr.buffer.space == "shared"
        return in_cube and (is_shared or "cube.pos" in known or covers("cube.", "xyz", program.cubes))
