"""Puts calls of the routines beside a kernel's accesses and syncs."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from ...frontend.entry import expand
from ...ir.nodes import REMOTE_BITS, TRUE, Access, Buffer, Op, Value
from ...ir.rewrite import Rewriter, prune
from ...ir.source import Message
from ...ir.types import i64, u8, u64
from ...lower.analysis.variance import across_plane
from ...lower.syncs import align_syncs
from .intervals import cannot_race
from .linking import linked
from .merging import merged
from .owners import Owners
from .probes import Probes
from .routines import accesses, state, syncs
from .sites import Site, records

_ACQUIRING, _RELEASING = ("acquire", "acq_rel", "seq_cst"), ("release", "acq_rel", "seq_cst")
_MOST_INLINED = 24  # tests, each of which takes some milliseconds to compile
_STOPPED = Message(["the sanitizer has stopped the launch"], RuntimeError)


def insert(probes: Probes) -> None:
    program = probes.program
    probes.units, probes.ranks = program.cube_size, program.cluster_size
    if probes.may_mismatch or probes.takes_turns:
        program.body = _Meetings(probes).run(program.body)
    align_syncs(program)
    program.body = prune(_Probing(probes).run(program.body))


class _Calling(Rewriter):
    def __init__(self, probes: Probes) -> None:
        super().__init__()
        self.probes, self.program = probes, probes.program
        self.memory = Access(probes.memory)
        (self.unit,) = expand(state.own_number, self.program, probes.target, self.b)

    def call(self, function: Callable[..., None], **given: Value | int) -> None:
        b, routine = self.b, linked(function, self.program.lanes)
        made: dict[str, Callable[[], Value]] = {
            "s": lambda: b.emit("address", [b.constant(0)], [i64], self.memory).result,
            "unit": lambda: self.unit,
            "mask": lambda: b.emit("ballot", [TRUE], [u64]).result,
        }
        operands = [b.value(given[name]) if name in given else made[name]() for name in routine.parameters]
        whole = tuple(k for k, name in enumerate(routine.parameters) if name == "offsets")
        b.emit("call", [self.probes.outside.function(function.__name__, routine.address), *operands], attr=whole)


class _Meetings(_Calling):
    """Notes where each unit waits, while the syncs are still as the kernel wrote them."""

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code not in ("sync", "wait"):
            return super().rewrite(op, args)
        b, probes = self.b, self.probes
        site, place = probes.number(Site(op.span, size=op.code == "wait")), b.op("add", self.unit, state.WAITING)
        if op.code == "sync" and probes.may_mismatch:
            self.call(syncs.meet, site=site)
        for number in site + 1, 0:
            if probes.takes_turns:
                b.store(self.memory, place, b.constant(number))
            if number:
                super().rewrite(op, args)
        return []


class _Probing(_Calling):
    def __init__(self, probes: Probes) -> None:
        super().__init__(probes)
        body, program = self.program.body, self.program
        self.used = set(body.operands())
        self.sites = probes.accesses()
        self.merged = merged(body, self.sites)
        self.grains: dict[Any, int] = {}
        for site in self.sites.values():
            self.grains[site.buffer] = min(site.grain, self.grains.get(site.buffer, site.grain))
        self.flags = {each: Buffer(f"{each.name}_flags", "local", u8, each.nbytes // grain)
                      for each, grain in self.grains.items() if each.space == "local"}  # fmt: skip
        for buffer, grain in self.grains.items():
            if buffer.space == "shared":
                cells = buffer.padded_bytes // grain * program.cluster_size + 72
                probes.shadows[buffer] = probes.size, cells, grain
                probes.size += (state.RELEASED + 1) * cells
        unsure = {site.buffer for op, site in self.sites.items() if site.engine or op.attr.is_remote}
        plain = {op: site for op, site in self.sites.items() if site.buffer in probes.shadows.keys() - unsure}
        self.safe = cannot_race(body, plain, probes.is_sync, Owners(program, probes.outside))
        self.crowding = self._often_read() if not (probes.takes_turns or probes.ordering) else set()
        self.inlined = self._usual_forms(unsure) if program.cluster_size == 1 else {}
        self._begin()

    def _often_read(self) -> set[Op]:
        """The loads from shared memory that may well come to cells which other planes have just read."""
        loads = [op for op, site in self.sites.items() if op.code == "load" and not site.engine and op not in self.safe]
        counts = Counter(op.attr.buffer for op in loads)
        loops = (op for op in self.program.body.walk() if op.code == "while" and not op.contains("sync", "sync_any"))
        looped = {inner for loop in loops for inner in loop.walk()}
        return {op for op in loads if op.attr.buffer.space == "shared" and (counts[op.attr.buffer] > 3 or op in looped)}

    def _usual_forms(self, unsure: set[Buffer | None]) -> dict[Op, tuple[tuple[int, ...], bool]]:
        """The accesses whose usual case is worth compiling in, each with its record and whether it is to a row."""
        found, strides = {}, across_plane(self.program, lockstep=True)
        for buffer, (origin, cells, grain) in self.probes.shadows.items():
            own = {op: probe.site for op, probe in self.merged.items() if probe.site.buffer is buffer}
            if buffer in unsure or any(site.traits & state.IS_ATOMIC for site in own.values()) or buffer.arrivals:
                continue
            their_records = records(list(own.values()), [origin] * len(own), cells, grain, True)
            for op, record in zip(own, their_records, strict=True):
                stride = strides[self.merged[op].offset]
                if op not in self.safe and own[op].size == own[op].scale == grain and stride in (0, 1):
                    found[op] = tuple(record), stride == 1
        return found if len(found) <= _MOST_INLINED else {}

    def _begin(self) -> None:
        b, probes, program = self.b, self.probes, self.program

        def begin() -> None:
            self._stop_at_a_fault()
            routine = syncs.begin_history if probes.has_history else syncs.begin
            is_plain = not (probes.takes_turns or probes.has_fences or program.body.contains("instruction"))
            self.call(routine, cube=b.position("cube.pos", program.cube_count), clears=int(not is_plain))

        b.branch(b.op("eq", self.unit, 0), begin)
        if probes.takes_turns:  # another plane may be the first to run
            b.emit("sync", [], attr="cluster" if program.cluster_size > 1 else None)
        for flags in self.flags.values():
            b.count(0, flags.size, 1, lambda k, flags=flags: b.store(Access(flags), k, b.constant(0, u8)))  # type: ignore[misc]

    def _stop_at_a_fault(self) -> None:
        self.b.check(self.b.op("eq", self.b.load(self.memory, state.FAULT), 0), lambda: (_STOPPED, []))

    def body(self, loop: Op) -> list[Value]:
        """What a race or unwritten memory has led to may never end."""
        values = super().body(loop)
        if loop.blocks[0].contains("load", "atomic"):
            self._stop_at_a_fault()
        return values

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        b, probes = self.b, self.probes
        if op.code == "instruction" and op.attr.name in ("issue", "commit", "wait"):
            self.call(getattr(syncs, op.attr.name), **dict(zip(("engine", "pending"), op.attr.options, strict=False)))
            return []
        results = super().rewrite(op, args)
        if probe := self.merged.get(op):
            site = probe.site._replace(traits=probe.site.traits | state.MAY_CROWD * (op in self.crowding))
            self._probe(op, site, self[probe.offset])
        elif op.code == "plane_sync":
            self.call(syncs.sync_plane)
        elif op.code == "fence" and probes.has_fences:
            self.call(syncs.fence)
        elif probes.is_sync(op) and probes.takes_turns:
            self.call(syncs.pass_sync, is_cluster=int(op.attr == "cluster"), has_fences=int(probes.has_fences))
        elif probes.is_sync(op):
            b.branch(b.op("eq", self.unit, 0), self._after_sync)
        return results

    def _after_sync(self) -> None:
        """Of a cube whose planes do not take turns, so that the first runs before the rest."""
        probes = self.probes
        if not probes.has_history:  # so that only the time moves on
            now = self.b.load(self.memory, state.NOW)
            self.b.store(self.memory, state.FLOOR, now)
            self.b.store(self.memory, state.NOW, self.b.op("add", now, 1))
            return
        self.call(syncs.sync_cubes, lowest=0, ranks=1, has_fences=int(probes.has_fences))
        if set(probes.engines.of.values()) == {state.COPY}:
            self.call(syncs.note_landed)

    def _in_cluster(self, access: Access, offset: Value) -> Value:
        """The cubes' shadows are side by side."""
        b, reach = self.b, (1 << REMOTE_BITS) // access.scale
        if access.buffer.space != "shared" or self.program.cluster_size == 1:
            return offset
        rank = b.op("floordiv", self.unit, state.MOST_UNITS)
        if access.is_remote:
            rank, offset = b.op("sub", b.op("floordiv", offset, reach), 1), b.op("mod", offset, reach)
        return b.op("add", offset, b.op("mul", rank, access.buffer.padded_bytes // access.scale))

    def _probe(self, op: Op, site: Site, offset: Value) -> None:
        b, probes, access = self.b, self.probes, op.attr
        where: dict[str, Any] = {"offsets": self._in_cluster(access, offset), "site": probes.number(site)}
        if access.buffer.arrivals:
            return self._at_barrier(op, site, where)
        if access.buffer.space == "local":
            return self._in_local_memory(site, offset, where["site"])
        is_atomic, is_used = op.code == "atomic", not self.used.isdisjoint(op.results)
        learns = is_atomic and is_used and (access.order in _ACQUIRING or probes.has_fences)
        row = state.HEAD if access.order in _ACQUIRING else state.SEEN
        learn = functools.partial(self.call, syncs.acquire, **where, layer=state.RELEASED, row=row)
        if learns:
            learn()
        if op in self.safe:
            self._without_races(site, where["offsets"], where["site"])
        elif site.traits & state.MAY_CROWD:
            origin, cells, grain = probes.shadows[access.buffer]
            places = (b.op("add", k, origin + state.CROWDED * cells) for k in self._cells(site, offset, grain))
            is_crowded = b.all([b.op("eq", b.load(self.memory, k), b.load(self.memory, state.FLOOR)) for k in places])
            b.branch(is_crowded, lambda: None, lambda: self._test(op, where))
        elif access.buffer.space == "global" and op.code != "store":  # the launch knows whether anything conflicts
            count = b.load(self.memory, state.SITES + where["site"] * state.SITE_WORDS + state.CELLS)
            b.branch(b.op("ne", count, 0), lambda: self.call(accesses.access, **where))
        else:
            self._test(op, where)
        if is_atomic and site.traits & state.WRITES and (access.order in _RELEASING or probes.has_fences):
            self.call(syncs.release, **where, row=state.HEAD if access.order in _RELEASING else state.FENCED)
            if learns:  # from the other lanes
                b.branch(b.op("ne", b.op("count_ones", b.emit("ballot", [TRUE], [u64]).result), 1), learn)
        return None

    def _test(self, op: Op, where: dict[str, Any]) -> None:
        is_left: Value = TRUE
        if op in self.inlined:
            given = self.probes.memory, where["offsets"], where["site"], *self.inlined[op]
            (is_left,) = expand(accesses.is_left_over, self.program, self.probes.target, self.b, *given)
        self.b.branch(is_left, lambda: self.call(accesses.access, **where))

    def _cells(self, site: Site, offset: Value, grain: int) -> list[Value]:
        first = self.b.op("mul", offset, site.scale // grain)
        return [self.b.op("add", first, k) for k in range(site.size // grain)]

    def _require_written(self, is_written: Value, offset: Value, site: int) -> None:
        self.b.branch(is_written, lambda: None, lambda: self.call(accesses.unwritten, offset=offset, site=site))

    def _without_races(self, site: Site, offset: Value, number: int) -> None:
        """All that matters is whether its cells have been written in this cluster's run."""
        assert site.buffer
        b, (origin, _, grain) = self.b, self.probes.shadows[site.buffer]
        places = [b.op("add", k, origin) for k in self._cells(site, offset, grain)]
        blank = b.load(self.memory, state.BASE)
        if site.traits & state.READS:
            self._require_written(b.all([b.op("le", blank, b.load(self.memory, k)) for k in places]), offset, number)
        for k in places if not site.traits & state.READS else ():
            b.store(self.memory, k, blank)

    def _in_local_memory(self, site: Site, offset: Value, number: int) -> None:
        assert site.buffer
        b, flags = self.b, Access(self.flags[site.buffer])
        cells = self._cells(site, offset, self.grains[site.buffer])
        if site.traits & state.READS:
            self._require_written(b.all([b.op("ne", b.load(flags, k), 0) for k in cells]), offset, number)
        for k in cells if site.traits & state.WRITES else ():
            b.store(flags, k, b.constant(1, u8))

    def _at_barrier(self, op: Op, site: Site, where: dict[str, Any]) -> None:
        """Its portable form makes one update for each arrival, and one whose result is unused to end a phase."""
        if op.code == "wait":
            self.call(syncs.acquire, **where, layer=state.WRITER, row=state.HEAD)
        elif not site.traits & state.SEES_RESULT:
            self.call(syncs.end_phase, **where)
        else:
            if site.engine:
                self.call(syncs.release, **where, row=state.TICKET + site.engine * state.ROW)
            if site.engine != state.LOAD:
                self.call(syncs.release, **where, row=state.HEAD)
