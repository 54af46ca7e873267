"""Copies that go on while a unit does something else, and the barriers that tell when they have landed."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from .declare import intrinsic


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Barrier:
    """One barrier, or an array of them. A phase ends when all its arrivals and all its expected bytes have come."""

    cells: Any

    def __getitem__(self, index: Any) -> Barrier:
        return self.at(index)

    @intrinsic
    def at(self, index: Any) -> Barrier:
        raise NotImplementedError

    @intrinsic
    def arrive(self, expect: Any = None, *, rank: Any = None) -> Any:
        """Arrive, and `expect` so many more bytes. Returns a token, unless it is at the cube of another `rank`."""

    @intrinsic
    def expect(self, count: Any) -> None:
        """Make this phase wait for so many more bytes, without arriving."""

    @intrinsic
    def arrive_after_copies(self) -> None:
        """Arrive once the unit's calls of `copy_async` so far have landed."""

    @intrinsic
    def wait(self, token: Any) -> None:
        """Wait for the end of the phase in which `arrive` gave the token."""

    @intrinsic
    def wait_parity(self, parity: Any) -> None:
        """Wait while the number of phases that have ended has this parity. A new barrier lets 1 through."""


@intrinsic
def barrier(arrivals: int, shape: int | tuple[int, ...] = ()) -> Barrier:
    """A barrier in shared memory, or an array of them, each of whose phases takes so many arrivals."""
    raise NotImplementedError


@intrinsic
def copy_async(destination: Any, source: Any, count: int) -> None:
    """Start copying `count` elements from a row of an argument to one in shared memory. Zeros follow a short source."""


@intrinsic
def commit_copies() -> None:
    """Close a group of the unit's calls of `copy_async`."""


@intrinsic
def wait_copies(pending: int = 0) -> None:
    """Wait for all but the unit's last `pending` groups of copies. With none pending, an open group counts too."""


class Window(NamedTuple):
    """Of a convolution, with an item for each axis of a picture."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]

    def counts(self, extents: Any) -> list[Any]:
        """How many places it has along each axis."""
        return [(n + 2 * p - d * (w - 1) - 1) // s + 1 for n, w, s, p, d in zip(extents, *self, strict=True)]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class TensorMap:
    """An argument, from and to which one unit can copy whole tiles of shared memory."""

    tensor: Any
    window: Window | None

    @intrinsic
    def load(
        self, tile: Any, at: Any, barrier: Barrier, *, ranks: Any = None, tap: Any = None, once: bool = False
    ) -> None:
        """Start filling the tile from the box whose corner is `at`, with zeros outside. The barrier counts its bytes.

        `ranks` has a bit for each cube of the cluster whose tile and barrier get the same. `once` is a hint that the
        box is not worth keeping in the cache.
        """

    @intrinsic
    def store(self, tile: Any, at: Any) -> None:
        """Start copying the tile to the box whose corner is `at`, leaving out what is outside."""


@intrinsic
def tensor_map(tensor: Any) -> TensorMap:
    """Of up to five axes. The last is contiguous, and the address and the other strides are multiples of 16 bytes."""
    raise NotImplementedError


@intrinsic
def im2col_map(pictures: Any, window: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1) -> TensorMap:
    """Pictures with channels last, as a matrix: a row for each place of the window, and the channels at one `tap`."""
    raise NotImplementedError


@intrinsic
def wait_stores(pending: int = 0, *, landed: bool = False) -> None:
    """Wait until all but the unit's last `pending` stores through tensor maps have read their tiles, or `landed`."""
