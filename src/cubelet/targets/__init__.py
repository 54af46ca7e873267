"""Plain records of what each chip has. Each family's module makes its own."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ..lang.layouts import Mma

# What some target cannot do at all. A target's other features only say what it has instructions for.
CAPABILITIES = {
    "f64": "64-bit floats",
    "atomics64": "every atomic on 64-bit elements",
    "subnormals": "subnormal floats are never flushed to zero, atomics aside",
    "forward_progress": "a cube may wait for one that has already started",
    "clusters": "clusters of more than one cube",
}


class Target(NamedTuple):
    """What a kernel is compiled for. In a kernel it is `cb.target`, and on the host `cb.get_target(name)`."""

    family: str  # "cpu", "cuda", "hip" or "metal"
    arch: str
    max_shared: int  # bytes in a cube
    max_local: int  # bytes in a unit
    max_cubes: tuple[int, int, int]
    features: frozenset[str] = frozenset()
    max_units: int = 1024
    max_span: int = 2**63 - 1  # units in a row of cubes along x
    plane_size: int = 32
    triple: str = ""  # LLVM's name for a CPU's system
    forwards_integers: bool = False  # whether a CPU can load an integer that it has just stored with no delay

    @property
    def matrices(self) -> tuple[Mma, ...]:
        """Its matrix instructions, quickest first."""
        from .matrices import instructions

        return instructions(self)

    def __str__(self) -> str:
        return f"{self.family}:{self.arch}" if self.arch and self.family != "cpu" else self.family
