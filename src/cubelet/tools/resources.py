"""What a kernel takes of a GPU's multiprocessor, as its compiler and its driver report it."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

from ..jit.variant import Variant
from ..runtime import cache
from ..runtime.cuda import nvrtc
from ..runtime.cuda.device import Cuda
from ..runtime.device import Device
from ..runtime.hip import hiprtc
from .retracing import has_source

CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR = 39


class Resources(NamedTuple):
    """Each is None where the device does not say."""

    registers: int | None = None  # of a unit
    spills: int | None = None  # bytes of a unit's registers that are stored to memory
    shared: int | None = None  # bytes of a cube
    occupancy: float | None = None  # the share of a multiprocessor's units that can be resident at once


def _report(compiler: ModuleType, variant: Variant) -> str:
    """It takes a compile of its own, so it is cached as code is."""
    if not has_source(variant):
        return ""
    _ = variant.binary  # which explains any error
    options = compiler.options(variant.target, variant._program)
    key = ["report", compiler.identity(), *options, variant.source]
    return cache.fetch(key, lambda: compiler.report(variant.source, options)).decode(errors="replace")


def _number(pattern: str, report: str) -> int | None:
    return int(match[1]) if (match := re.search(pattern, report)) else None


def _on_nvidia(variant: Variant, device: Device | None, given: int) -> Resources:
    report, code, units = _report(nvrtc, variant), variant._code, variant._program.cube_size
    spills = _number(rf"properties for {code.entry}\s.*?(\d+) bytes spill stores", report)
    shared = (_number(r"(\d+) bytes smem", report) or 0) + given if report else None
    occupancy = None
    if isinstance(device, Cuda):
        function, _module = device.load(variant.binary, code.entry, code.dynamic_shared)
        with device.current():
            name = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
            cubes = device.api.get(name, function, units, ctypes.c_size_t(given))
        most = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)
        occupancy = cubes * -(-units // 32) * 32 / most
    return Resources(_number(r"Used (\d+) registers", report), spills, shared, occupancy)


def _on_amd(variant: Variant, given: int) -> Resources:
    """The compiler's occupancy knows nothing of the shared memory that a launch gives."""
    report, target = _report(hiprtc, variant), variant.target
    vector, matrix, spilled, shared, planes = (
        _number(rf" {label}(?: \[.*?\])?: (\d+)", report)
        for label in ("VGPRs", "AGPRs", "VGPRs Spill", "LDS Size", "Occupancy")
    )
    most = 16 if target.plane_size == 32 else 10 if target.arch == "gfx908" else 8  # planes on one SIMD
    return Resources(
        vector and vector + (matrix or 0),
        spilled and 4 * spilled,
        None if shared is None else shared + given,
        planes / most if planes and not given else None,
    )


def resources(variant: Variant, device: Device | None, variables: Mapping[str, Any]) -> Resources:
    """The launcher's variables decide how much shared memory the launch gives each cube."""
    given = eval(variant._code.launch_shared, dict(variables))
    match variant.target.family:
        case "cuda":
            return _on_nvidia(variant, device, given)
        case "hip":
            return _on_amd(variant, given)
        case "metal" if has_source(variant):
            return Resources(shared=given or sum(each.padded_bytes for each in variant._program.body.buffers("shared")))
    return Resources()
