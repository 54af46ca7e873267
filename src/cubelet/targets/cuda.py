"""NVIDIA's chips."""

from __future__ import annotations

import re

from . import CAPABILITIES, Target

# KB of shared memory that one cube can opt in to, by compute capability. Chips that are not listed have at least 99.
_SHARED = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227, 110: 227}
# Each with the first chip that has it.
_FEATURES = {"f16_pairs": 75, "min_nan": 80, "plane_reduce": 80, "bf16_convert": 80, "f8_convert": 89}
_FEATURES |= {"bf16_pairs": 90, "tf32_convert": 90, "vector_atomics": 90, "early_start": 90}
_FEATURES |= {"load_matrices": 75, "copy_async": 80, "store_matrices": 90, "barriers": 90, "tensor_maps": 90}


def target(arch: str) -> Target:
    match = re.fullmatch(r"sm_(\d{2,3})([af]?)", arch)
    if not match or int(match[1]) < 75:
        raise ValueError(f"unknown CUDA architecture {arch!r}: cubelet needs sm_75 or later, as in 'cuda:sm_90a'")
    capability = int(match[1])
    features = {*CAPABILITIES, *(name for name, first in _FEATURES.items() if capability >= first)}
    if capability >= 100 and match[2]:
        features |= {"f6_convert", "f4_convert"}
    if capability < 90:
        features -= {"clusters"}
    elif match[2]:
        features |= {"set_registers", *["group_mma", "elect"] * (capability == 90)}
    shared = 1024 * _SHARED.get(capability, 99)
    return Target("cuda", arch, shared, 256 << 10, (2**31 - 1, 65535, 65535), frozenset(features))
