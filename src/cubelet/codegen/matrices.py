"""AMD's and Apple's matrix instructions. Each is one statement, which updates the variables that hold the sums."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.nodes import Instruction
from ..ir.program import Program
from ..ir.types import DType, bf16, f16, f32, f64, i8, i32
from ..lang.layouts import Layout, Mma
from .dialect import Operand

Names = Sequence[str]
_HIP_ITEMS = {f16: "f16", bf16: "i16", f64: "double", i32: "int"}  # as the builtins take them. The rest are `float`.
_WIDENED_BF16 = "{bits}<float>({} << 16)", "{bits}<float>({} & 0xffff0000u)"


def _operands(instruction: Instruction, results: Sequence[Operand], args: Sequence[Operand]) -> tuple[Names, ...]:
    """The words of `a`, `b` and the sums."""
    split = instruction.options[1][0]
    return tuple([each.text for each in words] for words in (args[:split], args[split:], results))


def _assigned(total: str, names: Names, values: Names) -> str:
    return f"{{ auto cb_sums = {total}; {' '.join(f'{x} = {y};' for x, y in zip(names, values, strict=True))} }}"


def _vector(item: str, values: Names) -> str:
    return f"cb_vector<{item}, {len(values)}>{{{', '.join(values)}}}" if values[1:] else values[0]


def _amd_operand(mma: Mma, layout: Layout, words: Names) -> str:
    type = layout.dtype
    if not type.is_narrow and type.bits >= 32:
        return _vector(_HIP_ITEMS.get(type, "float"), words)
    if type.bits > 8:
        taken = f"cb_vector<{_HIP_ITEMS.get(type, 'float')}, {len(layout.items)}>"
    else:
        taken = f"cb_vector<int, {len(words)}>" if mma.name.startswith("wmma") else "i64" if words[1:] else "int"
    return f"cb_bits<{taken}>({_vector('u32', words)})"


def _amd_call(mma: Mma, a: Names, b: Names, c: Names) -> str:
    left, right, total = (_amd_operand(mma, *each) for each in ((mma.a, a), (mma.b, b), (mma.c, c)))
    if mma.name.startswith("mfma"):
        args = [left, right, total, "0, 0, 0"]  # no lanes are broadcast or swizzled
    elif mma.c.dtype is i32:  # whether each operand is signed, and that the sums wrap
        args = [str(int(mma.a.dtype is i8)), left, str(int(mma.b.dtype is i8)), right, total, "0"]
    else:
        args = [left, right, total]
    return f"__builtin_amdgcn_{mma.name}({', '.join(args)})"


def _amd_widened(type: DType, a: Names, b: Names, c: Names) -> str:
    """The same product by the instruction for `f32`, which takes one item from each lane."""
    forms = _WIDENED_BF16 if type is bf16 else ("(float)cb_halves({})[0]", "(float)cb_halves({})[1]")
    left, right = ([form.format(word, bits="cb_bits") for word in words for form in forms] for words in (a, b))
    total = _vector("float", c)
    for x, y in zip(left, right, strict=True):
        total = f"__builtin_amdgcn_mfma_f32_16x16x4f32({x}, {y}, {total}, 0, 0, 0)"
    return total


def amd(
    arch: str, instruction: Instruction, results: Sequence[Operand], args: Sequence[Operand], program: Program
) -> str:
    """gfx90a's instructions on 16-bit floats flush subnormals, which only `fast_math` allows."""
    mma, (a, b, c) = instruction.options[0], _operands(instruction, results, args)
    is_widened = arch == "gfx90a" and mma.a.dtype.bits == 16 and not program.fast_math
    total = _amd_widened(mma.a.dtype, a, b, c) if is_widened else _amd_call(mma, a, b, c)
    return _assigned(total, c, [f"cb_sums[{k}]" for k in range(len(c))])


def _apple_matrix(type: DType, words: Names, total: DType) -> str:
    forms = {f16: ("as_type<half2>({}).x", "as_type<half2>({}).y"), bf16: _WIDENED_BF16, f32: ("{}",)}[type]
    return f"cb_matrix<{total}>({', '.join(form.format(word, bits='as_type') for word in words for form in forms)})"


def apple(instruction: Instruction, results: Sequence[Operand], args: Sequence[Operand], _: Program) -> str:
    """The specification has one type for all the matrices, so the factors are widened to that of the sums."""
    mma, words = instruction.options[0], _operands(instruction, results, args)
    matrices = (_apple_matrix(x.dtype, each, mma.c.dtype) for x, each in zip((mma.a, mma.b, mma.c), words, strict=True))
    items = [f"cb_sums.thread_elements()[{k}]" for k in range(2)]
    values = [f"as_type<u32>(half2{{{', '.join(items)}}})"] if mma.c.dtype is f16 else items
    return _assigned(f"cb_simd_multiply({', '.join(matrices)})", words[2], values)
