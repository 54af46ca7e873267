"""The evaluator's state."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, Protocol, TypeVar

import numpy as np

from ..ir.builder import Builder
from ..ir.nodes import FALSE, Buffer, Value
from ..ir.program import Program
from ..ir.source import CompileError, Field, Message, Span
from ..ir.types import DType
from ..targets import Target
from .journal import Journal, Slot
from .reads import Reads, fields, is_record, reachable
from .source import is_in_ops, is_ours

T = TypeVar("T")

MAX_OPERATIONS = 200_000
MAX_STEPS = 500_000  # of evaluation, each about as long as a statement or an expression takes
MAX_CALL_DEPTH = 200
MAX_TABLE_BYTES = 1 << 20

_FIXES = {
    AttributeError: "check the name's spelling",
    ImportError: "check the module's name, or install it",
    SystemExit: "use `return` to end the unit, or `raise` to end the launch",
    TypeError: "check the types and the number of the values here",
    BaseException: "this runs as plain Python while compiling, so give it values that Python accepts",
}


class Unreachable(Exception):
    """Evaluation has met a certain fault, so what follows it never runs."""


class Refusal(CompileError):
    """An error that compiling in another way would not cure, such as passing a limit."""


class Exhausted(Refusal):
    """The kernel has too many operations, or has taken too many steps to evaluate."""


class NoValue(CompileError):
    """A use of None or of an unassigned variable. In a loop it may be on a path that only later iterations take."""

    exception: type[Exception] = TypeError


class Unassigned(NoValue):
    exception = UnboundLocalError


class Frame:
    """One inlined call, or one comprehension."""

    def __init__(
        self, journal: Journal, function: FunctionType, lines: Sequence[str], name: str, names: frozenset[str]
    ) -> None:
        self.function = function  # whose globals and closure it sees
        self.lines = lines
        self.name = name
        self.names = names
        self.variables: dict[str, Any] = journal.adopt({})
        self.parent: Frame | None = None  # of a nested function
        self.caller: Span | None = None  # the user's line that led here, if any did
        self.is_kernel = True  # until it is called
        self.internal = is_ours(function.__globals__.get("__name__") or "")
        self.is_hidden = self.internal  # from the lines that errors show
        # Whether it is in `cb.ops`, or is cubelet's own and called from there. Then its indices can go unchecked, and
        # what its run-time loops assign is never needed while compiling, so that one pass over each is enough.
        self.in_library = is_in_ops(function)
        self.captured = False  # by a nested function, which may outlive it
        # Exits are data: `live` is whether the unit goes on to the next statement.
        self.flow: dict[str, Any] = journal.adopt({"live": True, "returned": False})
        self.loops: list[dict[str, Any]] = []
        self.statement: ast.stmt | None = None  # the innermost that is running
        self.consumer: Callable[[Any], None] | None = None  # of what a generator yields
        self.consumed_in: tuple[Frame, ast.stmt | None] | None = None

    def mangled(self, name: str) -> str:
        """What Python makes of an attribute's name: in a class, `__x` is `_Class__x`."""
        if name[:2] != "__" or name[-2:] == "__":
            return name
        scopes = self.function.__code__.co_qualname.split(".")
        classes = [outer for outer, inner in itertools.pairwise(scopes) if "<locals>" not in (outer, inner)]
        return f"_{classes[-1].lstrip('_')}{name}" if classes else name

    def span(self, node: Any) -> Span | None:
        if self.is_hidden:
            return self.caller
        return Span(self.function.__code__.co_filename, self.lines, self.name, node, self.caller)


class Observer(Protocol):
    """Follows the evaluation of a kernel that is to be sanitized or debugged."""

    chip: Target  # that the kernel is told it has

    def statement(self, ctx: Context, node: ast.stmt) -> None:
        """Comes before each one."""

    def call(self, ctx: Context, function: Any, args: Sequence[Any], named: Any, handle: Callable[[], Any]) -> Any:
        """Takes the place of each call that the front end would `handle` itself."""


class Context:
    frame: Frame

    def __init__(self, program: Program, target: Target, builder: Builder, float: DType, careful: bool = False) -> None:
        self.program = program
        self.target = target
        self.observer: Observer | None = program.observer
        self.chip = self.observer.chip if self.observer else target  # as the kernel sees it
        self.b = builder
        self.float = float
        self.reads = Reads()
        self.journal = Journal()
        self.tables: dict[tuple[str, bytes], Buffer] = {}  # constant memory, by its type and contents
        self.made: dict[Any, Any] = {}  # what instructions share: scratch memory and tensor maps
        self.carried: list[Slot] = []  # attributes that our own classes expect loops to change, which saves a pass
        self.depth = 0
        self.steps = 0
        self.selections = 0  # times that a run-time index has picked from a Python sequence
        self.iterations = 0  # of loops, that are being evaluated
        self.read_unassigned: set[Slot] = set()  # variables that were read where they might have no value
        self.assigned: dict[Any, set[str]] = {}  # by loop: the variables that it was last seen to assign
        self.unrolled: dict[Any, bool] = {}  # by loop, of the large ones: whether it had to be unrolled all the same
        # Some shortcuts give faster code, or give it sooner, but can end in an error. A careful attempt takes none.
        self.careful = careful
        self.hasty = False

    def shortcut(self) -> bool:
        """Whether a shortcut may be taken."""
        self.hasty = not self.careful
        return self.hasty

    def error(self, cause: str, fix: str = "", *culprits: Any) -> CompileError:
        """The `culprits` are the values that were misused."""
        if any(culprit is None for culprit in culprits):
            return NoValue(cause, "test for None first, or see that a value is assigned or returned", self.b.span)
        return CompileError(cause, fix, self.b.span)

    def step(self, count: int = 1) -> None:
        self.steps += count
        if self.steps > MAX_STEPS or self.b.emitted > MAX_OPERATIONS:
            raise Exhausted(
                f"the kernel passes the limit of {MAX_OPERATIONS} operations, or of {MAX_STEPS} steps while compiling",
                "compute constants before the launch, and loop over a run-time range where it unrolls or recurses",
                self.b.span,
            )

    def native(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run Python's own code while compiling."""
        try:
            return function(*args, **kwargs)
        except (CompileError, Unreachable, RecursionError):
            raise
        except (Exception, SystemExit) as error:
            fix = next(fix for kind, fix in _FIXES.items() if isinstance(error, kind))
            culprits = [None] * ("'NoneType'" in str(error))
            raise self.error(f"{type(error).__name__}: {error}", fix, *culprits) from None

    def observe(self, thing: T) -> T:
        """Note that the items of `thing` matter to the kernel, if it is the program's and can change."""
        if isinstance(thing, list | dict | set | np.ndarray) and not self.journal.owns(thing):
            if isinstance(thing, np.ndarray) and (thing.flags.writeable or thing.nbytes > MAX_TABLE_BYTES):
                raise self.error(
                    f"a captured array becomes part of the kernel, so it must be read-only and at most "
                    f"{MAX_TABLE_BYTES >> 20} MiB",
                    "pass it as an argument, or set `array.flags.writeable = False`",
                )
            self.reads.contents(thing)
        return thing

    def observe_all(self, thing: T) -> T:
        """Note that everything in `thing` matters, however deep, as it does to code that the compiler cannot see."""
        for part in reachable(thing):
            self.observe(part)
            if is_record(part) and not (self.journal.owns(part) or is_ours(type(part).__module__)):
                for name in fields(part):
                    self.reads.attribute(part, name)
        return thing

    def message(
        self, parts: Sequence[str | tuple[Field, Value]], exception: type[BaseException] | None = None
    ) -> tuple[Message, list[Value]]:
        words = [self.b.word(part[1]) for part in parts if not isinstance(part, str)]
        return Message((part if isinstance(part, str) else part[0] for part in parts), exception), words

    @property
    def checks(self) -> bool:
        return self.program.checked and not (self.program.trusts_library and self.frame.in_library)

    def check(self, ok: Value, exception: type[BaseException], *parts: str | Value | tuple[Field, Value]) -> None:
        """A fault unless `ok`, in code that is checked."""
        if self.checks:
            self._check(ok, exception, parts)

    def fault(self, exception: type[BaseException], *parts: str | Value | tuple[Field, Value]) -> Unreachable:
        """A certain fault. Raise the result."""
        self._check(FALSE, exception, parts)
        return Unreachable()

    def _check(self, ok: Value, exception: type[BaseException], parts: Sequence[Any]) -> None:
        def message() -> tuple[Message, list[Value]]:
            text = [*parts, f"\n  in kernel {self.program.name}, ", *self._whereabouts()]
            if self.b.span:
                text.append("\n" + self.b.span.traceback())
            return self.message([(Field(p.type), p) if isinstance(p, Value) else p for p in text], exception)

        self.b.check(ok, message)

    def _whereabouts(self) -> list[str | Value]:
        if self.program.extents:
            return ["in the unit for index ", *listed(self.indices(), bare=True)]
        unit = self.b.position("unit.pos", self.program.cube_size)
        return ["in unit ", unit, " of cube ", self.b.position("cube.pos", self.program.cube_count)]

    def indices(self) -> list[Value]:
        return [self.b.position(f"index{axis}", extent) for axis, extent in enumerate(self.program.extents)]


def listed(values: Sequence[Value], bare: bool = False) -> list[str | Value]:
    """Message parts that read as a tuple."""
    if len(values) == 1:
        return [values[0]] if bare else ["(", values[0], ",)"]
    return ["(", *[part for value in values for part in (", ", value)][1:], ")"]
