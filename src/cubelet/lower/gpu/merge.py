"""Merges neighbouring accesses into aligned ones of up to 16 bytes, and splits those that are not aligned at all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...ir.nodes import Access, Block, Op, Value
from ...ir.ops import EFFECTS
from ...ir.program import Program
from ...ir.rewrite import Rewriter, prune
from ...ir.types import DType, unsigned
from ...lang.memory import WIDEST_ACCESS
from ..analysis.alignment import Alignment
from ..analysis.polynomials import place_of
from ..chip import Chip
from ..optional import optional
from .words import pack, parts


class _Chunk:
    """Accesses that together cover one aligned stretch of memory."""

    def __init__(self, members: list[list[Op]]) -> None:
        self.members = members  # for each element, the accesses to it
        self.values: list[Value] = []


class _Merge(Rewriter):
    def __init__(self, program: Program, chip: Chip) -> None:
        super().__init__()
        self.chip = chip
        self.used = set(program.body.operands()) if program.body.contains("atomic") else set()
        self.alignment = Alignment(program.body, program.assumptions)
        self.chunks: dict[Op, tuple[_Chunk, int]] = {}
        self.last: dict[_Chunk, Op] = {}

    def inline(self, block: Block) -> list[Value]:
        """Loads merge with the first of their run and stores with the last, so a run has nothing else in between."""
        run: list[Op] = []
        for op in block.ops:
            if op.is_pure or (op.blocks and not op.contains(*EFFECTS, "load")):
                continue
            if run and (op.code != run[0].code or (op.code != "load" and not self._commutes(op, run))):
                self._plan(run)
                run = []
            if self._is_sum(op) or (op.code in ("load", "store") and op.attr.buffer.space != "local"):
                run.append(op)
        self._plan(run)
        return super().inline(block)

    def _is_sum(self, op: Op) -> bool:
        """Whether it is an atomic that merges as a store does, where the chip can add a whole run."""
        if op.code != "atomic" or (op.attr.update, op.attr.order) != ("add", "relaxed"):
            return False
        return op.moved.is_float and self.used.isdisjoint(op.results)

    def _can_merge(self, members: list[list[Op]]) -> bool:
        op = members[0][0]
        if op.code != "atomic":
            return True
        key = "atomic", "add", op.moved, f"x{len(members)}"
        is_there = self.chip.has(*key) or self.chip.has(*key, op.attr.buffer.space)
        return is_there and all(len(ops) == 1 and ops[0].attr.scope == op.attr.scope for ops in members)

    def _place(self, op: Op) -> tuple[Any, int]:
        """What an access shares with its neighbours, and where it is among them."""
        terms, place = place_of(self.alignment.expand(op.args[0]))
        return (op.attr.buffer, op.attr.scale, op.moved.name, terms), place

    def _commutes(self, store: Op, run: list[Op]) -> bool:
        """It does if it is a neighbour of those that its own index has made. Two indices never share an element."""
        if store.code == "atomic":
            return self._is_sum(store)
        last = next((op for op in reversed(run) if op.attr.owner is store.attr.owner), store)
        return bool(self._place(store)[0] == self._place(last)[0])

    @optional
    def _plan(self, run: list[Op]) -> None:
        groups: dict[Any, dict[int, list[Op]]] = {}
        for op in run:
            key, place = self._place(op)
            groups.setdefault(key, {}).setdefault(place, []).append(op)
        order = {op: k for k, op in enumerate(run)}
        for (buffer, scale, _, terms), places in groups.items():
            size = next(iter(places.values()))[0].moved.size
            step = max(1, size // scale)  # between neighbours: more than 1 in a view of narrower elements
            is_regular = scale * step == size and not any(p % step for p in places)
            width = min(WIDEST_ACCESS, buffer.align) // size if is_regular else 1
            while width > 1:
                runs = [range(p, p + width * step, step) for p in sorted(places) if p % (width * step) == 0]
                runs = [ps for ps in runs if all(p in places for p in ps) and self._can_merge([places[p] for p in ps])]
                for ps in runs if runs and self.alignment.divides(width * step, terms) else ():
                    chunk = _Chunk([places.pop(p) for p in ps])
                    self.chunks |= {op: (chunk, k) for k, ops in enumerate(chunk.members) for op in ops}
                    self.last[chunk] = max((ops[-1] for ops in chunk.members), key=order.__getitem__)
                width //= 2

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op in self.chunks:
            chunk, k = self.chunks[op]
            start, type = self.b.op("sub", args[0], k * op.moved.size // op.attr.scale), op.moved
            if op.code != "load":
                if self.last[chunk] is op:
                    first = self[chunk.members[0][0].args[0]]
                    self._store(op.attr, first, [self[ops[-1].args[1]] for ops in chunk.members])
                return []
            chunk.values = chunk.values or self._load(op.attr, start, type, len(chunk.members))
            return [chunk.values[k]]
        if op.code in ("load", "store") and (piece := self._piece(op)):
            return self._in_pieces(op, args, piece)
        return super().rewrite(op, args)

    def _load(self, access: Access, offset: Value, type: DType, count: int) -> list[Value]:
        b, size = self.b, type.size * count
        if type.size >= 4:
            return b.emit("load", [offset], [type] * count, access).results
        words = b.emit("load", [offset], [unsigned(8 * min(size, 4))] * max(1, size // 4), access).results
        return [part for word in words for part in parts(b, word, type)]

    def _store(self, access: Access, offset: Value, values: list[Value]) -> None:
        if access.update:
            self.b.emit("atomic", [offset, *values], attr=access)
            return
        per_word = min(max(1, 4 // values[0].type.size), len(values))
        if per_word > 1:
            values = [pack(self.b, values[k : k + per_word]) for k in range(0, len(values), per_word)]
        self.b.emit("store", [offset, *values], attr=access)

    def _piece(self, op: Op) -> int:
        """The size of the pieces in which an access must be made, or 0 if it is aligned."""
        size, access = op.moved.size, op.attr
        aligned = access.scale >= size or self.alignment.divides(
            size // access.scale, self.alignment.expand(op.args[0]).items()
        )
        return 0 if aligned and access.buffer.align >= size else int(min(access.scale, access.buffer.align))

    def _in_pieces(self, op: Op, args: list[Value], piece: int) -> list[Value]:
        b, type, access = self.b, op.moved, op.attr.changed(scale=piece)
        offsets = [b.op("add", b.op("mul", args[0], op.attr.scale // piece), k) for k in range(type.size // piece)]
        if op.code == "load":
            return [b.bitcast(pack(b, [b.load(access, offset, unsigned(8 * piece)) for offset in offsets]), type)]
        pieces = parts(b, b.bitcast(args[1], unsigned(type.bits)), unsigned(8 * piece))
        for offset, part in zip(offsets, pieces, strict=True):
            b.store(access, offset, part)
        return []


def merge_accesses(program: Program, chip: Chip) -> None:
    program.body = prune(_Merge(program, chip).run(program.body))
