"""The order of the passes for a CPU."""

from __future__ import annotations

from ...ir.program import Program
from ...ir.source import Message
from ..analysis.variance import across_plane
from ..atomics import combine_atomics
from ..chip import Chip
from ..divisions import truncate_divisions
from ..expand import expand_missing
from ..faults import add_polls, log_prints
from ..loops import hoist, version
from ..narrow import narrow
from ..syncs import align_syncs
from ..turns import take_turns
from .bends import straighten_loads
from .clusters import merge_clusters
from .conversions import shorten_conversions
from .lanes import choose_lanes, vector_width
from .lookups import find_byte_tables
from .planes import serialise_planes
from .repeats import share_repeated_loads
from .reroll import reroll
from .rounds import run_in_rounds
from .rows import fix_short_rows
from .runs import join_runs
from .schedule import schedule
from .vectorise import vectorise_loops
from .work import count_updates, count_work, loop_bounds


def lower_for_cpu(program: Program, chip: Chip) -> list[Message]:
    target = chip.target
    if program.cluster_size > 1 or program.body.contains("wait"):
        align_syncs(program)
        merge_clusters(program) if program.cluster_size > 1 else take_turns(program)
    is_over, program.work = bool(program.extents), count_work(program.body)
    fix_short_rows(program)
    find_byte_tables(program, target)
    updates = count_updates(program)
    program.loop_bounds = loop_bounds(program.body)
    if is_over:
        schedule(program, target)
    else:
        choose_lanes(program)
        run_in_rounds(program)
    program.work *= program.cube_size
    add_polls(program)
    version(program, across_plane(program, lockstep=True))
    hoist(program, memory=True)
    align_syncs(program)
    if not is_over:
        serialise_planes(program, is_task=False)
    program.is_resident = True  # a task is now one cube of one plane
    combine_atomics(program, target, updates)
    messages = log_prints(program)
    if is_over or program.body.contains("atomic"):
        serialise_planes(program, is_task=True)
    if program.lanes == 1:
        vectorise_loops(program, vector_width(target))
    shorten_conversions(program, target)
    reroll(program)
    share_repeated_loads(program, target)
    straighten_loads(program, target)
    truncate_divisions(program)
    expand_missing(program, chip)
    join_runs(program)
    lanes = across_plane(program, lockstep=True)
    narrow(program, wanted=lambda value: lanes[value] is None)
    program.runs_in_order = program.body.contains("atomic", "fence", "call", "claim")
    return messages
