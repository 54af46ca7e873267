"""Bringing tiles to shared memory ahead of their use, through a ring of stages."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..ir.types import u32
from ..lang.control import unroll
from ..lang.copies import barrier, commit_copies, copy_async, wait_copies
from ..lang.memory import WIDEST_ACCESS
from ..lang.positions import cluster, cube, plane, unit


def runs(lines: int, per_line: int, by: int | None = None) -> Iterator[tuple[Any, Any, Any]]:
    """The unit's share of a tile's runs of elements: each one's line, its place in that, and whether it exists."""
    for first in unroll(range(0, lines * per_line, cube.size), by=by):
        if cube.size % per_line:
            line, place = divmod(first + unit.pos, per_line)
        else:
            line, place = first // per_line + unit.pos // per_line, unit.pos % per_line
        yield line, place, first + cube.size <= lines * per_line or line < lines


def copy(tile: Any, source: Any) -> None:
    """The cube starts to fill a tile from the top left of a matrix, with zeros where that is too small."""
    count = WIDEST_ACCESS // tile.itemsize
    for line, place, exists in runs(len(tile), tile.shape[1] // count):
        if exists and line < len(source):
            copy_async(tile[line, count * place :], source[line, count * place :], count)
        elif exists:
            for k in range(count):
                tile[line, count * place + k] = 0


def ring(steps: Any, stages: int, start: Any, finish: Any = None) -> Iterator[tuple[Any, Any]]:
    """For a cube that both loads and computes: each of so many steps, with the stage at which its tiles have landed.

    `start(step, stage)` starts the copies for a step. If it loads into registers, `finish(held, stage)` gets what it
    returned, after the work on the step at hand.
    """
    ahead = stages - 1
    for step in unroll(range(steps + ahead), by=1):
        wait_copies(max(ahead - 1, 0))
        cube.sync()
        held = start(step, step % stages) if step < steps or finish else None
        commit_copies()
        if not ahead:
            finish and finish(held, 0)
            wait_copies()
            cube.sync()
        if step >= ahead:
            yield step - ahead, (step - ahead) % stages
        if ahead and finish:
            finish(held, step % stages)
    wait_copies()
    cube.sync()


class Pipeline:
    """For a unit that loads, and so many planes that compute.

    With `shared`, the cubes of a cluster load for each other, so a stage is free once all have released it.
    """

    carried = "acquired", "used"

    def __init__(self, stages: int, planes: int, shared: bool = False) -> None:
        self.stages, self.cubes, self.acquired, self.used = stages, cluster.size if shared else 1, u32(0), u32(0)
        self.full, self.free = barrier(1, stages), barrier(planes * self.cubes, stages)

    def acquire(self, size: Any) -> tuple[Any, Any]:
        """Wait for the next stage to be free. Returns it, and the barrier at which so many bytes are to land."""
        laps, stage = divmod(self.acquired, self.stages)
        self.acquired += 1
        self.free[stage].wait_parity(laps + 1)
        self.full[stage].arrive(expect=size)
        return stage, self.full[stage]

    def wait(self) -> Any:
        """Wait for the next stage to be full, and return it."""
        laps, stage = divmod(self.used, self.stages)
        self.used += 1
        self.full[stage].wait_parity(laps)
        return stage

    def release(self, behind: int = 0) -> None:
        """The plane is done with the stage that it last waited for, or with the one so many `behind` that."""
        free = self.free[(self.used - 1 - behind) % self.stages]
        if plane.lane < self.cubes:
            free.arrive(rank=plane.lane if self.cubes > 1 else None)


class Turns:
    """Has the cube's first so many groups of four planes do something one after another, round and round."""

    carried = ("had",)

    def __init__(self, groups: int) -> None:
        self.groups, self.had = groups, u32(plane.pos < 4)
        self.barriers = barrier(4, groups)

    def wait(self) -> None:
        if self.groups > 1:
            self.barriers[plane.pos // 4].wait_parity(self.had)
            self.had += 1

    def pass_on(self) -> None:
        if self.groups > 1:
            plane.sync()  # no lane may still be looking at the last phase
            if plane.lane == 0:
                self.barriers[(plane.pos // 4 + 1) % self.groups].arrive()
