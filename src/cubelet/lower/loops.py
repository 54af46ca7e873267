"""Takes out of loops what need not be in them: invariant work, memory traffic and checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..ir.builder import is_speculatable
from ..ir.nodes import FALSE, TRUE, Access, Buffer, Op, Value
from ..ir.ops import CLOBBERS, TOGETHER
from ..ir.program import Program
from ..ir.rewrite import Rewriter, prune
from .analysis.facts import Facts
from .analysis.interior import Interior
from .analysis.variance import Variance
from .optional import optional

Place = tuple[Buffer, Value]


def _place(access: Op) -> Place:
    return access.attr.buffer, access.args[0]


def _has_plain_head(loop: Op) -> bool:
    return all(map(is_speculatable, loop.blocks[0].ops))


class _Hoist(Rewriter):
    """Computes invariant values ahead of their loop. With `memory`, it also keeps invariant addresses in registers."""

    def __init__(self, program: Program, memory: bool) -> None:
        super().__init__()
        self.program = program
        self.memory = memory
        self.moved: set[Op] = set()
        self.held: dict[Place, Value] = {}  # what each address that a loop updates has at this point

    def visit(self, op: Op) -> None:
        if op in self.moved:
            return
        if op.code not in ("load", "store") or _place(op) not in self.held:
            super().visit(op)
        elif op.code == "load":
            self.bind(op.results, [self.held[_place(op)]])
        else:
            self.held[_place(op)] = self[op.args[1]]

    def _carrying(self, op: Op, args: list[Value]) -> Sequence[Value]:
        """A branch or a loop, which also yields what it changes of what is held."""
        stored = {_place(each) for each in op.walk() if each.code == "store"} if self.held else set()
        before = {place: value for place, value in self.held.items() if place in stored}

        def held() -> list[Value]:
            return [self.held[place] for place in before]

        def side(taken: bool) -> list[Value]:
            self.held |= before
            return [*self.side(op, taken), *held()]

        def head(*carried: Value) -> Value:
            self.held |= zip(before, carried[len(args) :], strict=True)
            return self.head(op, carried)

        if op.code == "if":
            results = self.b.branch(args[0], lambda: side(True), lambda: side(False))
        else:
            results = self.b.loop([*args, *held()], head, lambda *_: [*self.body(op), *held()], op.attr)
        self.held |= zip(before, results[len(op.results) :], strict=True)
        return results[: len(op.results)]

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if op.code != "while":
            return self._carrying(op, args) if op.blocks else super().rewrite(op, args)
        varying = {value for block in op.blocks for value in block.definitions()}
        varying -= {value for inner in self.moved for value in inner.results}
        self._move([inner for inner in op.walk() if is_speculatable(inner)], varying)
        loads, updates = self._invariant_accesses(op, varying) if self.memory and _has_plain_head(op) else ([], [])
        if not loads and not updates:
            return self._carrying(op, args)
        before = dict(self.held)
        latest = next((each for each in reversed(self.b.block.ops) if each.contains(*CLOBBERS)), None)

        def at_first(store: Op) -> Value:
            offset = self[store.args[0]]
            if latest and latest.code == "store" and _place(latest) == (store.attr.buffer, offset):
                if (latest.moved, latest.attr.scale) == (store.moved, store.attr.scale):
                    return latest.args[1]  # as in `out[i] = 0`
            return self.b.load(store.attr, offset, store.moved)

        def entered() -> list[Value]:
            self._move([inner for inner in op.blocks[1].ops if inner in loads or is_speculatable(inner)], varying)
            self.held |= {_place(store): at_first(store) for store in updates}
            results = self._carrying(op, args)
            for store in updates:
                self.b.store(store.attr, self[store.args[0]], self.held.pop(_place(store)))
            return [*results, *self.held.values()]

        enters = Rewriter(self.b, dict(self.mapping)).head(op, args)
        results = self.b.branch(enters, entered, lambda: [*args, *before.values()])
        self.held = dict(zip(before, results[len(args) :], strict=True))
        return results

    def _move(self, ops: list[Op], varying: set[Value]) -> None:
        for op in ops:
            if op not in self.moved and varying.isdisjoint(op.args):
                self.visit(op)
                self.moved.add(op)
                varying -= set(op.results)

    def _invariant_accesses(self, loop: Op, varying: set[Value]) -> tuple[list[Op], list[Op]]:
        """The loads that can be made once before the loop, and the stores that can be made once after it."""
        heads = [op.blocks[0] for op in loop.walk() if op.code == "while"]
        if loop.contains(*CLOBBERS - {"store"}) or any(head.contains("store") for head in heads):
            return [], []
        body, accesses = loop.blocks[1], [op for op in loop.walk() if isinstance(op.attr, Access)]
        written = body.written()
        outside = body.buffers("global")

        def alone(buffer: Buffer, others: list[Buffer]) -> bool:
            return buffer.space != "global" or self.program.assumptions.disjoint(buffer, others)

        loads, updates = [], {}
        for op in body.ops:
            if op.contains("check"):
                break  # what follows may be out of range
            if op.code not in ("load", "store") or op.args[0] in varying or _place(op) in self.held:
                continue
            buffer, type = op.attr.buffer, op.moved
            if buffer not in written:
                if alone(buffer, [other for other in outside if other in written]):
                    loads.append(op)
            elif op.code == "store" and buffer.space != "local":
                mine = [other for other in accesses if other.attr.buffer is buffer]
                alike = {(x.args[0], x.attr.scale, x.moved) for x in mine} == {(op.args[0], op.attr.scale, type)}
                if alike and alone(buffer, outside):
                    updates[buffer] = op
        return loads, list(updates.values())


@optional
def hoist(program: Program, memory: bool) -> None:
    if program.body.contains("while"):
        program.body = prune(_Hoist(program, memory).run(program.body))


class _Version(Rewriter):
    """Gives an innermost counted loop a faster copy. On SIMD lanes, the original runs whatever that copy leaves."""

    def __init__(self, program: Program, lanes: Variance | None) -> None:
        super().__init__()
        self.program = program
        self.lanes = lanes
        self.facts = Facts().follow(program.body)

    def rewrite(self, op: Op, args: list[Value]) -> Sequence[Value]:
        if (
            op.code == "while"
            and not (op.attr and self.lanes)
            and _has_plain_head(op)
            and not op.blocks[1].contains("while", *TOGETHER)
            and (found := self._fast_copy(op, args))
        ):
            safe, fast = found
            if not self.lanes:
                return self.b.branch(safe, fast, lambda: Rewriter.rewrite(self, op, args))
            args = self.b.branch(self._everyone(safe), fast, lambda: args)
        return super().rewrite(op, args)

    def _everyone(self, flag: Value) -> Value:
        b = self.b
        return b.op("not", b.in_any_lane(b.op("not", flag))) if self.lanes and flag is not TRUE else flag

    def _fast_copy(self, loop: Op, args: list[Value]) -> tuple[Value, Callable[[], list[Value]]] | None:
        """The test that the copy is safe, and what emits it."""
        b, head = self.b, loop.blocks[0]
        counter = next((p for p in head.params if (found := self.facts.inductions.get(p)) and found.stop), None)
        if counter is None:
            return None
        induction = self.facts.inductions[counter]
        assert induction.stop
        end = induction.stop
        # Within the loop, the counter lies between these.
        start, stop = self.facts.interval(induction.start), self.facts.interval(induction.stop)
        if not -(1 << 62) < min(start + stop) <= max(start + stop) < 1 << 62:
            return None
        outer, self.facts.bounds[counter] = self.facts.bounds[counter], (min(start + stop) - 1, max(start + stop) + 1)
        interior = Interior(self.program, self.facts, loop.blocks, [counter], only_checks=not self.lanes)
        self.facts.bounds[counter] = outer
        # On SIMD lanes, it also pays to run unmasked for as long as every lane goes on.
        ragged = bool(self.lanes and self.lanes.varies(head.yields[0]) and self.lanes[counter] not in (0, None))
        if not interior.conditions and not ragged:
            return None
        first = self[induction.start]
        last = b.op("sub", self[induction.stop], induction.direction * (not induction.inclusive))
        safe = interior.test(self, [[first, last]])
        if safe is FALSE:
            return None
        copier = interior.copier(b, dict(self.mapping))

        def test(*carried: Value) -> Value:
            going, test = copier.head(loop, carried), head.yields[0].source("lt", "le")
            if not (ragged and self.lanes):
                return going
            if not test or set(test.args) != {counter, end} or self.lanes.varies(end):
                return self._everyone(going)
            # The lane that is furthest on decides, and its counter is the same number in every lane.
            slope, lanes = self.lanes[counter] or 0, self.program.lanes
            ahead = b.op("sub", (lanes - 1) * (slope * induction.direction > 0), b.position("plane.lane", lanes))
            furthest = b.op("add", copier[counter], b.op("mul", ahead, slope))
            return b.op(test.code, *(furthest if arg is counter else copier[arg] for arg in test.args))

        def fast() -> list[Value]:
            return b.loop(args, test, lambda *_: copier.body(loop), loop.attr)

        return safe, fast


@optional
def version(program: Program, lanes: Variance | None = None) -> None:
    """`lanes` is given for a target whose lanes run in lockstep."""
    if program.body.contains("while") and (lanes or program.body.contains("check")):
        program.body = prune(_Version(program, lanes).run(program.body))
