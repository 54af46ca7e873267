"""Chooses how many units or indices run at once, as the lanes of one vector."""

from __future__ import annotations

from ...ir.builder import CHEAP
from ...ir.nodes import Access, Block, Op
from ...ir.ops import PLANE
from ...ir.program import Program
from ...targets import Target
from ..analysis.variance import Variance
from ..optional import is_optimising
from ..over import IndexSpace, is_near
from .lookups import is_look_up
from .repeats import quotient_under, step_of_pairs
from .runs import Run, Runs, accesses_in, is_loaded_whole, step_of

_LOOP_WEIGHT = 32


def vector_width(target: Target) -> int:
    """Lanes that fill two registers, which hides the latency of most instructions."""
    return 32 if "avx512f" in target.features else 16


def choose_lanes(program: Program) -> None:
    """A kernel that cannot tell how its units are grouped gets the vectors that suit its rows."""
    ops = list(program.body.walk())
    if not any(op.code in PLANE or (op.code == "position" and op.attr.startswith("plane")) for op in ops):
        row = program.units[0]
        fitting = 1 << (program.cube_size - 1).bit_length()
        program.lanes = min(32, fitting if row == program.cube_size or row % 8 else row & -row)


def _is_bytes(space: IndexSpace) -> bool:
    """Whether it works mostly on bytes, of which 32 fill a register."""
    has_small_floats = any(x.type.is_small for x in space.body.operands())
    return has_small_floats or all(op.attr.scale == 1 for op in space.accesses)


def _lane_by_lane(op: Op, run: Run | None, along: Variance, target: Target) -> float:
    """Rough cycles for each index of an access that is not made in whole vectors, or else 0."""
    step = step_of(op, along)
    if op.code == "atomic":
        return 2.5 if along.varies(op.args[0]) else 0
    if run:
        return 0 if run.is_whole else 1.2 if op.code == "store" else 2.5
    if op.code == "store":
        return 0 if step in (-1, 0, 1) else 0.8 if is_near(step) else 2.5
    is_shared = quotient_under(op.args[0], along) or step_of_pairs(op, along, target)
    return 0 if step == 0 or is_loaded_whole(step, 1, op.moved.size) or is_shared else 2.5


def lanes_for_indices(space: IndexSpace, runs: list[Run], target: Target) -> int:
    """How many indices to run at once. With 1, the kernel's own loops may still be vectorised."""
    body, along = space.body, space.along[space.fast]
    if space.may_wait or body.contains("print") or not is_optimising():
        return 1
    run_of = {op: run for run in runs for op in run.ops}

    def costs(block: Block, counter: Variance | None) -> tuple[float, float]:
        """Rough cycles for each index, in vectors and in scalars."""
        vector = scalar = 0.0
        looped = Runs(space.program.assumptions, counter).among(accesses_in(block)) if counter else []
        in_loop = {op for run in looped if run.is_whole for op in run.ops}
        for op in block.ops:
            if op.blocks:
                inner = counter
                if op.code == "while" and (found := [p for p in op.blocks[0].params if p in space.facts.inductions]):
                    (alone := Block()).ops = [op]
                    inner = Variance(alone, lambda _: 0, {found[0]: 1}, guess=True)
                for nested in op.blocks:
                    more = costs(nested, inner)
                    weight = _LOOP_WEIGHT if op.code == "while" else 1
                    vector, scalar = vector + weight * more[0], scalar + weight * more[1]
            elif isinstance(op.attr, Access) and op.attr.buffer.space != "local":
                scattered = 0 if is_look_up(op, space.program) else _lane_by_lane(op, run_of.get(op), along, target)
                streams = counter is not None and (is_near(counter[op.args[0]]) or op in in_loop)
                vector += (8 if streams else scattered) if scattered else 0.15
                scalar += 0.5
            elif op.results and along.varies(op.results[0]) and not isinstance(op.attr, tuple):
                cost = 0.4 if op.code in (*CHEAP, "load") else 4
                vector, scalar = vector + cost / 6, scalar + cost
        return vector, scalar

    vector, scalar = costs(body, None)
    return 1 if scalar < vector else 32 if space.has_loops or _is_bytes(space) else vector_width(target)
