"""Pure operations, on scalars or vectors."""

from __future__ import annotations

from ...ir.nodes import Constant, Op, Value
from ...ir.ops import AS_WRITTEN, COMPARISONS
from ...ir.types import DType, f16, f32, i32
from .function import Function, Mask, Typed, literal, scalar_type

_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_FLOAT_INTRINSICS = {"abs": "fabs", "fmin": "minnum", "fmax": "maxnum", "min": "minimum", "max": "maximum"}
_FLOAT_INTRINSICS |= {name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_BIT_INTRINSICS = {
    "count_ones": "ctpop",
    "reverse_bits": "bitreverse",
    "leading_zeros": "ctlz",
    "trailing_zeros": "cttz",
}
_SIGNED_INTRINSICS = {"min": "{}min", "max": "{}max", "saturating_add": "{}add.sat", "saturating_sub": "{}sub.sat"}


def compute(f: Function, op: Op, fast_math: bool) -> Typed:
    code, type, wide = op.code, op.args[-1].type, f.variance[op.result] is None
    if code == "position":
        return Typed("i64", "0" if op.attr == "plane.lane" else "%" + op.attr.removeprefix("task."))
    if code == "cast":
        return _cast(f, op, wide)
    if code == "select":
        condition = f.shaped(op.args[0], f.variance.varies(op.args[0]))
        return f.select(condition, *(f.shaped(arg, wide) for arg in op.args[1:]))
    if code in COMPARISONS and wide and isinstance(op.attr, int) and None not in (f.variance[arg] for arg in op.args):
        if flags := _compare_in_scalars(f, op):
            return flags
        args = [f.vector(arg, "i32" if op.attr <= 32 else "") for arg in op.args]
    else:
        args = [f.shaped(arg, wide) for arg in op.args]
    if code == "bitcast":
        return f.convert("bitcast", args[0], scalar_type(op.result.type))
    if type.kind == "b" and wide and code in ("and", "or", "not"):
        bits = [f.flag_bits(arg) for arg in op.args]
        f.bits[op.result] = f.binary("xor", bits[0], -1) if code == "not" else f.binary(code, *bits)
    return _float(f, op, args, fast_math) if type.is_float else _integer(f, op, args)


def _compare_in_scalars(f: Function, op: Op) -> Typed | None:
    """Where the operands move steadily and cannot wrap, the lanes that pass are a run, whose ends are scalars."""
    a, b = op.args
    slope = (f.variance[a] or 0) - (f.variance[b] or 0)
    if op.attr > 60 or abs(slope) != 1 or (op.code == "below" and f.variance[b]):
        return None

    def under(bound: Typed) -> Mask:
        """The lanes k with k < bound."""
        count = f.intrinsic("smin", f.intrinsic("smax", bound, Typed("i64", "0")), Typed("i64", str(f.lanes)))
        wide = "i64" if f.lanes < 64 else "i128"
        bits = f.resize(f.binary("add", f.binary("shl", Typed(wide, "1"), f.resize(count, wide)), -1), f.bits_type)
        return Mask(f.binary("icmp slt", f.sequence("i32", range(f.lanes)), f.splat(f.resize(count, "i32"))), bits)

    def less(room: Typed) -> Mask:
        """The lanes k with slope * k < room."""
        return under(room) if slope > 0 else f.opposite(under(f.binary("sub", Typed("i64", "1"), room)))

    room = f.binary("sub", f.scalar(b), f.scalar(a))
    mask = less(f.binary("add", room, 1) if op.code == "le" else room)
    if op.code == "below":
        mask = f.both(mask, f.opposite(less(f.binary("sub", Typed("i64", "0"), f.scalar(a)))))
    elif op.code in ("eq", "ne"):
        mask = f.both(f.opposite(mask), less(f.binary("add", room, 1)))
        mask = f.opposite(mask) if op.code == "ne" else mask
    f.bits[op.result] = mask.bits
    return mask.vector


def _float(f: Function, op: Op, args: list[Typed], fast_math: bool) -> Typed:
    code, x, wide = op.code, args[0], args[0].type[0] == "<"
    if code in _FLOAT:
        freedom = "" if op.attr == AS_WRITTEN else " contract" + " reassoc arcp nsz" * fast_math
        return f.binary(_FLOAT[code] + freedom, *args)
    if code in _FLOAT_TESTS:
        return f.binary(f"fcmp {_FLOAT_TESTS[code]}", *args)
    if code == "neg":
        return f.emit(x.type, f"fneg {x}")
    if code in ("min", "max") and wide:  # cheaper than the intrinsic, which also orders the zeros
        other, order = args[1], "olt" if code == "min" else "ogt"
        if isinstance(op.args[1], Constant) and op.args[1].value == op.args[1].value:
            return f.select(f.binary(f"fcmp {order}", other, x), other, x)
        # That is one instruction, unless LLVM merges the two choices.
        ordered = f.opaque(f.select(f.binary(f"fcmp {order}", x, other), x, other), op.result.type.size)
        return f.select(f.binary("fcmp uno", x, x), x, ordered)
    if code in ("min", "max") and "avx512dq" in f.features:  # where the intrinsic can lose a signalling NaN
        wins = f.binary("or", f.binary("fcmp uno", x, x), f.binary("fcmp olt" if code == "min" else "fcmp ogt", *args))
        return f.select(wins, *args)
    if code in _FLOAT_INTRINSICS:
        return f.intrinsic(_FLOAT_INTRINSICS[code], *args)
    type, name = scalar_type(op.result.type), code + "f" * (op.result.type is f32)
    return (
        f.each_lane(op.args, lambda *scalars: f.call(type, name, *scalars), type) if wide else f.call(type, name, *args)
    )


def _integer(f: Function, op: Op, args: list[Typed]) -> Typed:
    code, type, x = op.code, op.args[0].type, args[0]
    sign = "s" if type.kind == "i" else "u"
    if code in COMPARISONS:
        return f.binary("icmp " + {"lt": f"{sign}lt", "le": f"{sign}le", "below": "ult"}.get(code, code), *args)
    if code in _SIGNED_INTRINSICS:
        return f.intrinsic(_SIGNED_INTRINSICS[code].format(sign), *args)
    if code in _BIT_INTRINSICS or code == "abs":
        return f.intrinsic(
            _BIT_INTRINSICS.get(code, code), x, *[Typed("i1", "false")] * code.endswith(("zeros", "abs"))
        )
    match code:
        case "not":
            return f.binary("xor", x, 1)
        case "neg":
            return f.binary("sub", f.like(x, "0"), x)
        case "shl" | "shr":  # a count that is too large would give poison, which an inactive lane may hold
            count = args[1] if isinstance(op.args[1], Constant) else f.binary("and", args[1], type.bits - 1)
            return f.binary(code if code == "shl" else "ashr" if sign == "s" else "lshr", x, count)
        case "mul_hi":
            product = f.binary("mul", *(f.resize(arg, f"i{2 * type.bits}", sign == "s") for arg in args))
            return f.resize(f.binary("lshr", product, type.bits), scalar_type(type))
        case "div" | "rem" if not isinstance(op.args[1], Constant) or op.args[1].value < 1:
            return _divide(f, code, sign, x, args[1])
        case "div" | "rem":
            return f.binary(sign + code, *args)
    return f.binary(code, *args)


def _divide(f: Function, code: str, sign: str, x: Typed, divisor: Typed) -> Typed:
    """Never traps, whatever an inactive lane holds."""
    element = f.element(x.type)
    unsafe = f.binary("icmp eq", divisor, 0)
    if sign == "s":
        lowest = f.binary("icmp eq", x, -1 << int(element[1:]) - 1)
        unsafe = f.binary("or", unsafe, f.binary("and", lowest, f.binary("icmp eq", divisor, -1)))
    divisor = f.select(unsafe, f.like(divisor, "1"), divisor)
    if x.type[0] != "<" or element == "i64":
        return f.binary(sign + code, x, divisor)
    # No CPU divides vectors of integers, but a double holds these quotients exactly enough to truncate.
    ratio = f.binary("fdiv", *(f.convert(f"{sign}itofp", arg, "double") for arg in (x, divisor)))
    quotient = f.convert(f"fpto{sign}i", ratio, element)
    return quotient if code == "div" else f.binary("sub", x, f.binary("mul", quotient, divisor))


def _cast(f: Function, op: Op, wide: bool) -> Typed:
    value, type, element = op.args[0], op.result.type, scalar_type(op.result.type)
    source = value.type
    x = f.vector(value, element) if f.variance[value] and type.is_int else f.shaped(value, wide)
    if source is f16:
        return f.convert("fpext", f.convert("bitcast", x, "half"), "float")
    if type is f16:
        return f.convert("bitcast", f.convert("fptrunc", x, "half"), "i16")
    if source.is_float:
        if type.is_float:
            return f.convert("fpext" if type.bits > source.bits else "fptrunc", x, element)
        return _truncate(f, value, x, type)
    if type.is_float:
        return f.convert("sitofp" if source.kind == "i" else "uitofp", x, element)
    return f.resize(x, element, source.kind == "i")


def _truncate(f: Function, value: Value, x: Typed, type: DType) -> Typed:
    """LLVM's saturating conversion goes lane by lane, so a vector uses it only if some lane is past 32 bits."""
    element, sign = scalar_type(type), "s" if type.kind == "i" else "u"

    def saturate(x: Typed) -> Typed:
        return f.call(element, f"llvm.fpto{sign}i.sat", x, overloads=[element, x.type])

    if x.type[0] != "<":
        return saturate(x)

    def bound(n: float) -> Typed:
        return f.like(x, literal(n, value.type).name)

    def quick() -> list[Typed]:
        low = f.select(f.binary("fcmp ogt", x, bound(max(type.min, i32.min))), x, bound(max(type.min, i32.min)))
        high = f.select(f.binary("fcmp olt", low, bound(min(type.max, 1 << 30))), low, bound(min(type.max, 1 << 30)))
        return [
            f.resize(f.convert("fptosi", f.select(f.binary("fcmp ord", x, x), high, bound(0)), "i32"), element, True)
        ]

    if type.bits < 32:
        return quick()[0]
    large = f.as_bits(f.binary("fcmp oge", f.intrinsic("fabs", x), bound(1 << 30)))
    small = f.binary("icmp eq", f.binary("and", large, f.mask.bits) if f.mask else large, 0)
    return f.either(small, quick, lambda: [f.each_lane([value], saturate, element)], likely=True)[0]
