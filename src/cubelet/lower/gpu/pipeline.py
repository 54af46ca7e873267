"""The order of the passes for a GPU."""

from __future__ import annotations

from ...ir.program import Program
from ...ir.source import Message
from ..atomics import combine_atomics
from ..chip import Chip
from ..divisions import truncate_divisions
from ..expand import expand_missing
from ..faults import add_polls, log_prints
from ..limits import check_memory
from ..loops import hoist, version
from ..narrow import narrow
from ..overlap import wait_first
from ..promises import find_unaliased
from ..syncs import align_syncs
from ..turns import take_turns
from . import schedule
from .coarsen import coarsen_cubes
from .engines import serve_engines
from .leaving import leave_in_order
from .masks import mask_planes
from .merge import merge_accesses
from .operands import pack_operands
from .pairs import pair_floats
from .positions import place_units
from .speculate import speculate
from .swizzles import swizzle_accesses
from .unroll import unroll_loops
from .words import join_words, shift_words


def lower_for_gpu(program: Program, chip: Chip) -> list[Message]:
    is_over = bool(program.extents)
    find_unaliased(program)
    if program.trusts_library:  # which has no races, so a branch on what its units share does not part them
        program.steady = set(program.body.buffers("shared"))
    version(program)
    hoist(program, memory=True)
    add_polls(program)
    unroll_loops(program, chip, copies=schedule.schedule(program) if is_over else 1)
    align_syncs(program)
    is_plain = program.cluster_size == 1 and not program.body.contains("instruction", "wait")
    if program.body.contains("wait"):
        take_turns(program)
    serve_engines(program)
    leave_in_order(program)
    place_units(program)
    if is_plain and not is_over:
        coarsen_cubes(program)
    combine_atomics(program, chip.target)
    messages = log_prints(program)
    truncate_divisions(program)
    expand_missing(program, chip)
    mask_planes(program, chip)
    merge_accesses(program, chip)
    join_words(program)
    swizzle_accesses(program)
    pack_operands(program)
    pair_floats(program, chip)
    shift_words(program)
    speculate(program, chip)
    narrow(program, has_mul_hi=chip.has("mul_hi u64"))
    wait_first(program, chip)
    check_memory(program, chip.target)  # again, with what lowering has added
    return messages
