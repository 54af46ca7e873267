"""The nodes of the IR.

Control flow has two forms and no jumps, so that every unit that enters one leaves at its end:

- `if` takes a condition and has two blocks. Its results are what the chosen block yields.
- `while` takes initial values and has a head, whose parameters carry them and which yields the condition, and a
  body, which sees the head's values and yields the next ones. Its results are the last values carried.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .ops import PURE
from .source import Span
from .types import DType, Scalar, boolean

_serials = itertools.count()


class Value:
    """The result of an operation, or a loop's parameter."""

    __slots__ = ("name", "op", "serial", "type")

    def __init__(self, type: DType, op: Op | None = None, name: str = "") -> None:
        self.type = type
        self.op = op
        self.name = name  # the user's name for it, if any
        self.serial = next(_serials)  # later values have higher ones

    def source(self, *codes: str) -> Op | None:
        """The operation that makes this value, if it is one of `codes`."""
        return self.op if self.op is not None and self.op.code in codes else None


class Constant(Value):
    __slots__ = ("value",)

    def __init__(self, type: DType, value: Scalar) -> None:
        Value.__init__(self, type)
        self.value: Any = value


TRUE, FALSE = Constant(boolean, True), Constant(boolean, False)


class Param(Value):
    """A number that is fixed for one launch. The launcher computes it by the Python expression `formula`."""

    __slots__ = ("bounds", "formula")

    def __init__(self, type: DType, name: str, formula: str, bounds: tuple[int, int] | None = None) -> None:
        super().__init__(type, name=name)
        self.formula = formula
        self.bounds = bounds or (type.min, type.max)


class Descriptor(Param):
    """A tensor map. Its formula gives the arguments of the driver's function that encodes it."""

    __slots__ = ()


class Swizzle(NamedTuple):
    """Matrices of `rows`, each stored as panels `panel` bytes wide, in which a row's 16-byte parts are permuted."""

    rows: int
    row_bytes: int
    panel: int


class Buffer:
    """Memory in one of the spaces `global`, `shared`, `local` and `constant`."""

    __slots__ = (
        "align", "argument", "arrivals", "data", "launch_bytes", "name", "read_only", "size", "space",
        "span", "swizzle", "type",
    )  # fmt: skip

    def __init__(self, name: str, space: str, type: DType, size: int = 0, span: Span | None = None) -> None:
        self.name = name
        self.space = space
        self.type = type
        self.size = size  # in elements; for a global buffer, a bound on the magnitude of its offsets
        self.span = span
        self.align = 16  # of its address, in bytes
        self.argument = ""  # a global buffer's name in the launcher
        self.data = b""  # a constant buffer's contents
        self.read_only = False  # whether the kernel has promised not to write it
        self.launch_bytes = ""  # the launcher's Python for the size of shared memory that `size` only bounds
        self.swizzle: Swizzle | None = None
        self.arrivals = 0  # in each phase, if it holds barriers

    @property
    def nbytes(self) -> int:
        return self.size * self.type.size

    @property
    def padded_bytes(self) -> int:
        step = max(16, self.align)
        return max(step, -(-self.nbytes // step) * step)


REMOTE_BITS = 24  # above these, a remote access's offset in bytes has one more than the rank of its cube


class Access:
    """Where a load, store or atomic goes: `scale` times its offset operand, in bytes, into `buffer`."""

    __slots__ = ("buffer", "is_remote", "order", "owner", "scale", "scope", "update")

    def __init__(
        self,
        buffer: Buffer,
        scale: int = 0,
        update: str = "",
        order: str = "relaxed",
        scope: str = "device",
        is_remote: bool = False,
        owner: object = None,
    ) -> None:
        self.buffer = buffer
        self.scale = scale or buffer.type.size
        self.update = update  # which atomic
        self.order = order
        self.scope = scope
        self.is_remote = is_remote  # to the shared memory of some cube of the cluster
        self.owner = owner  # of a store, where a unit runs for several indices or cubes: which of them makes it

    def changed(self, **fields: Any) -> Access:
        return Access(**{name: getattr(self, name) for name in self.__slots__} | fields)


class Instruction(NamedTuple):
    """One that only some chips have. Its first `tied` results are in the same registers as its first operands."""

    name: str
    options: tuple[Any, ...] = ()
    tied: int = 0


class Inline(NamedTuple):
    """A function in the target's own language."""

    name: str
    parameters: tuple[str, ...]
    body: str


class Op:
    __slots__ = ("args", "attr", "blocks", "code", "results", "span")

    def __init__(
        self, code: str, args: Sequence[Value], attr: Any = None, blocks: Sequence[Block] = (), span: Span | None = None
    ) -> None:
        self.code = code
        self.args = list(args)
        self.attr = attr
        self.blocks = blocks
        self.span = span
        self.results: list[Value] = []

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def moved(self) -> DType:
        """The type that a load, store or atomic moves."""
        return (self.results or self.args[1:])[0].type

    @property
    def condition(self) -> Value:
        """What decides an `if` or a `while`."""
        return self.args[0] if self.code == "if" else self.blocks[0].yields[0]

    @property
    def is_pure(self) -> bool:
        return self.code in PURE

    def walk(self) -> Iterator[Op]:
        """This operation and all that are nested in it, in order."""
        yield self
        for block in self.blocks:
            yield from block.walk()

    def contains(self, *codes: str) -> bool:
        return self.code in codes or (bool(self.blocks) and any(block.contains(*codes) for block in self.blocks))


class Block:
    __slots__ = ("ops", "params", "yields")

    def __init__(self) -> None:
        self.params: list[Value] = []
        self.ops: list[Op] = []
        self.yields: list[Value] = []

    def walk(self) -> Iterator[Op]:
        for op in self.ops:
            yield op
            for block in op.blocks:
                yield from block.walk()

    def contains(self, *codes: str) -> bool:
        pending = [self]
        for block in pending:
            for op in block.ops:
                if op.code in codes:
                    return True
                pending += op.blocks
        return False

    def blocks(self) -> list[Block]:
        """This one, and all that are nested in it."""
        return [self, *(block for op in self.walk() for block in op.blocks)]

    def count_ops(self) -> int:
        return sum(1 for _ in self.walk())

    def looped(self) -> set[Op]:
        """The loops in this block, and all that is in them."""
        return {inner for op in self.walk() if op.code == "while" for inner in op.walk()}

    def operands(self) -> Iterator[Value]:
        """Every use of a value in this block, nested ones included."""
        for op in self.ops:
            yield from op.args
            for block in op.blocks:
                yield from block.operands()
        yield from self.yields

    def definitions(self) -> Iterator[Value]:
        yield from self.params
        for op in self.ops:
            for block in op.blocks:
                yield from block.definitions()
            yield from op.results

    def buffers(self, *spaces: str) -> list[Buffer]:
        used = [op.attr.buffer for op in self.walk() if type(op.attr) is Access]
        return [buffer for buffer in dict.fromkeys(used) if not spaces or buffer.space in spaces]

    def written(self) -> set[Buffer]:
        return {
            op.attr.buffer
            for op in self.walk()
            if op.code in ("store", "wait")
            or (op.code == "atomic" and op.attr.update != "load")
            or (
                op.code == "address"
                and op.attr.update != "load"
                and not op.attr.buffer.read_only
                and op.attr.buffer.space != "constant"
            )
        }

    def launch_params(self) -> list[Param]:
        """Its tensor maps come first."""
        params = {value for value in self.operands() if isinstance(value, Param)}
        return sorted(params, key=lambda param: (not isinstance(param, Descriptor), param.serial))

    def descriptors(self) -> list[Param]:
        return [param for param in self.launch_params() if isinstance(param, Descriptor)]
