"""Holds back a store until those to its neighbours are ready, so that they can merge, and the loads between too."""

from __future__ import annotations

from collections import Counter

from ...ir.nodes import Block, Op
from ...ir.ops import EFFECTS
from ...ir.program import Program
from ..analysis.alignment import Alignment
from ..analysis.polynomials import place_of
from ..optional import optional

_MOST_HELD = 16  # each takes a register


@optional
def hold_stores(program: Program) -> None:
    expand = Alignment(program.body, program.assumptions).expand

    def row(access: Op) -> object:
        """What neighbouring accesses have in common."""
        return access.attr.buffer, access.attr.scale, place_of(expand(access.args[0])).terms

    def can_pass(store: Op, later: Op) -> bool:
        if later.code != "load":
            return later.code == "check" or not later.contains(*EFFECTS, "load", "while")
        if row(store) == row(later):
            apart = expand(store.args[0]).get((), 0) - expand(later.args[0]).get((), 0)
            return bool(abs(apart) * store.attr.scale >= max(store.moved.size, later.moved.size))
        mine, theirs = store.attr.buffer, later.attr.buffer
        return theirs.space != "global" or (mine is not theirs and program.assumptions.disjoint(mine, [theirs]))

    def reorder(block: Block) -> None:
        stores = [op for op in block.ops if op.code == "store" and op.attr.buffer.space == "global"]
        rows, ops, held = {op: row(op) for op in stores if len(stores) > 1}, list[Op](), list[Op]()
        to_come = Counter(rows.values())
        for op in block.ops:
            for inner in op.blocks:
                reorder(inner)
            if op in rows:
                held.append(op)
                to_come[rows[op]] -= 1
                goes_on = len(held) < _MOST_HELD and any(to_come[rows[store]] for store in held)
            else:
                goes_on = all(can_pass(store, op) for store in held)
            if not goes_on:
                ops += held
                held = []
            if op not in rows:
                ops.append(op)
        block.ops = ops + held

    reorder(program.body)
