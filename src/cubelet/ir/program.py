"""A kernel on its way through the compiler: its body, its launch, and what it assumes about that launch."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from types import CodeType
from typing import Any

from .nodes import Access, Block, Buffer, Constant, Param, Value
from .source import Span
from .types import DType, i64

# Sizes up to this are "small": a few of them can be added in 32 bits.
SMALL = 1 << 30
GUESSED_TRIPS = 1024  # of a loop
_LONGEST_FORMULA = 4096
_PYTHON = {"add": "+", "sub": "-", "mul": "*", "floordiv": "//", "mod": "%", "shl": "<<", "shr": ">>", "and": "&"}
_PYTHON |= {"or": "|", "xor": "^", "lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_PYTHON = {code: f"{{0}} {symbol} {{1}}" for code, symbol in _PYTHON.items()}
_PYTHON |= {"neg": "-{0}", "abs": "abs({0})", "min": "min({0}, {1})", "max": "max({0}, {1})", "not": "not {0}"}
_PYTHON |= {"select": "{1} if {0} else {2}", "below": "0 <= {0} < {1}", "cast": "+{0}"}


def formula(value: Value | int) -> str:
    """The launcher's Python for a constant or a parameter."""
    if isinstance(value, Param):
        return value.formula
    return str(value.value if isinstance(value, Constant) else value)


def product_formula(values: Iterable[Value | int]) -> str:
    return " * ".join(map(formula, values))


@functools.lru_cache(4096)
def compiled(python: str, mode: str) -> CodeType:
    """Kernels differ, but their guards and launchers are much alike."""
    return compile(python, "<launcher>", mode)


class Assumptions:
    """What the compiled kernel takes for granted about its launches.

    The compiler sees one example launch, as values for the launcher's variables. It may rely on whatever is true
    of that example by adding a guard: Python over those variables, which the launcher tests at each launch. A
    launch that fails a guard gets a kernel of its own.
    """

    guards_proofs = True  # whether a check may be left to a guard

    def __init__(self) -> None:
        self.example: dict[str, Any] = {}
        self.guards: dict[str, None] = {}  # an ordered set
        self._derived: dict[str, Param] = {}

    def evaluate(self, python: str) -> Any:
        return self.example[python] if python in self.example else eval(compiled(python, "eval"), {}, self.example)

    def holds(self, condition: str) -> bool:
        """Whether the kernel may rely on `condition`. If not, it must be right either way."""
        if condition in self.guards or self.evaluate(condition):
            self.guards[condition] = None
            return True
        return False

    def decide(self, condition: str) -> bool:
        """Like `holds`, but a launch for which `condition` is true never has to make do with the slower kernel.

        That kernel must still be right for such a launch, since an exported one may get it.
        """
        return self.holds(condition) or not self.holds(f"not ({condition})")

    def size(self, name: str, python: str, limit: int = SMALL) -> Param:
        """A parameter that is never negative, and usually at most `limit`."""
        return Param(i64, name, python, (0, limit if self.holds(f"{python} <= {limit}") else i64.max))

    def derive(self, name: str, python: str, bounds: tuple[int, int], type: DType = i64) -> Value:
        """A value that the host works out for the kernel."""
        if python not in self._derived:
            self._derived[python] = Param(type, name, f"({python})", bounds)
        return self._derived[python]

    def on_the_host(self, value: Value, depth: int = 32) -> str | None:
        """The launcher's Python for an integer that follows from the launch alone, as it would be without wrapping."""
        if isinstance(value, Constant | Param):
            return None if value.type.is_float else formula(value)
        op = value.source(*_PYTHON)
        if op is None or not depth or (op.code == "cast" and value.type is not i64):
            return None
        args = []
        for arg in op.args:
            if (python := self.on_the_host(arg, depth - 1)) is None or len(python) > _LONGEST_FORMULA:
                return None
            args.append(python)
        return f"({_PYTHON[op.code].format(*args)})"

    def disjoint(self, buffer: Buffer, others: list[Buffer]) -> bool:
        """Whether the kernel may rely on `buffer` sharing no memory with the rest."""
        a = buffer.argument
        tests = [f"({a}_end <= {b.argument}_start or {b.argument}_end <= {a}_start)" for b in others if b is not buffer]
        return not tests or self.decide(" and ".join(tests))


class Program:
    def __init__(self, name: str, *, checked: bool, fast_math: bool) -> None:
        self.name = name
        self.checked = checked
        self.fast_math = fast_math
        self.trusts_library = False  # in a kernel of `cb.ops`, only the user's functions have their indices checked
        self.observer: Any = None  # of the front end's work, as `frontend.context` describes
        self.skips_breakpoints = False  # as a search's trial does under the debugger
        self.assumptions = Assumptions()
        self.body = Block()
        self.span: Span | None = None
        self.extents: list[Value] = []  # of an `over` launch, until a schedule turns it into a grid
        self.units = (1, 1, 1)
        self.cluster = (1, 1, 1)
        self.is_distributed = False  # whether units access the shared memory of other cubes
        self.cubes: list[Value] = []  # x, y and z
        self.cube_count: Value = Constant(i64, 1)
        self.sees_layouts = False  # whether its meaning depends on strides and alignment, through `cb.widest`
        self.lanes = 32  # in a plane
        self.enough_cubes = 0  # on a multiprocessor at once, if overlapping its own work matters more than occupancy
        self.streamed: set[Buffer] = set()  # outputs that are not worth keeping in the cache
        self.is_resident = False  # whether there are few cubes, each with a large share of the launch
        self.prefetched: set[Access] = set()  # accesses that run through memory ahead of all others
        self.byte_tables: set[Buffer] = set()  # arguments that a CPU looks up in registers
        self.steady: set[Buffer] = set()  # shared memory that is known not to change while units read it
        self.unaliased: set[Buffer] = set()  # read-only arguments that nothing in the launch writes
        self.leavers: Buffer | None = None  # where units say that they leave at a fault, if others need to know
        self.work = 1  # a guess at the operations in one cube, by which the CPU shares out a launch
        self.runs_in_order = True  # whether a CPU has to start its cubes in order, as if they may hear of each other
        self.loop_bounds: list[str] = []  # which correct that guess, where they are above `GUESSED_TRIPS`

    @property
    def cube_size(self) -> int:
        return self.units[0] * self.units[1] * self.units[2]

    @property
    def all_units(self) -> str:
        """The launcher's Python for the number of units in the grid."""
        return product_formula([self.cube_count, self.cube_size])

    @property
    def cluster_size(self) -> int:
        return self.cluster[0] * self.cluster[1] * self.cluster[2]
