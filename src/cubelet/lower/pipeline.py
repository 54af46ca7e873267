"""The passes that every target starts with."""

from __future__ import annotations

from ..ir.program import Program
from ..ir.source import Message
from .branches import sink_stores
from .checks import remove_checks
from .chip import Chip
from .expand import check_expanded_size
from .features import check_features
from .gpu.pipeline import lower_for_gpu
from .limits import check_limits
from .loops import hoist
from .overlap import check_overlap, wait_at_faults
from .promises import check_read_only, check_registers, drop_hints


def lower(program: Program, chip: Chip) -> list[Message]:
    """Change the program in place into one that the target's printer takes, and return what it can print."""
    check_features(program, chip.target)
    check_limits(program, chip.target)
    check_expanded_size(program, chip)
    check_read_only(program)
    check_overlap(program)
    check_registers(program, chip)
    hoist(program, memory=False)
    remove_checks(program)
    drop_hints(program, chip)
    wait_at_faults(program)
    sink_stores(program)
    if any(buffer.arrivals for buffer in program.body.buffers("shared")):
        from .barriers import set_up_barriers  # as late as the front end's part

        set_up_barriers(program, chip.target)
    if chip.target.family != "cpu":
        return lower_for_gpu(program, chip)
    from .cpu.pipeline import lower_for_cpu  # as late as the CPU's runtime

    return lower_for_cpu(program, chip)
