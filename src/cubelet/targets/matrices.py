"""Each chip's matrix instructions, quickest first, with the row and column of a lane's `i`th item."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Iterator

from ..ir.types import DType, bf16, f4e2m1, f6e2m3, f6e3m2, f8e4m3, f8e5m2, f8e8m0, f16, f32, f64, i8, i32, tf32, u8
from ..lang.layouts import Cell, Layout, Mma
from . import Target

BYTE_FLOATS = f8e4m3, f8e5m2
_PTX_TYPES = {i8: "s8", i32: "s32"}


def ptx_type(type: DType) -> str:
    return type.name[2:] if type.is_small else _PTX_TYPES.get(type, type.name)


@functools.cache
def _nvidia_layouts(m: int, k: int, per_word: int) -> tuple[Layout, Layout, Layout]:
    """From the PTX ISA's sections on `mma`. Four lanes share a row of `a`, a column of `b` and a row of `c`."""

    def along_k(lane: int, i: int, words: int) -> int:
        return per_word * (lane % 4 + 4 * (i // per_word // words)) + i % per_word

    halves = m // 8
    return (
        Layout.of(f32, (m, k), m * k // 32, lambda lane, i: (lane // 4 + i // per_word % halves * 8, along_k(lane, i, halves))),
        Layout.of(f32, (k, 8), k // 4, lambda lane, i: (along_k(lane, i, 1), lane // 4)),
        Layout.of(f32, (m, 8), m // 4, lambda lane, i: (lane // 4 + 8 * (i // 2), 2 * (lane % 4) + i % 2)),
    )  # fmt: skip


def _nvidia(m: int, k: int, a: DType, b: DType, c: DType, scale: DType | None = None) -> Mma:
    per_word = 8 if k == 64 else max(1, 4 // a.size)
    layouts = [layout.astype(type) for layout, type in zip(_nvidia_layouts(m, k, per_word), (a, b, c), strict=True)]
    name, types = f"m{m}n8k{k}.row.col", ".".join(map(ptx_type, (c, a, b, c)))
    if scale is None:
        return Mma(f"{name}{'.kind::f8f6f4' * (min(a.width, b.width) < 8)}.{types}", *layouts)
    blocks = k // (32 if scale is f8e8m0 else 16)
    kind = f"kind::{'mxf4nvf4' if k == 64 else 'mxf8f6f4'}.block_scale.scale_vec::{blocks}X"
    scales = _scale_layouts(scale, blocks)
    return Mma(f"{name}.{kind}.{types}.u{ptx_type(scale)}", *layouts, scales)


@functools.cache
def _scale_layouts(type: DType, blocks: int) -> tuple[Layout, Layout]:
    return (
        Layout.of(type, (16, blocks), blocks, lambda lane, i: (lane // 4 + 8 * (lane % 2), i)),
        Layout.of(type, (blocks, 8), blocks, lambda lane, i: (i, lane // 4)),
    )


@functools.cache
def nvidia(capability: int = 120, is_specific: bool = True) -> tuple[Mma, ...]:
    """By default, all that any of its chips has. The specific ones are those of an architecture such as `sm_120a`."""
    bytes, small = list(itertools.product((i8, u8), repeat=2)), (*BYTE_FLOATS, f6e2m3, f6e3m2, f4e2m1)
    rows = [(80, 16, 16, type, type, f32) for type in (f16, bf16)] + [(80, 16, 16, f16, f16, f16)]
    rows += [(75, 16, 8, f16, f16, f32), (75, 16, 8, f16, f16, f16), (80, 16, 8, bf16, bf16, f32)]
    rows += [(80, 16, 8, tf32, tf32, f32), (90, 16, 8, f64, f64, f64), (80, 8, 4, f64, f64, f64)]
    rows += [(80, 16, 32, *pair, i32) for pair in bytes] + [(75, 8, 16, *pair, i32) for pair in bytes]
    rows += [(89, 16, 32, a, b, f32) for a, b in itertools.product(BYTE_FLOATS, repeat=2)]
    found = [_nvidia(*row) for first, *row in rows if capability >= first]  # type: ignore[arg-type]
    if capability // 10 == 12 and is_specific:
        pairs = list(itertools.product(small, repeat=2))
        found += [_nvidia(16, 32, a, b, f32) for a, b in pairs if min(a.width, b.width) < 8]
        found += [_nvidia(16, 64, f4e2m1, f4e2m1, f32, scale) for scale in (f8e8m0, f8e4m3)]
        found += [_nvidia(16, 32, a, b, f32, f8e8m0) for a, b in pairs]
    return tuple(found)


def _amd(
    name: str,
    a: DType,
    b: DType,
    c: DType,
    k: int,
    lanes: int,
    along_k: Callable[[int, int], int],
    row: Callable[[int, int], int],
    count: int,
) -> Mma:
    """All are 16 by 16, and a lane's number modulo 16 is its row of `a`, and its column of `b` and `c`."""
    operand = Layout.of(a, (16, k), count, lambda lane, i: (lane % 16, along_k(lane, i)), lanes)
    result = Layout.of(c, (16, 16), 256 // lanes, lambda lane, i: (row(lane, i), lane % 16), lanes)
    return Mma(name, operand, operand.T.astype(b), result)


def _cdna(arch: str) -> Iterator[Mma]:
    """MFMA, from AMD's ISA guides for CDNA 2 and 3."""
    is_new = arch in ("gfx942", "gfx950")
    rows = [("f32_16x16x16f16", f16, f32, 16), ("f32_16x16x4f32", f32, f32, 4)]
    rows += [("i32_16x16x32_i8", i8, i32, 32) if is_new else ("i32_16x16x16i8", i8, i32, 16)]
    rows += [("f32_16x16x16bf16_1k", bf16, f32, 16), ("f64_16x16x4f64", f64, f64, 4)] * (arch != "gfx908")
    rows += [("f32_16x16x8_xf32", tf32, f32, 8)] * (arch == "gfx942")
    for name, type, total, k in rows:
        row = (lambda lane, i: lane // 16 + 4 * i) if type is f64 else (lambda lane, i: 4 * (lane // 16) + i)
        yield _amd(f"mfma_{name}", type, type, total, k, 64, lambda lane, i, n=k // 4: lane // 16 * n + i, row, k // 4)  # type: ignore[misc]


def _rdna(arch: str) -> Iterator[Mma]:
    """WMMA, from AMD's ISA guides for RDNA 3, on which both halves of a plane hold `a` and `b` whole, and RDNA 4."""
    rows = [("f32_16x16x16_f16", f16, f16, f32), ("f32_16x16x16_bf16", bf16, bf16, f32)]
    rows += [("i32_16x16x16_iu8", a, b, i32) for a, b in itertools.product((i8, u8), repeat=2)]
    if arch.startswith("gfx11"):
        for name, *types in rows:
            yield _amd(f"wmma_{name}_w32", *types, 16, 32, lambda _, i: i, lambda lane, i: 2 * i + lane // 16, 16)  # type: ignore[call-arg]
    elif arch.startswith("gfx12"):
        names = {f8e4m3: "fp8", f8e5m2: "bf8"}
        rows += [(f"f32_16x16x16_{names[a]}_{names[b]}", a, b, f32) for a, b in itertools.product(names, repeat=2)]
        for name, *types in rows:
            yield _amd(f"wmma_{name}_w32_gfx12", *types, 16, 32, _in_halves, _in_halves, 8)  # type: ignore[call-arg]


def _in_halves(lane: int, i: int) -> int:
    return 8 * (lane // 16) + i


def _apple_cell(lane: int, i: int) -> Cell:
    """Apple does not document the order of `thread_elements`. This is the one on which MLX relies."""
    return (lane // 4 & 4) + lane // 2 % 4, 2 * (lane // 4 & 2) + 2 * (lane % 2) + i


def _apple() -> Iterator[Mma]:
    layout = Layout.of(f32, (8, 8), 2, _apple_cell)
    for type, total in ((f16, f32), (bf16, f32), (f32, f32), (f16, f16)):
        yield Mma("simdgroup_multiply_accumulate", layout.astype(type), layout.astype(type), layout.astype(total))


@functools.cache
def instructions(target: Target) -> tuple[Mma, ...]:
    """The CPU has NVIDIA's, with the same meaning."""
    if target.family == "hip":
        return tuple((_cdna if target.plane_size == 64 else _rdna)(target.arch))
    if target.family == "metal":
        return tuple(_apple()) if target.plane_size == 32 else ()
    match = re.fullmatch(r"sm_(\d+)([af]?)", target.arch)
    return nvidia(int(match[1]), bool(match[2])) if match else nvidia()


@functools.cache
def within_lanes(a: DType, b: DType, c: DType, shape: tuple[int, int, int], lanes: int, scale: DType | None) -> Mma:
    """No instruction: each lane holds whole rows of `a` and columns of `b`, and multiplies them by itself."""
    (m, n, k), height = shape, lanes // 8

    def left(type: DType, count: int) -> Layout:
        return Layout.of(type, (height, count), count, lambda lane, i: (lane // 8, i), lanes).tiled(m, count)

    def right(type: DType, count: int) -> Layout:
        return Layout.of(type, (count, 8), count, lambda lane, i: (i, lane % 8), lanes).tiled(count, n)

    result = Layout.of(c, (height, 8), 1, lambda lane, _: (lane // 8, lane % 8), lanes).tiled(m, n)
    blocks = k // (32 if scale is f8e8m0 else 16)
    return Mma("", left(a, k), right(b, k), result, (left(scale, blocks), right(scale, blocks)) if scale else ())
