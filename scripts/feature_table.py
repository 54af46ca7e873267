"""Write the table of feature by target in docs/targets.md, from the target records and the dialects' own tables."""

import re
from pathlib import Path

import cubelet as cb
from cubelet.runtime.devices import instructions
from cubelet.targets import CAPABILITIES, Target, cpu

PAGE = Path(__file__).resolve().parent.parent / "docs" / "targets.md"
TABLE = re.compile(r"^\| Feature \|.*\n(\|.*\n)*", re.MULTILINE)

# How far the tests take each target.
PROOF = {"cpu": "hardware", "cuda:sm_75": "compiled", "cuda:sm_90a": "hardware", "cuda:sm_120a": "compiled"}
PROOF |= dict.fromkeys(["hip:gfx90a", "hip:gfx942", "hip:gfx1100", "hip:gfx1201", "metal"], "stand-in")

# Each row's instruction, by its key in a dialect.
INSTRUCTIONS = {
    "`f16` arithmetic in pairs": "pair add f16",
    "`bf16` arithmetic in pairs": "pair add bf16",
    "Conversion to `f16`": "cast f32 f16",
    "Conversion to `bf16`": "cast f32 bf16",
    "Conversion to `tf32`": "cast f32 tf32",
    "Conversion to `f8e4m3`, `f8e5m2`": "cast f32 f8e4m3",
    "Conversion to `f8e8m0`": "cast f32 f8e8m0",
    "Conversion to `f6e2m3`, `f6e3m2`": "cast f32 f6e2m3",
    "Conversion to `f4e2m1`": "cast f32 f4e2m1",
    "`erf`": "erf f32",
    "`min` and `max` in which NaN wins": "min f32",
    "Saturating arithmetic": "saturating_add u32",
    "Plane sum of `i32`": "reduce add i32",
    "Plane sum of `f32`": "reduce add f32",
    "Plane scan": "scan add i32",
    "Atomic add of `u8`": "atomic add u8",
    "Atomic add of `f16`": "atomic add f16",
    "Atomic add of `f32`": "atomic add f32",
    "Atomic add of two `f16`": "atomic add f16 x2",
    "Atomic add of four `f32`": "atomic add f32 x4",
    "Atomic max of `f32`": "atomic max f32",
}
# Each with the feature that says a chip has it.
ENGINES = {
    "`ldmatrix`": "load_matrices",
    "`stmatrix`": "store_matrices",
    "`copy_async`": "copy_async",
    "Barriers": "barriers",
    "Tensor maps": "tensor_maps",
    "`group_mma`": "group_mma",
}
MATRIX_TYPES = cb.f16, cb.bf16, cb.tf32, cb.f32, cb.f64, cb.i8, cb.f8e4m3, cb.f4e2m1


def target_named(name: str) -> Target:
    return (
        cpu.target("x86_64", "x86-64-v3", frozenset({"avx2", "f16c", "fma"})) if name == "cpu" else cb.get_target(name)
    )


def has(target: Target, key: str) -> bool:
    return key in instructions(target) or f"{key} global" in instructions(target)


def table() -> str:
    targets = [target_named(name) for name in PROOF]
    rows = {
        "Feature": [f"`{target.arch if ':' in name else name}`" for name, target in zip(PROOF, targets, strict=True)],
        "---": ["---"] * len(targets),
        "Tested on": list(PROOF.values()),
        "`plane_size`": [str(target.plane_size) for target in targets],
        "`max_shared`, KiB": [str(target.max_shared >> 10) for target in targets],
    }
    for name, meaning in CAPABILITIES.items():
        rows[f'`"{name}"`: {meaning}'] = ["yes" if name in target.features else "**no**" for target in targets]
    for title, key in INSTRUCTIONS.items():
        rows[title] = ["native" if has(target, key) else "polyfill" for target in targets]
    for type in MATRIX_TYPES:
        found = [target.family != "cpu" and any(each.a.dtype is type for each in target.matrices) for target in targets]
        rows[f"Matrices of `{type}`"] = ["native" if each else "polyfill" for each in found]
    for title, name in ENGINES.items():
        rows[f'{title}: `"{name}"`'] = ["native" if name in target.features else "polyfill" for target in targets]
    return "".join(f"| {' | '.join([title, *cells])} |\n" for title, cells in rows.items())


def updated(page: str) -> str:
    return TABLE.sub(lambda _: table(), page)


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
