"""What a device can do at best. Each is found once in a process, when it is first asked for."""

from __future__ import annotations

import functools
from typing import NamedTuple

import cubelet as cb

from ..runtime.cuda.device import Cuda
from ..runtime.device import Device
from .clocks import Start, clock_of, startable, unwatched

CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH = 36, 37
LARGE = 256 << 20  # bytes, which is more than any cache holds
_DEPTH, _TRIPS, _UNITS = 16, 64, 256
_LONG_ENOUGH = 2e-3  # seconds


class Peak(NamedTuple):
    per_second: float
    source: str


@cb.kernel
def _increment(x: cb.Tensor) -> None:
    x[cb.index()] += 1


@cb.kernel
def _copy(x: cb.Tensor, out: cb.Tensor) -> None:
    out[cb.index()] = x[cb.index()]


@cb.kernel
def _multiply_and_add(sink: cb.Tensor, a: float, b: float, trips: int, count: cb.Const[int]) -> None:
    chains = [a * (cb.unit.pos + k) for k in range(count)]
    for _ in range(trips):
        for _ in cb.unroll(range(_DEPTH)):
            chains = [cb.fma(x, a, b) for x in chains]
    sink[cb.unit.pos] = sum(chains)


def _large(device: Device) -> cb.Array:
    return cb.zeros(LARGE // 4, cb.u32, device.name)


def flusher(device: Device) -> Start:
    """It leaves the caches full of other data."""
    return startable(_increment[cb.over(LARGE // 4)], _large(device))


def _least_seconds(device: Device, start: Start) -> float:
    device.wait()
    return max(min(clock_of(device).time(0, start).seconds for _ in range(5)), 1e-9)


@functools.cache
def bandwidth(device: Device) -> Peak:
    if isinstance(device, Cuda):
        attributes = CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH
        kilohertz, bits = map(device.attribute, attributes)
        if kilohertz and bits:
            return Peak(2e3 * kilohertz * bits / 8, "rated")
    x, everything = _large(device), cb.over(LARGE // 4)
    sweeps = startable(_increment[everything], x), startable(_copy[everything], x, _large(device))
    return Peak(2 * LARGE / min(_least_seconds(device, sweep) for sweep in sweeps), "measured")


def _operations_a_second(device: Device, chains: int) -> float:
    sink, cubes = cb.empty(_UNITS, cb.f32, device.name), device.multiprocessors
    while True:
        start = startable(_multiply_and_add[cb.grid(cubes, _UNITS)], sink, 0.5, 1.0, _TRIPS, chains)
        if (seconds := _least_seconds(device, start)) > _LONG_ENOUGH:
            return 2 * chains * _DEPTH * _TRIPS * _UNITS * cubes / seconds
        cubes *= 4


@functools.cache
def arithmetic(device: Device) -> Peak:
    """Too few chains wait for their own results, and too many spill."""
    return Peak(max(_operations_a_second(device, chains) for chains in (2, 3, 4)), "f32, measured")


@functools.cache
def matrices(device: Device) -> Peak:
    side = 128
    while True:
        a, out = (cb.zeros((side, side), cb.f16, device.name) for _ in range(2))
        with unwatched():
            seconds = _least_seconds(device, lambda _: cb.ops.matmul(a, a, out=out))  # noqa: B023
        if seconds > _LONG_ENOUGH / 4:
            return Peak(2 * side**3 / seconds, "f16 matmul, measured")
        side *= 2
