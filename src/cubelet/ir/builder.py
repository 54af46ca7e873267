"""Builds IR, simplifying as it goes: constants fold, repeats are shared, and small branches become selects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .nodes import FALSE, TRUE, Access, Block, Constant, Op, Value
from .ops import CLOBBERS, COMMUTATIVE, COMPARISONS, ROWS
from .source import Span
from .types import DType, Scalar, boolean, f8e5m2, f8e8m0, i64, u64, unsigned

Operand = Value | Scalar  # a Python number takes the type of the other operands
_OPPOSITE = {"lt": "le", "le": "lt", "eq": "ne", "ne": "eq"}
CHEAP = {"add", "sub", "mul", "neg", "abs", "min", "max", "and", "or", "xor", "not", "shl", "shr", "fma", "fmin"}
CHEAP |= {"fmax", "select", "cast", "bitcast", "position", "copysign", *COMPARISONS}
_CHEAP_BRANCH = 12  # operations that it is better to always run than to branch around


def is_speculatable(op: Op) -> bool:
    """Whether `op` may run where it would not have. An integer division may not, unless its divisor is safe."""
    if op.code in ("div", "rem", "floordiv", "mod") and op.result.type.is_int:
        return isinstance(op.args[1], Constant) and op.args[1].value > 0
    return op.is_pure


class _Inside:
    """A class, since `contextmanager` takes three times as long."""

    def __init__(self, builder: Builder, block: Block) -> None:
        self.builder, self.block = builder, block

    def __enter__(self) -> Block:
        b = self.builder
        self.outer, self.known, b.block = b.block, len(b._known), self.block
        return self.block

    def __exit__(self, *_: object) -> None:
        self.builder.block, known = self.outer, self.builder._known
        while len(known) > self.known:
            known.popitem()


class Builder:
    def __init__(self) -> None:
        self.block = Block()
        self.span: Span | None = None
        self.emitted = 0
        self._known: dict[tuple[Any, ...], Any] = {}  # what is in scope, in the order of emission
        self._constants: dict[tuple[DType, Any], Constant] = {(boolean, True): TRUE, (boolean, False): FALSE}
        self._owned: dict[Constant, Constant] = {}
        self._epoch = 0  # changes whenever memory may have

    def constant(self, value: Scalar, type: DType = i64) -> Constant:
        key = type, (repr(value) if type.is_float or isinstance(value, float) else value)  # -1.0 saturates, -1 wraps
        if (found := self._constants.get(key)) is None:
            value = type.convert(value)
            exact = type, (repr(value) if type.is_float else value)
            found = self._constants[key] = self._constants.setdefault(exact, Constant(type, value))
        return found

    def own(self, constant: Constant) -> Constant:
        """This builder's one for another's."""
        return self._owned.get(constant) or self._owned.setdefault(
            constant, self.constant(constant.value, constant.type)
        )

    def value(self, operand: Operand, type: DType = i64) -> Value:
        return operand if isinstance(operand, Value) else self.constant(operand, type)

    def emit(
        self,
        code: str,
        args: Sequence[Value],
        types: Sequence[DType] = (),
        attr: Any = None,
        blocks: Sequence[Block] = (),
    ) -> Op:
        """Append an operation as it is."""
        op = Op(code, args, attr, blocks, self.span)
        for type in types:
            op.results.append(Value(type, op))
        self.block.ops.append(op)
        self.emitted += 1
        if code in CLOBBERS:
            self.forget_loads()
        return op

    def forget_loads(self) -> None:
        self._epoch += 1

    def op(self, code: str, *operands: Operand, type: DType | None = None, attr: Any = None) -> Value:
        """The result of a pure operation."""
        common = type or i64
        for x in operands[1:] if code == "select" else operands:
            if isinstance(x, Value):
                common = x.type
                break
        args = []
        for x in operands:
            args.append(x if isinstance(x, Value) else self.constant(x, common))
        return self.pure(code, args, type or (boolean if code in COMPARISONS else common), attr)

    def pure(self, code: str, args: list[Value], type: DType, attr: Any) -> Value:
        """As `op`, with nothing left to infer."""
        if isinstance(args[0], Constant):
            numbers = [x.value for x in args if isinstance(x, Constant)]
            if len(numbers) == len(args) and code in ROWS:
                result = ROWS[code].fold(args[code == "select"].type, *numbers)
                return self.constant(float(result) if type.is_float else result, type)
            if code in COMMUTATIVE:
                args = args[::-1]
        if isinstance(args[-1], Constant) or args[0] is args[-1] or code == "select":  # or nothing is simpler
            simpler = self._simplify(code, args, type, attr)
            if simpler is not None:
                return simpler
        key = code, type, attr, *args
        known: Value | None = self._known.get(key)
        if known is None:
            known = self._known[key] = self.emit(code, args, (type,), attr).results[0]
        return known

    def cast(self, value: Value, type: DType) -> Value:
        return value if value.type is type else self.pure("cast", [value], type, None)

    def bitcast(self, value: Value, type: DType) -> Value:
        return self.pure("bitcast", [value], type, None)

    def word(self, value: Value) -> Value:
        """Its bits as an `i64`, which is how a number of any type travels to the host."""
        return self.cast(self.bitcast(value, unsigned(value.type.bits)) if value.type.is_float else value, i64)

    def from_bits(self, bits: int, type: DType) -> Value:
        return (
            self.constant(bits, type)
            if type is boolean
            else self.bitcast(self.constant(bits, unsigned(type.bits)), type)
        )

    def position(self, name: str, limit: Operand) -> Value:
        return self.op("position", limit, attr=name)

    def in_any_lane(self, flag: Value) -> Value:
        return self.op("ne", self.emit("ballot", [flag], [u64]).result, 0)

    def all(self, flags: Sequence[Value]) -> Value:
        result: Value = TRUE
        for flag in flags:
            result = self.op("and", result, flag)
        return result

    def load(self, access: Access, offset: Operand, type: DType | None = None) -> Value:
        offset, type = self.value(offset), type or access.buffer.type
        key = "load", access.buffer, access.scale, offset, type, self._epoch
        known: Value | None = self._known.get(key)
        if known is None:
            known = self._known[key] = self.emit("load", [offset], [type], access).result
        return known

    def store(self, access: Access, offset: Operand, value: Value) -> None:
        self.emit("store", [self.value(offset), value], attr=access)

    def check(self, ok: Value, message: Callable[[], tuple[Any, Sequence[Value]]]) -> None:
        """A fault unless `ok`. The message and its words are made only if the check is needed."""
        if ok is not TRUE and ("check", ok) not in self._known:
            self._known["check", ok] = True
            attr, words = message()
            self.emit("check", [ok, *words], attr=attr)

    def inside(self, block: Block | None = None) -> _Inside:
        """Emit into `block`, or into a new one."""
        return _Inside(self, block or Block())

    def splice(self, block: Block) -> list[Value]:
        self.block.ops += block.ops
        return block.yields

    def branch(
        self, condition: Value, then: Callable[[], Any], otherwise: Callable[[], Any] = lambda: None
    ) -> list[Value]:
        """An `if` whose sides are built by functions that return what they yield, if anything."""
        if isinstance(condition, Constant):
            return list((then if condition.value else otherwise)() or [])
        blocks, span = [], self.span
        for build in (then, otherwise):
            with self.inside() as block:
                block.yields = list(build() or [])
            blocks.append(block)
        self.span = span
        return self.join(condition, *blocks)

    def join(self, condition: Value, then: Block, otherwise: Block) -> list[Value]:
        """An `if` of two finished blocks."""
        if negation := condition.source("not"):
            if otherwise.ops:
                condition, then, otherwise = negation.args[0], otherwise, then
        elif otherwise.ops and not then.ops:
            condition, then, otherwise = self.op("not", condition), otherwise, then
        pairs = list(zip(then.yields, otherwise.yields, strict=True))
        ops = then.ops + otherwise.ops
        if len(ops) <= _CHEAP_BRANCH and all(op.code in CHEAP for op in ops):
            self.block.ops += ops
            return [self.op("select", condition, a, b) for a, b in pairs]
        inner = {result for op in ops for result in op.results}
        joined = list(dict.fromkeys(pair for pair in pairs if pair[0] in inner or pair[1] in inner))
        then.yields, otherwise.yields = [a for a, _ in joined], [b for _, b in joined]
        op = self.emit("if", [condition], [a.type for a, _ in joined], blocks=[then, otherwise])
        results = dict(zip(joined, op.results, strict=True))
        return [results.get(pair) or self.op("select", condition, *pair) for pair in pairs]

    def loop(
        self,
        initial: Sequence[Value],
        test: Callable[..., Value],
        step: Callable[..., Sequence[Value]],
        hint: Any = None,
    ) -> list[Value]:
        """A `while`. Both functions take the carried values. The hint "rolled" asks that it not be unrolled."""
        self.forget_loads()
        span = self.span
        with self.inside() as head:
            head.params = [Value(value.type) for value in initial]
            head.yields = [test(*head.params)]
            with self.inside() as body:
                body.yields = list(step(*head.params))
        self.span = span
        return self.emit("while", initial, [value.type for value in initial], hint, [head, body]).results

    def count(
        self,
        start: Operand,
        stop: Operand,
        step: Operand,
        body: Callable[[Value], Any],
        name: str = "i",
        hint: Any = None,
    ) -> None:
        """`for i in range(start, stop, step): body(i)`, for a positive step."""

        def advance(i: Value) -> list[Value]:
            i.name = name
            body(i)
            return [self.op("add", i, step)]

        self.loop([self.value(start)], lambda i: self.op("lt", i, stop), advance, hint)

    def _simplify(self, code: str, args: list[Value], type: DType, attr: Any) -> Value | None:
        if code == "select":
            return self._simplify_select(*args)
        first, last = args[0], args[-1]
        if code in ("cast", "bitcast"):
            return self._simplify_conversion(code, first, type)
        if code == "position":
            return self.constant(0) if isinstance(first, Constant) and first.value == 1 else None
        if code == "not":
            if inner := first.source("not"):
                return inner.args[0]
            inner = first.source(*_OPPOSITE)
            return self.op(_OPPOSITE[inner.code], *inner.args[::-1]) if inner and inner.args[0].type.is_int else None
        right = last.value if isinstance(last, Constant) else None
        if first.type.is_float:
            return first if right == 1 and code in ("mul", "div") else None
        if len(args) == 2 and first is last:
            if code in ("and", "or", "min", "max"):
                return first
            if code in ("sub", "xor", "lt", "ne", "below", "le", "eq"):
                return self.constant(code in ("le", "eq"), type)
        return None if right is None else self._simplify_with_constant(code, first, right, attr)

    def _simplify_with_constant(self, code: str, x: Value, c: int, attr: Any) -> Value | None:
        type, ones = x.type, -1 if x.type.kind == "i" else x.type.max
        if c == 0 and code in ("add", "sub", "or", "xor", "shl", "shr", "saturating_add"):
            return x
        if (c == 1 and code in ("mul", "div", "floordiv")) or (c == ones and code == "and"):
            return x
        if (c == 0 and code in ("mul", "and")) or (c == 1 and code in ("rem", "mod")):
            return self.constant(0, type)
        if c == ones and code == "or":
            return self.constant(ones, type)
        if c == ones and code == "xor" and type is boolean:
            return self.op("not", x)
        if c > 0 and c & (c - 1) == 0 and code in ("floordiv", "mod"):
            return self.op("and", x, c - 1) if code == "mod" else self.op("shr", x, c.bit_length() - 1)
        if code == "sub" and attr is None:
            return self.op("add", x, -c)
        inner = x.source("add") if code == "add" else None
        if inner and not (attr or inner.attr) and isinstance(inner.args[1], Constant):
            return self.op("add", inner.args[0], inner.args[1].value + c)
        return None

    def _simplify_select(self, condition: Value, a: Value, b: Value) -> Value | None:
        if isinstance(condition, Constant):
            return a if condition.value else b
        if a is b:
            return a
        if negation := condition.source("not"):
            return self.op("select", negation.args[0], b, a)
        if b is FALSE or b is condition:
            return self.op("and", condition, a)
        if a is TRUE or a is condition:
            return self.op("or", condition, b)
        if a is FALSE:
            return self.op("and", self.op("not", condition), b)
        if b is TRUE:
            return self.op("or", self.op("not", condition), a)
        return None

    def _simplify_conversion(self, code: str, x: Value, type: DType) -> Value | None:
        if x.type is type:
            return x
        if isinstance(x, Constant):
            if code == "cast":
                return self.constant(x.value, type)
            value = type.from_bits(x.type.to_bits(x.value))
            # A constant does not keep a NaN's payload, or a small float's infinity.
            if x.value == x.value and type.convert(value) == value:
                return self.constant(value, type)
        if code == "bitcast":
            inner = x.source("bitcast")
            if inner or (x.type.is_int and type.is_int):
                return self.bitcast(inner.args[0], type) if inner else self.cast(x, type)
        elif type is boolean:
            return TRUE if x.type is f8e8m0 else self.op("ne", x, 0)  # that one has no zero
        elif inner := x.source("cast"):
            origin = inner.args[0].type
            wraps_anyway = origin.is_int and x.type.is_int and type.is_int and type.bits <= x.type.bits
            returns = origin is type and type is not f8e5m2  # whose infinities saturate on the way back
            if wraps_anyway or (holds(x.type, origin) and (returns or not x.type.is_float)):
                return self.cast(inner.args[0], type)
        return None


def holds(wide: DType, narrow: DType) -> bool:
    """Whether every value of `narrow` is also a value of `wide`."""
    if narrow.is_float:
        covers = wide.digits >= narrow.digits and wide.exponent >= narrow.exponent
        return wide is narrow or (covers and not wide.is_small)
    if wide.is_float:
        return narrow.bits <= wide.digits and not wide.is_small
    return bool(wide.min <= narrow.min and narrow.max <= wide.max)
