"""Runs several copies of a block in step, so that like operations end up side by side."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from ..ir.nodes import Block, Op, Value
from ..ir.rewrite import Rewriter
from .analysis.variance import Variance


def across_copies(ops: list[Op], different: Iterable[Value]) -> Variance:
    """Uniform means the same in all copies that run in step, if these are the values from outside that are not."""
    block = Block()
    block.ops = ops
    return Variance(block, lambda op: 0 if op.code in ("load", "position") else None, dict.fromkeys(different))


def _jam_loop(copiers: Sequence[Rewriter], loop: Op) -> bool:
    """Makes one loop for all the copies, if they agree on when it ends."""
    b, (head, body) = copiers[0].b, loop.blocks
    outside = {*loop.args, *head.operands(), *body.operands()} - {*head.definitions(), *body.definitions()}
    variance = across_copies([loop], [value for value in outside if len({each[value] for each in copiers}) > 1])
    if variance.varies(loop.condition):
        return False
    slots = [  # each carried value, and the copies that have it
        (k, owners)
        for k, param in enumerate(head.params)
        for owners in ([[each] for each in copiers] if variance.varies(param) else [copiers])
    ]

    def gather(olds: list[Value]) -> list[Value]:
        return [owners[0][olds[k]] for k, owners in slots]

    def deal(olds: list[Value], news: Sequence[Value]) -> None:
        for (k, owners), new in zip(slots, news, strict=True):
            for owner in owners:
                owner.bind([olds[k]], [new])

    def test(*carried: Value) -> Value:
        deal(head.params, carried)
        jam(copiers, head.ops)
        return copiers[0][loop.condition]

    def step(*_: Value) -> list[Value]:
        jam(copiers, body.ops)
        return gather(body.yields)

    b.span = loop.span
    deal(loop.results, b.loop(gather(loop.args), test, step, loop.attr))
    return True


def jam(copiers: Sequence[Rewriter], ops: Iterable[Op]) -> None:
    """Each copy keeps its own order. The copiers share one builder."""
    b = copiers[0].b

    def side(block: Block) -> list[Value]:
        jam(copiers, block.ops)
        return [copier[value] for copier in copiers for value in block.yields]

    for op in ops:
        if op.code == "if" and len({copier[op.args[0]] for copier in copiers}) == 1:
            b.span, count = op.span, len(op.results)
            results = b.branch(copiers[0][op.args[0]], *(functools.partial(side, block) for block in op.blocks))
            for k, copier in enumerate(copiers):
                copier.bind(op.results, results[k * count :])
        elif not (op.code == "while" and len(copiers) > 1 and _jam_loop(copiers, op)):
            for copier in copiers[:1] if op.code == "sync" else copiers:
                start = len(b.block.ops)
                copier.visit(op)
                if len(copiers) > 1 and not op.is_pure:
                    for store in (each for new in b.block.ops[start:] for each in new.walk() if each.code == "store"):
                        store.attr = store.attr.changed(owner=copier)
