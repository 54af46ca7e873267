"""Matrices in a plane's registers, and the instructions that work on them."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

from .declare import intrinsic
from .layouts import Layout, Mma
from .vectors import Vector


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fragment:
    """A matrix that the lanes of a plane hold together. It is a value: `values` are this lane's items."""

    layout: Layout
    values: Vector

    @property
    def shape(self) -> tuple[int, int]:
        return self.layout.shape

    @property
    def dtype(self) -> Any:
        return self.layout.dtype

    @property
    def T(self) -> Fragment:
        return Fragment(self.layout.T, self.values)

    def astype(self, dtype: Any) -> Fragment:
        return self.to(self.layout.astype(dtype))

    @intrinsic
    def to(self, layout: Layout) -> Fragment:
        """In another type and layout. It goes through shared memory only if items have to change lanes."""
        raise NotImplementedError

    @intrinsic
    def map(self, function: Callable[..., Any], *others: Any) -> Any:
        """`function` of each item, and of the others' in its cell. They are numbers, or fragments that broadcast."""

    @intrinsic
    def store(self, tensor: Any, clip: bool = False) -> None:
        """To the top left of a matrix in memory. With `clip`, the matrix may be too small."""

    @intrinsic
    def block(self, rows: slice, columns: slice) -> Fragment:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> Fragment:
        return self.block(*index) if isinstance(index, tuple) else self.block(index, slice(None))

    def __neg__(self) -> Any:
        return self.map(operator.neg)

    def __add__(self, other: Any) -> Any:
        return self.map(operator.add, other)

    def __sub__(self, other: Any) -> Any:
        return self.map(operator.sub, other)

    def __mul__(self, other: Any) -> Any:
        return self.map(operator.mul, other)

    def __truediv__(self, other: Any) -> Any:
        return self.map(operator.truediv, other)

    def __rsub__(self, other: Any) -> Any:
        return self.map(lambda x, y: y - x, other)

    def __rtruediv__(self, other: Any) -> Any:
        return self.map(lambda x, y: y / x, other)

    def __eq__(self, other: Any) -> Any:
        return self.map(operator.eq, other)

    def __ne__(self, other: Any) -> Any:
        return self.map(operator.ne, other)

    def __repr__(self) -> str:
        return f"a fragment of {self.shape}"

    __radd__, __rmul__, __hash__, __iter__ = __add__, __mul__, object.__hash__, None


@intrinsic
def mma(a: Any, b: Any = None, *, accumulator: Any = None, shape: Any = None, scale: Any = None) -> Mma:
    """The target's quickest matrix instruction for these types, or else one in a portable form."""
    raise NotImplementedError


@intrinsic
def load_matrices(row: Any, count: int, transposed: bool = False) -> Any:
    """`ldmatrix`: lanes 8j to 8j + 7 give the 16-byte rows of matrix j, and each lane gets a word of each matrix."""


@intrinsic
def store_matrices(row: Any, values: Any, transposed: bool = False) -> None:
    """`stmatrix`, which undoes `load_matrices`."""


@intrinsic
def group_mma(a: Any, b: Any, c: Fragment | None = None) -> Fragment:
    """`wgmma`: four planes start `a @ b + c` together, for 64 rows, and each gets 16. Call `group_wait` before use."""
    raise NotImplementedError


@intrinsic
def group_wait(*fragments: Fragment, pending: int = 0) -> Any:
    """Wait for all but the last `pending` calls of `group_mma`. Returns the fragment or fragments, ready for use."""


@intrinsic
def set_registers(count: int) -> None:
    """Four planes together give up registers, or wait for those that others have given up, to have `count` a unit."""
