"""AMD's chips."""

from __future__ import annotations

import re

from . import CAPABILITIES, Target

_CDNA = r"gfx9(08|0a|42|50)"
_RDNA = r"gfx1(03|10|15|20)\d"
# Each with the chips that have it. gfx942's 8-bit floats are not the standard ones.
_FEATURES = {"f16_pairs": ".*", "min_nan": "gfx12..", "f8_convert": "gfx950|gfx12..", "lane_xmask": _RDNA}
_FEATURES |= dict.fromkeys(["vector_atomics", "host_atomics"], "gfx942|gfx950|gfx12..")
_LOCAL = 120 << 10  # a unit's stack must be under 128 KB, and the compiler spills to it too


def is_known(arch: str) -> bool:
    return bool(re.fullmatch(f"{_CDNA}|{_RDNA}", arch))


def target(arch: str) -> Target:
    if not is_known(arch):
        raise ValueError(
            f"unknown HIP architecture {arch!r}: cubelet needs a CDNA chip, as in 'hip:gfx942', "
            "or RDNA 2, 3 or 4, as in 'hip:gfx1100'"
        )
    features = {*CAPABILITIES, *(name for name, chips in _FEATURES.items() if re.fullmatch(chips, arch))} - {"clusters"}
    return Target(
        "hip",
        arch,
        max_shared=(160 if arch == "gfx950" else 64) << 10,
        max_local=_LOCAL,
        max_cubes=(2**31 - 1, 65535, 65535),
        features=frozenset(features),
        max_span=2**32 - 1,
        plane_size=64 if re.fullmatch(_CDNA, arch) else 32,
    )
