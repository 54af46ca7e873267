"""Copying IR with changes, and removing what is unused."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from .builder import Builder
from .nodes import FALSE, Block, Constant, Op, Value
from .ops import EFFECTS, PURE


class Rewriter:
    """Copies operations through a `Builder`, which simplifies them. A pass overrides `rewrite`."""

    def __init__(self, builder: Builder | None = None, mapping: dict[Value, Value] | None = None) -> None:
        self.b = builder or Builder()
        self.mapping = mapping or {}

    def __getitem__(self, old: Value) -> Value:
        """The new value for an old one. Values from outside what is being copied stand for themselves."""
        return self.mapping.get(old) or (self.b.own(old) if isinstance(old, Constant) else old)

    def run(self, body: Block) -> Block:
        self.inline(body)
        return self.b.block

    def inline(self, block: Block) -> list[Value]:
        """Copy a block's operations to where the builder is, and return what it yields."""
        for op in block.ops:
            self.visit(op)
        return [self[value] for value in block.yields]

    def visit(self, op: Op) -> None:
        self.b.span = op.span
        news = self.rewrite(op, list(map(self.__getitem__, op.args)))
        olds = op.results
        if len(news) == len(olds) == 1 and (news[0].name or not olds[0].name):  # which is most of a compile
            self.mapping[olds[0]] = news[0]
        elif olds:
            self.bind(olds, news)

    def bind(self, olds: Iterable[Value], news: Iterable[Value]) -> None:
        for old, new in zip(olds, news, strict=False):
            self.mapping[old] = new
            if old.name and not new.name and not isinstance(new, Constant):
                new.name = old.name

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        """Emit the replacement of `op`, given its new operands, and return its results."""
        b = self.b
        if op.code in PURE:
            return [b.pure(op.code, args, op.results[0].type, op.attr)]
        if op.code == "load" and len(op.results) == 1:
            return [b.load(op.attr, args[0], op.result.type)]
        if op.code == "check":
            b.check(args[0], lambda: (op.attr, args[1:]))
            return []
        if op.code == "if":
            return b.branch(args[0], lambda: self.side(op, True), lambda: self.side(op, False))
        if op.code == "while":
            return b.loop(args, lambda *carried: self.head(op, carried), lambda *_: self.body(op), op.attr)
        return b.emit(op.code, args, [value.type for value in op.results], op.attr).results

    def side(self, branch: Op, taken: bool) -> list[Value]:
        return self.inline(branch.blocks[not taken])

    def head(self, loop: Op, carried: Sequence[Value]) -> Value:
        self.bind(loop.blocks[0].params, carried)
        return self.inline(loop.blocks[0])[0]

    def body(self, loop: Op) -> list[Value]:
        return self.inline(loop.blocks[1])


def prune(body: Block) -> Block:
    """Remove, in place, the operations, results and carried values that no effect depends on."""
    feeds: dict[Value, Sequence[Value]] = {}  # the values that each one needs
    pending: list[Value] = []
    kept: set[Op] = set()

    def survey(block: Block) -> bool:
        has_effect = False
        for op in block.ops:
            control = op.args
            if op.code in PURE:
                feeds[op.results[0]] = control
                continue
            if op.code == "if":
                for k, result in enumerate(op.results):
                    feeds[result] = [*control, *(side.yields[k] for side in op.blocks)]
            elif op.code == "while":
                head, tail = op.blocks
                control = head.yields
                for param, first, then, result in zip(head.params, op.args, tail.yields, op.results, strict=True):
                    feeds[param], feeds[result] = [first, then], [param, *control]
            else:
                feeds.update(dict.fromkeys(op.results, control))
            nested = [survey(inner) for inner in op.blocks] if op.blocks else ()
            if (op.code in EFFECTS or any(nested)) and not (op.code == "while" and _never_runs(op)):
                kept.add(op)
                pending.extend(control)
                has_effect = True
        return has_effect

    survey(body)
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += feeds.get(value, ())

    def sweep(block: Block) -> None:
        block.ops = [op for op in block.ops if op in kept or not live.isdisjoint(op.results)]
        for op in block.ops:
            if op.blocks:
                first, second = op.blocks
                keep = [k for k, value in enumerate(first.params or op.results) if value in live]
                if op.code == "while":
                    lists = [op.results, op.args, first.params, second.yields]
                else:
                    lists = [op.results, first.yields, second.yields]
                for values in lists:
                    values[:] = [values[k] for k in keep]
                sweep(first)
                sweep(second)

    sweep(body)
    return body


def _never_runs(loop: Op) -> bool:
    return loop.blocks[0].yields[0] is FALSE and not loop.blocks[0].ops
