"""Each chip's matrix instructions, quickest first, with the row and column of a lane's `i`th item."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator

from ..ir.types import DType, bf16, f4e2m1, f6e2m3, f6e3m2, f8e4m3, f8e5m2, f8e8m0, f16, f32, f64, i8, i32, tf32, u8
from ..lang.layouts import Cell, Layout, Mma
from . import Target

BYTE_FLOATS = f8e4m3, f8e5m2
_PTX_TYPES = {i8: "s8", i32: "s32"}


def ptx_type(type: DType) -> str:
    return type.name[2:] if type.is_small else _PTX_TYPES.get(type, type.name)


def block_of(scale: DType | None) -> int:
    """How many along k share a scale of this type."""
    return 32 if scale is f8e8m0 else 16


@functools.cache
def repeated(mma: Mma, shape: tuple[int, int, int]) -> Mma:
    m, n, k = shape
    made = Mma(mma.name, mma.a.tiled(m, k), mma.b.tiled(k, n), mma.c.tiled(m, n))
    made.part = mma
    return made


@functools.cache
def _nvidia_layouts(m: int, k: int, per_word: int) -> tuple[Layout, Layout, Layout]:
    """From the PTX ISA's sections on `mma`. Four lanes share a row of `a`, a column of `b` and a row of `c`."""

    def along_k(lane: int, i: int, words: int) -> int:
        return per_word * (lane % 4 + 4 * (i // per_word // words)) + i % per_word

    def in_a(lane: int, i: int, halves: int = m // 8) -> tuple[int, int]:
        return lane // 4 + i // per_word % halves * 8, along_k(lane, i, halves)

    return (
        Layout.of(f32, (m, k), m * k // 32, in_a),
        Layout.of(f32, (k, 8), k // 4, lambda lane, i: (along_k(lane, i, 1), lane // 4)),
        Layout.of(f32, (m, 8), m // 4, lambda lane, i: (lane // 4 + 8 * (i // 2), 2 * (lane % 4) + i % 2)),
    )


def _nvidia(m: int, k: int, a: DType, b: DType, c: DType, scale: DType | None = None) -> Mma:
    per_word = 8 if k == 64 else max(1, 4 // a.size)
    left, right, total = map(Layout.astype, _nvidia_layouts(m, k, per_word), (a, b, c))
    name, types = f"m{m}n8k{k}.row.col", ".".join(map(ptx_type, (c, a, b, c)))
    if scale is None:
        return Mma(f"{name}{'.kind::f8f6f4' * (min(a.width, b.width) < 8)}.{types}", left, right, total)
    blocks = k // block_of(scale)
    kind = f"kind::{'mxf4nvf4' if k == 64 else 'mxf8f6f4'}.block_scale.scale_vec::{blocks}X"
    scales = _scale_layouts(scale, blocks)
    return Mma(f"{name}.{kind}.{types}.u{ptx_type(scale)}", left, right, total, scales)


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
    rows += [(80, 16, 32, a, b, i32) for a, b in bytes] + [(75, 8, 16, a, b, i32) for a, b in bytes]
    rows += [(89, 16, 32, a, b, f32) for a, b in itertools.product(BYTE_FLOATS, repeat=2)]
    found = [_nvidia(*row) for first, *row in rows if capability >= first]  # type: ignore[arg-type]
    if capability // 10 == 12 and is_specific:
        pairs = list(itertools.product(small, repeat=2))
        found += [_nvidia(16, 32, a, b, f32) for a, b in pairs if min(a.width, b.width) < 8]
        found += [_nvidia(16, 64, f4e2m1, f4e2m1, f32, scale) for scale in (f8e8m0, f8e4m3)]
        found += [_nvidia(16, 32, a, b, f32, f8e8m0) for a, b in pairs]
    return tuple(found)


def _amd(name: str, types: tuple[DType, DType, DType], k: int, lanes: int, is_whole: bool = False) -> Mma:
    """All are 16 by 16, and a lane's number modulo 16 is its row of `a`, and its column of `b` and `c`.

    Each 16 lanes have a run of k, or the whole of it. They have a run of the rows of `c`, or take those in turn.
    """
    (a, b, c), groups = types, lanes // 16
    count, rows = k if is_whole else k // groups, 16 // groups

    def row(group: int, i: int) -> int:
        return groups * i + group if is_whole or c is f64 else rows * group + i

    operand = Layout.of(a, (16, k), count, lambda lane, i: (lane % 16, (lane // 16 * count + i) % k), lanes)
    result = Layout.of(c, (16, 16), rows, lambda lane, i: (row(lane // 16, i), lane % 16), lanes)
    return Mma(name, operand, operand.T.astype(b), result)


_AMD_NAMES = {f8e4m3: "fp8", f8e5m2: "bf8"}
_AMD_BYTE_FLOATS = {f"{_AMD_NAMES[a]}_{_AMD_NAMES[b]}": (a, b, f32) for a in BYTE_FLOATS for b in BYTE_FLOATS}


def _cdna(arch: str) -> Iterator[Mma]:
    """MFMA, by clang's names. gfx942's 8-bit floats are not the standard ones."""
    rows = [
        (".*", "f32_16x16x16f16", (f16, f16, f32), 16),
        ("gfx908", "f32_16x16x8bf16", (bf16, bf16, f32), 8),
        ("gfx90a|gfx942|gfx950", "f32_16x16x16bf16_1k", (bf16, bf16, f32), 16),
        ("gfx942", "f32_16x16x8_xf32", (tf32, tf32, f32), 8),
        (".*", "f32_16x16x4f32", (f32, f32, f32), 4),
        ("gfx90a|gfx942|gfx950", "f64_16x16x4f64", (f64, f64, f64), 4),
        ("gfx908|gfx90a", "i32_16x16x16i8", (i8, i8, i32), 16),
        ("gfx942|gfx950", "i32_16x16x32_i8", (i8, i8, i32), 32),
        *(("gfx950", f"f32_16x16x32_{name}", types, 32) for name, types in _AMD_BYTE_FLOATS.items()),
    ]
    return (_amd(f"mfma_{name}", types, k, 64) for chips, name, types, k in rows if re.fullmatch(chips, arch))


def _rdna(arch: str) -> Iterator[Mma]:
    """WMMA, by clang's names.

    For 16-bit types on gfx12, AMD gives a lane k = 0 to 3 and 8 to 11. Any numbering that `a` and `b` share has the
    same product. With 0 to 7 an operand is one load, and a result is in the layout of `b`.
    """
    rows = [("f32_16x16x16_f16", (f16, f16, f32)), ("f32_16x16x16_bf16", (bf16, bf16, f32))]
    rows += [("i32_16x16x16_iu8", (a, b, i32)) for a, b in itertools.product((i8, u8), repeat=2)]
    if arch.startswith("gfx11"):
        yield from (_amd(f"wmma_{name}_w32", types, 16, 32, is_whole=True) for name, types in rows)
    elif arch.startswith("gfx12"):
        rows += [(f"f32_16x16x16_{name}", types) for name, types in _AMD_BYTE_FLOATS.items()]
        yield from (_amd(f"wmma_{name}_w32_gfx12", types, 16, 32) for name, types in rows)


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
def within_lanes(
    types: tuple[DType, DType, DType],
    shape: tuple[int, int, int],
    lanes: int,
    scale: DType | None = None,
    runs: tuple[int, int] = (1, 1),
) -> Mma:
    """No instruction: each lane holds whole rows of `a` and columns of `b`, in `runs` of so many side by side."""
    (a, b, c), (m, n, k), (down, across) = types, shape, runs
    height, width = lanes // 8 * down, 8 * across

    def left(type: DType, count: int) -> Layout:
        return Layout.of(
            type, (height, count), down * count, lambda lane, i: (lane // 8 * down + i // count, i % count), lanes
        ).tiled(m, count)

    def right(type: DType, count: int) -> Layout:
        return Layout.of(
            type, (count, width), across * count, lambda lane, i: (i % count, lane % 8 * across + i // count), lanes
        ).tiled(count, n)

    def cell(lane: int, i: int) -> Cell:
        return lane // 8 * down + i // across, lane % 8 * across + i % across

    result, blocks = Layout.of(c, (height, width), down * across, cell, lanes).tiled(m, n), k // block_of(scale)
    return Mma("", left(a, k), right(b, k), result, (left(scale, blocks), right(scale, blocks)) if scale else ())
