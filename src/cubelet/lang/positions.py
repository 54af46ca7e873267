"""Where a unit is, and what it does together with its plane, cube and cluster."""

from __future__ import annotations

from typing import Any

from .declare import Query, intrinsic


@intrinsic
def index() -> Any:
    """This run's index in a launch by `over(n)`."""


@intrinsic
def indices() -> Any:
    """This run's tuple of indices in a launch by `over(h, w, ...)`."""


class Unit:
    """The unit's position in its cube. `pos` flattens `x`, `y` and `z`, with `x` fastest."""

    pos, x, y, z = Query[int](), Query[int](), Query[int](), Query[int]()


class Absolute:
    """The unit's position in the whole grid."""

    pos, x, y, z = Query[int](), Query[int](), Query[int](), Query[int]()


class Cube:
    """The cube's position in the grid, its size in units (compile-time), and the number of cubes (run-time)."""

    pos, x, y, z = Query[int](), Query[int](), Query[int](), Query[int]()
    size, dim = Query[int](), Query[tuple[int, int, int]]()
    count, counts = Query[int](), Query[tuple[int, int, int]]()

    @staticmethod
    @intrinsic
    def sync() -> None:
        """Wait for the cube's other units, and see what they wrote to shared and global memory."""


class Cluster:
    """The cube's position in its cluster, which `rank` flattens, and the cluster's size in cubes (compile-time)."""

    rank, x, y, z = Query[int](), Query[int](), Query[int](), Query[int]()
    size, dim = Query[int](), Query[tuple[int, int, int]]()

    @staticmethod
    @intrinsic
    def sync() -> None:
        """Wait for the units of all the cluster's cubes, and see what they wrote."""

    @staticmethod
    @intrinsic
    def shared(tensor: Any, rank: Any) -> Any:
        """The same part of the shared memory of the cube with this rank."""


class Plane:
    """The unit's plane. Its operations work over the lanes that took the same branches."""

    pos, lane, size, count = Query[int](), Query[int](), Query[int](), Query[int]()

    @staticmethod
    @intrinsic
    def sync() -> None:
        """Wait for the other lanes, and see what they wrote."""

    @staticmethod
    @intrinsic
    def sum(value: Any) -> Any:
        """The sum over the lanes."""

    @staticmethod
    @intrinsic
    def prod(value: Any) -> Any:
        """The product over the lanes."""

    @staticmethod
    @intrinsic
    def min(value: Any) -> Any:
        """The least value. NaN wins."""

    @staticmethod
    @intrinsic
    def max(value: Any) -> Any:
        """The greatest value. NaN wins."""

    @staticmethod
    @intrinsic
    def all(flag: Any) -> Any:
        """Whether every lane's flag is true."""

    @staticmethod
    @intrinsic
    def any(flag: Any) -> Any:
        """Whether some lane's flag is true."""

    @staticmethod
    @intrinsic
    def inclusive_sum(value: Any) -> Any:
        """The sum over this lane and the lower ones."""

    @staticmethod
    @intrinsic
    def exclusive_sum(value: Any) -> Any:
        """The sum over the lower lanes."""

    @staticmethod
    @intrinsic
    def inclusive_prod(value: Any) -> Any:
        """The product over this lane and the lower ones."""

    @staticmethod
    @intrinsic
    def exclusive_prod(value: Any) -> Any:
        """The product over the lower lanes."""

    @staticmethod
    @intrinsic
    def broadcast(value: Any, lane: Any) -> Any:
        """The value of one lane, in every lane."""

    @staticmethod
    @intrinsic
    def shuffle(value: Any, lane: Any) -> Any:
        """The value of `lane`, or the caller's own if that lane is absent or past the edge."""

    @staticmethod
    @intrinsic
    def shuffle_xor(value: Any, mask: Any) -> Any:
        """A shuffle from `plane.lane ^ mask`."""

    @staticmethod
    @intrinsic
    def shuffle_up(value: Any, by: Any) -> Any:
        """A shuffle from `plane.lane - by`."""

    @staticmethod
    @intrinsic
    def shuffle_down(value: Any, by: Any) -> Any:
        """A shuffle from `plane.lane + by`."""

    @staticmethod
    @intrinsic
    def ballot(flag: Any) -> Any:
        """A `u64` with bit k set if lane k's flag is true."""

    @staticmethod
    @intrinsic
    def elect() -> Any:
        """True in the lowest lane only."""


unit, absolute, cube, cluster, plane = Unit(), Absolute(), Cube(), Cluster(), Plane()
