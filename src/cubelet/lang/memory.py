"""Tensors, the memory that a kernel declares, and atomics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias, TypeVar

from .declare import intrinsic

T = TypeVar("T")
COMPILE_TIME = "compile time"
WIDEST_ACCESS = 16  # bytes

Const: TypeAlias = Annotated[T, COMPILE_TIME]
"""`n: Const[int]` makes an argument compile-time: each value gets a kernel of its own."""

Order = Literal["relaxed", "acquire", "release", "acq_rel", "seq_cst"]
Scope = Literal["cube", "device", "system"]


class Tensor:
    """An array as a kernel sees it. Shapes are run-time values, and strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    ndim: int
    size: int
    itemsize: int
    dtype: Any
    T: Tensor

    if TYPE_CHECKING:

        def __getitem__(self, index: Any) -> Any: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __iter__(self) -> Iterator[Any]: ...
        def __len__(self) -> int: ...
        def view(self, dtype: Any) -> Tensor: ...


@intrinsic
def shared(shape: int | tuple[int, ...], dtype: Any, *, at_launch: bool = False, swizzle: bool | int = False) -> Any:
    """Memory that the units of a cube share. It starts undefined. With `at_launch`, the arguments may size it.

    `swizzle` stores its rows as matrix instructions want them, which changes nothing that a kernel can see.
    """


@intrinsic
def local(shape: int | tuple[int, ...], dtype: Any) -> Any:
    """Memory of the unit's own. It starts undefined."""


@intrinsic
def table(values: Any, dtype: Any) -> Any:
    """Constant memory that holds these compile-time numbers, or rows of them."""


@intrinsic
def read_only(tensor: Tensor) -> Any:
    """The tensor, with a promise that the kernel never writes that argument. A GPU may then read it a faster way."""


@intrinsic
def aligned(row: Tensor, width: int) -> tuple[Any, Any, Any]:
    """A contiguous row as three tensors: its first few numbers, then aligned vectors of `width`, then what is left."""
    raise NotImplementedError


def widest_of(sizes: list[int], allows: Callable[[int], bool]) -> int:
    """The first width that is allowed, of those that fit elements of these sizes in one access."""
    width = WIDEST_ACCESS // max(sizes, default=WIDEST_ACCESS)
    while width > 1 and not allows(width):
        width //= 2
    return max(width, 1)


@intrinsic
def fence() -> None:
    """Order this unit's accesses, acquire-release, across the device."""


def _update(name: str, doc: str) -> Any:
    def update(tensor: Tensor, index: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any: ...

    update.__name__, update.__qualname__, update.__doc__ = name, f"atomic.{name}", doc
    return staticmethod(intrinsic(update))


class Atomic:
    """Indivisible accesses to `tensor[index]`, in global or shared memory. Updates return the old value."""

    add = _update("add", "Add the value.")
    sub = _update("sub", "Subtract the value.")
    min = _update("min", "Keep the lesser. NaN wins.")
    max = _update("max", "Keep the greater. NaN wins.")
    and_ = _update("and_", "Keep the bits that both have.")
    or_ = _update("or_", "Keep the bits that either has.")
    xor = _update("xor", "Flip the value's bits.")
    swap = _update("swap", "Store the value, and return the old one.")
    store = _update("store", "Store the value.")

    @staticmethod
    @intrinsic
    def load(tensor: Tensor, index: Any, *, order: Order = "relaxed", scope: Scope = "device") -> Any:
        """Read the value anew."""

    @staticmethod
    @intrinsic
    def compare_exchange(
        tensor: Tensor, index: Any, expected: Any, value: Any, *, order: Order = "relaxed", scope: Scope = "device"
    ) -> Any:
        """Store `value` if the element has the bits of `expected`. It never fails otherwise."""


atomic = Atomic()
