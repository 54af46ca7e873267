"""CPUs."""

from __future__ import annotations

from . import CAPABILITIES, Target

BLOCK = 16  # bytes of a register, within which shuffles are cheap on every chip
LINE = 64  # bytes of a cache's line

_V1 = "cmov cx8 fxsr mmx sse sse2"
_V2 = f"{_V1} crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3"
_V3 = f"{_V2} avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave"
_V4 = f"{_V3} avx512bw avx512cd avx512dq avx512f avx512vl"
# The levels that code can be built for, with all that it may use at each, by LLVM's names.
LEVELS = {"x86-64": _V1, "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4, "armv8": "neon"}
TRIPLES = {
    "linux": ("x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"),
    "macos": ("x86_64-apple-macosx11.0", "arm64-apple-macosx11.0"),
    "windows": ("x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"),
}


def is_arm(triple: str) -> bool:
    return triple.startswith(("aarch64", "arm64"))


def shuffles_bytes(features: frozenset[str], lanes: int) -> bool:
    """Whether one instruction picks any bytes of a block, for lanes that fill one."""
    return lanes >= BLOCK and not features.isdisjoint(("ssse3", "avx2", "neon"))


def has_masked_moves(features: frozenset[str], size: int) -> bool:
    """Whether a load or a store of elements of this size can leave out some lanes."""
    return "avx512bw" in features or (size >= 4 and "avx2" in features)


def target(triple: str, name: str, features: frozenset[str]) -> Target:
    """From LLVM's names for the CPU and for its features."""
    if is_arm(triple):
        features |= {"neon", "f16c", "fma"}  # the last two as x86 calls them
    found = Target("cpu", name, 16 << 20, 256 << 10, (2**31 - 1,) * 3, features | set(CAPABILITIES), triple=triple)
    return found._replace(forwards_integers=name == "znver5")


def named(arch: str, system: str) -> Target:
    """A level such as "x86-64-v3", on this `system` unless it names another, as "armv8-macos" does."""
    level, _, last = arch.rpartition("-")
    level, system = (level, last) if last in TRIPLES else (arch, system)
    if level not in LEVELS:
        raise ValueError(
            f"unknown CPU {arch!r}: use one of {', '.join(LEVELS)}, "
            f"and for another system add one of {', '.join(f'-{name}' for name in TRIPLES)}"
        )
    return target(TRIPLES[system][level == "armv8"], level, frozenset(LEVELS[level].split()))
