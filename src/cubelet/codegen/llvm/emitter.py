"""The kernel's function and its control flow.

It is `ptr task(ptr arguments, i64 first, i64 last, ptr failed)`. Each argument has 8 bytes. It returns null, or a
record from `malloc` with a fault's number and words. `failed` points to the record of another task's fault, if any.
Two functions follow that word, and take its address: one for `pauses.py`, and one that claims another range.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...ir.nodes import Block, Buffer, Op, Value
from ...ir.program import Program
from ...ir.source import Message
from ...lower.analysis.variance import across_plane
from ...lower.cpu.reroll import EVERY_LANE
from ...targets import Target
from .. import Code
from . import planes
from .arithmetic import compute
from .calls import call
from .function import Function, Mask, Typed, scalar_type
from .memory import PADDING, Memory
from .pauses import Pauses

_STACK_BYTES = 8 << 10  # beyond which `malloc` is quicker, since its memory need not be cleared
# Under `fast_math`, LLVM's estimate of `1 / sqrt(x)` would be NaN at zero and at infinity.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512" "reciprocal-estimates"="none"'


class _Emitter:
    def __init__(self, program: Program, target: Target) -> None:
        self.program = program
        self.f = Function(program.lanes, across_plane(program, lockstep=True), target.features)
        self.used = set(program.body.operands())
        self.bases: dict[Buffer, Typed] = {}
        self.memory = Memory(self.f, self.bases, program)
        self.pauses = Pauses(self.f, program.trusts_library, lambda ok: self._leave_unless(ok, None))
        self.faults: dict[Message, int] = {}
        self.exits: list[str] = []  # each way to the end, with the record that it returns

    def block(self, block: Block) -> None:
        f = self.f
        for op in block.ops:
            f.wish = op.results[0].name if op.results else ""
            if op.blocks:
                f.values |= zip(op.results, self._if(op) if op.code == "if" else self._while(op), strict=True)
            elif op.code == "load":
                f.values |= zip(op.results, self.memory.load(op), strict=True)
            elif result := self._operation(op):
                f.values.update(dict.fromkeys(op.results, result))
            self.pauses.after(op)

    def _operation(self, op: Op) -> Typed | None:
        f = self.f
        match op.code:
            case "store":
                self.memory.store(op)
            case "address":
                return self.memory.first_address(op)
            case "prefetch":
                self.memory.prefetch(f.scalar(op.args[0]), locality=3)
            case "atomic":
                return self.memory.atomic(op, not self.used.isdisjoint(op.results))
            case "plane_sync":  # the lanes are always in step
                pass
            case "call":
                call(f, op)
            case "claim":
                return f.ask_pool("i64", 2)
            case "fence":
                f.do("fence acq_rel")
            case "check":
                self._check(op)
            case "poll":
                other = f.emit("ptr", "load atomic ptr, ptr %failed monotonic, align 8")
                self._leave_unless(f.binary("icmp eq", other, Typed("ptr", "null")), None)
            case "accumulate":  # adds the lanes to a total, in order
                terms, total = f.vector(op.args[0]), f.scalar(op.args[1])
                return f.call(total.type, "llvm.vector.reduce.fadd", total, terms, overloads=[terms.type])
            case "ballot" | "reduce" | "shuffle":
                result: Typed = getattr(planes, op.code)(f, op)
                return result
            case _:
                return compute(f, op, self.program.fast_math)
        return None

    def _check(self, op: Op) -> None:
        f, ok = self.f, op.args[0]
        failing = f.where(ok, False).bits if f.variance.varies(ok) or f.mask else None

        def record() -> Typed:
            lane = f.first_lane(failing) if failing else Typed("i64", "0")
            words = [f.resize(f.lane(word, lane), "i64", signed=True) for word in op.args[1:]]
            return self._record(op.attr, words)

        self._leave_unless(
            f.binary("icmp eq", failing, 0) if f.variance.varies(ok) and failing else f.scalar(ok), record
        )

    def _record(self, message: Message, words: list[Typed]) -> Typed:
        f = self.f
        memory = f.allocate(8 + 8 * len(words))
        for k, word in enumerate([Typed("i64", str(self.faults.setdefault(message, len(self.faults)))), *words]):
            f.do(f"store {word}, {f.emit('ptr', f'getelementptr i64, {memory}, i64 {k}')}")
        return memory

    def _leave_unless(self, ok: Typed, record: Callable[[], Typed] | None) -> None:
        f = self.f
        good, bad = f.names.fresh("ok"), f.names.fresh("fault")
        f.do(f"br {ok}, label %{good}, label %{bad}, !prof !0")
        f.start(bad)
        self.finish(record().name if record else "null")
        f.start(good)

    def finish(self, record: str) -> None:
        self.exits.append(f"[{record}, %{self.f.label}]")
        self.f.do("br label %done")

    def _yielded(self, block: Block, targets: list[Value]) -> list[Typed]:
        self.block(block)
        return [
            self.f.shaped(value, self.f.variance[target] is None)
            for value, target in zip(block.yields, targets, strict=True)
        ]

    def _if(self, op: Op) -> list[Typed]:
        f, condition, (then, otherwise) = self.f, op.args[0], op.blocks
        if not f.variance.varies(condition):
            return f.either(
                f.scalar(condition),
                lambda: self._yielded(then, op.results),
                lambda: self._yielded(otherwise, op.results),
            )
        outer, sides = f.mask, []
        nothing = [Typed(f.vector_type(scalar_type(value.type)), "zeroinitializer") for value in op.results]
        for side, truth in ((then, True), (otherwise, False)):
            if not side.ops:
                sides.append(self._yielded(side, op.results))
                continue
            f.mask = f.where(condition, truth)
            anyone = f.binary("icmp ne", f.mask.bits, 0)
            sides.append(f.either(anyone, partial(self._yielded, side, op.results), lambda: nothing))
            f.mask = outer
        return [f.select(f.vector(condition), a, b) for a, b in zip(*sides, strict=True)]

    def _while(self, op: Op) -> list[Typed]:
        f, (head, body) = self.f, op.blocks
        starts = [f.shaped(value, f.variance[param] is None) for value, param in zip(op.args, head.params, strict=True)]

        names = [param.name for param in head.params]

        def enter(carried: list[Typed]) -> Typed:
            f.values |= zip(head.params, carried, strict=False)
            self.block(head)
            return f.scalar(head.yields[0])

        def step() -> list[Typed]:
            self.pauses.in_iteration(op)
            return self._yielded(body, head.params)

        if not f.variance.varies(head.yields[0]):
            outer, f.mask = f.mask, None if op.attr == EVERY_LANE else f.mask
            f.repeat(starts, enter, lambda _: step(), names)
            f.mask = outer
            return [f.values[param] for param in head.params]
        # Lanes that have left compute on, unseen. What each had when it left is kept apart.
        outer, count = f.mask, len(starts)
        every = Mask(f.every_lane, Typed(f.bits_type, "-1"))
        results = [f.vector(value) for value in op.args]

        def test(carried: list[Typed]) -> Typed:
            f.mask = Mask(*carried[-2:])
            enter(carried)
            results[:] = [
                f.select(f.mask.vector, f.vector(p), old) for p, old in zip(head.params, carried[count:-2], strict=True)
            ]
            f.mask = f.where(head.yields[0])
            return f.binary("icmp ne", f.mask.bits, 0)

        f.repeat(
            [*starts, *results, *(outer or every)],
            test,
            lambda _: [*step(), *results, *(f.mask or every)],
            names,
        )
        f.mask = outer
        return results

    def allocate(self) -> tuple[list[str], Typed | None]:
        """Give memory to the kernel's own buffers. Returns the global definitions, and what to free."""
        f, body, tables, heap = self.f, self.program.body, list[str](), {}
        on_stack = on_heap = 0
        for buffer in sorted(body.buffers("shared", "constant"), key=lambda buffer: buffer.size):
            f.wish, size = buffer.name, -(-buffer.nbytes // 64) * 64 + 2 * PADDING
            if buffer.space == "constant":
                self.bases[buffer] = Typed("ptr", f"@table{len(tables)}")
                text = "\\" * bool(buffer.data) + buffer.data.hex("\\")
                tables.append(f'@table{len(tables)} = private constant [{len(buffer.data)} x i8] c"{text}", align 16')
            elif on_stack + size <= _STACK_BYTES:
                on_stack += size
                self.bases[buffer] = f.emit("ptr", f"getelementptr i8, {f.slot(f'[{size} x i8]')}, i64 {PADDING}")
                # Reading what was never written is the user's to avoid, but LLVM must not reason from it.
                f.clear(self.bases[buffer], size - 2 * PADDING)
            else:
                heap[buffer], on_heap = on_heap + PADDING, on_heap + size
        if not heap:
            return tables, None
        memory = f.allocate(on_heap + 63)
        f.do(f'call void asm sideeffect "", "r,~{{memory}}"({memory})')  # for all that LLVM knows, this fills it
        cause = f"the host has no room for the {on_heap} bytes of shared and local memory in kernel {self.program.name}"
        no_room = partial(self._record, Message([cause], MemoryError), [])
        self._leave_unless(f.binary("icmp ne", memory, Typed("ptr", "null")), no_room)
        past = f.after(memory, "i8", 63)
        aligned = f.call("ptr", "llvm.ptrmask", past, Typed("i64", "-64"), overloads=["ptr", "i64"])
        self.bases |= {buffer: f.after(aligned, "i8", start) for buffer, start in heap.items()}
        return tables, memory


def emit_kernel(program: Program, target: Target) -> Code:
    emitter, body = _Emitter(program, target), program.body
    f, buffers, params = emitter.f, body.buffers("global"), body.launch_params()

    def argument(k: int, name: str, type: str) -> Typed:
        f.wish = name
        return f.emit(type, f"load {type}, {f.emit('ptr', f'getelementptr i64, ptr %arguments, i64 {k}')}, align 1")

    emitter.bases |= {buffer: argument(k, buffer.name, "ptr") for k, buffer in enumerate(buffers)}
    f.values |= {
        param: argument(k, param.name, scalar_type(param.type)) for k, param in enumerate(params, len(buffers))
    }
    tables, heap = emitter.allocate()
    emitter.block(body)
    emitter.finish("null")
    f.start("done")
    record = f.emit("ptr", f"phi ptr {', '.join(emitter.exits)}")
    if program.streamed:
        f.do("fence seq_cst")  # nothing weaker orders stores that go around the cache
    if heap:
        f.call("void", "free", heap)
    entry = f.names.fresh(f"{program.name}_kernel")
    lines = [
        *tables,
        f"define ptr @{entry}(ptr %arguments, i64 %first, i64 %last, ptr %failed) #0 {{",
        *("entry:", *f.prologue, "  br label %body", "body:", *f.lines, f"  ret {record}", "}"),
        *f.declarations,
        f"attributes #0 = {{ {_ATTRIBUTES} }}",
        '!0 = !{!"branch_weights", i32 1000, i32 1}',
        "!1 = !{i32 1}\n",
    ]
    return Code("\n".join(lines), entry, buffers, params, list(emitter.faults))
