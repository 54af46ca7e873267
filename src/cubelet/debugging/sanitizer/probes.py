"""What the sanitizer watches in a kernel."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.nodes import Buffer, Op, Value
from ...ir.program import Program
from ...ir.source import CompileError
from ...jit.arguments import ArrayArgument
from ...lower.analysis.variance import across_cube
from ...lower.syncs import may_mismatch
from ...targets import Target
from ..outside import Outside
from .engines import Engines
from .exempt import exempt_arguments
from .routines import state
from .sites import Site, records

_ACCESSES = "load", "store", "atomic", "wait"


class Probes:
    """An instrumented kernel's sites, and what else its launches need."""

    def __init__(self, program: Program, target: Target, outside: Outside, engines: Engines) -> None:
        self.program, self.target, self.outside, self.engines = program, target, outside, engines
        self.memory = outside.buffer("sanitizer")
        self.sites: list[Site] = []
        self._numbers: dict[Any, int] = {}
        ops = list(program.body.walk())
        atomics = [op.attr for op in ops if op.code == "atomic"]
        self.has_fences = bool(atomics) and program.body.contains("fence")
        ordering = {each.buffer for each in atomics if self.has_fences or each.order != "relaxed"}
        self.takes_turns = program.cluster_size > 1 or program.body.contains("wait")
        self.joins_clusters = any(buffer.space == "global" for buffer in ordering)
        self.has_history = bool(ordering) or self.takes_turns or program.body.contains("plane_sync", "instruction")
        self.may_mismatch = may_mismatch(program.body, across_cube(program))
        self.ordering, self._syncs = ordering, {op.span for op in ops if op.code == "sync"}
        self.watched = set(program.body.buffers("global", "shared", "local")) - engines.scratch
        self.size = state.size  # words of a thread's state, with the shadows of shared memory
        self.units = self.ranks = 0  # in a cube and in a cluster, once the launch is a grid
        self.shadows: dict[Buffer, tuple[int, int, int]] = {}  # each one's origin, cells in a layer, and their bytes

    def exempt(self, arrays: Sequence[ArrayArgument]) -> None:
        self.watched -= exempt_arguments(self.program, self.outside, arrays, self.accesses()) - self.ordering

    @property
    def are_needed(self) -> bool:
        return bool(self.watched) or self.may_mismatch or self.takes_turns or self.program.body.contains("instruction")

    def accesses(self) -> dict[Op, Site]:
        body = self.program.body
        used = set(body.operands())
        return {
            op: self._site(op, used) for op in body.walk() if op.code in _ACCESSES and op.attr.buffer in self.watched
        }

    def is_sync(self, op: Op) -> bool:
        """Whether it is one of the kernel's own. Aligning them adds others."""
        return op.code in ("sync", "sync_any") and op.span in self._syncs

    def number(self, site: Site) -> int:
        key = *(each.node for each in (site.span.calls() if site.span else ())), *site[1:]
        if key not in self._numbers:
            if len(self.sites) == state.MOST_SITES:
                cause = f"the sanitizer can follow {state.MOST_SITES} different accesses in a kernel, and this has more"
                raise CompileError(cause, "split the kernel", site.span)
            self._numbers[key] = len(self.sites)
            self.sites.append(site)
        return self._numbers[key]

    def _site(self, op: Op, used: set[Value]) -> Site:
        access, is_atomic = op.attr, op.code == "atomic"
        reads = op.code == "load" or (is_atomic and access.update != "store")
        writes = op.code == "store" or (is_atomic and access.update != "load")
        is_used = not used.isdisjoint(op.results)
        traits = {
            state.IS_SHARED: access.buffer.space == "shared",
            state.IS_ATOMIC: is_atomic,
            state.IS_FOR_ITS_CUBE: is_atomic
            and access.scope == "cube"
            and (access.buffer.space == "global" or access.is_remote),
            state.READS: reads and (is_used or access.update != "swap"),
            state.WRITES: writes,
            state.SEES_RESULT: writes and is_used,
            state.IS_REPEATED: access in self.engines.repeated,
        }
        size = access.scale if op.code == "wait" else op.moved.size
        engine = self.engines.of.get(access, 0)
        return Site(op.span, access.buffer, access.scale, size, sum(k for k, has in traits.items() if has), engine)

    def shared_records(self) -> dict[int, list[int]]:
        """By the number of the site. They are the same in every launch."""
        found: dict[int, list[int]] = {}
        for buffer, (origin, cells, grain) in self.shadows.items():
            own = {k: site for k, site in enumerate(self.sites) if site.buffer is buffer}
            found |= zip(own, records(list(own.values()), [origin] * len(own), cells, grain, True), strict=True)
        return found
