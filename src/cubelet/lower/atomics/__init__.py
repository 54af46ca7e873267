"""Combines atomics before they reach memory. An update whose result is unused may combine in any order."""

from __future__ import annotations

from ...ir.program import Program
from ...targets import Target
from ..optional import optional
from .among_lanes import combine_among_lanes
from .deferred import defer_updates, wants_resident_cubes

__all__ = ["combine_atomics", "wants_resident_cubes"]


@optional
def combine_atomics(program: Program, target: Target, updates: str = "") -> None:
    """On a CPU, `updates` is the launcher's Python for a guess at how often an atomic runs."""
    if program.body.contains("atomic"):
        defer_updates(program, target, updates)
        combine_among_lanes(program)
