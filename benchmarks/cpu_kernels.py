"""Time plain float32 kernels on the CPU, in cubelet, NumPy, numba, Warp and Taichi, and check their results.

A time is the least of several runs, in which the tools take turns so that a busy moment slows them all. Each runs on
one thread, and then cubelet on all cores. A tool that is not installed is skipped. The filter `latency` chooses the
last table, of what an author waits for.
"""

import functools
import importlib
import platform
import statistics
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import latency
import numpy as np
from common import (
    WRONG,
    Cell,
    Table,
    agrees,
    attempt,
    empty_cache,
    fastest,
    in_fresh_process,
    ratio,
    read_filters,
    seconds,
    versions,
    wanted,
)

PEERS = ("NumPy", "numba", "Warp", "Taichi")
TOOLS = ("cubelet", *PEERS)
LENGTH, SIDE, BODIES = 1 << 24, 4096, 4096
ROUNDS, BUDGET = 11, 0.8  # a tool drops out of a row's rounds once it has had this many seconds
rng = np.random.default_rng(0)


def normal(*shape: int) -> np.ndarray:
    return rng.standard_normal(shape, np.float32)


class Row(NamedTuple):
    name: str
    job: str
    arguments: Callable[[], tuple[Any, ...]]  # the last takes the result, or has it added
    tolerance: float = 1e-4
    form: str = ""  # cubelet's kernel, if it is not the plain one


ROWS = [
    Row("saxpy 2^24", "saxpy", lambda: (2.5, normal(LENGTH), normal(LENGTH), normal(LENGTH))),
    Row("GELU (tanh) 2^24", "gelu", lambda: (normal(LENGTH), normal(LENGTH))),
    Row("softmax 4096x1024", "softmax", lambda: (normal(SIDE, 1024), normal(SIDE, 1024))),
    Row("softmax, by planes", "softmax", lambda: (normal(SIDE, 1024), normal(SIDE, 1024)), form="softmax_by_planes"),
    # Whole numbers, so that the sum is exact in any order.
    Row("sum 2^24", "total", lambda: (np.rint(normal(LENGTH)), np.zeros(1, np.float32)), 0),
    Row("histogram u8 2^24", "histogram", lambda: (rng.integers(0, 256, LENGTH, np.uint8), np.zeros(256, np.int32)), 0),
    Row("stencil 4096²", "stencil", lambda: (normal(SIDE, SIDE), normal(SIDE, SIDE))),
    Row("mandelbrot 1024², 256 steps", "mandelbrot", lambda: (np.full((1024, 1024), -1, np.int32),)),
    Row("n-body 4096", "nbody", lambda: (normal(BODIES, 3), abs(normal(BODIES)), normal(BODIES, 3))),
]


class Timing(NamedTuple):
    run: Cell  # ms
    compile: Cell


def load(tool: str) -> ModuleType:
    return importlib.import_module(f"contenders.cpu_{tool.lower()}")


def convert(function: Callable[[np.ndarray], Any], arguments: Sequence[Any]) -> list[Any]:
    return [function(each) if isinstance(each, np.ndarray) else each for each in arguments]


def reference(row: Row, arguments: Sequence[Any]) -> np.ndarray:
    precise = convert(lambda array: array.astype(np.float64 if array.dtype.kind == "f" else array.dtype), arguments)
    load("NumPy").JOBS[row.job](*precise)
    return np.asarray(precise[-1])


def is_right(row: Row, result: np.ndarray, expected: np.ndarray) -> bool:
    if row.job == "mandelbrot":  # on the set's edge, a fused multiply-add changes the number of steps
        return bool(np.mean(result != expected) < 0.005)
    return agrees(result, expected, row.tolerance)


def time_row(row: Row, tools: dict[str, ModuleType]) -> dict[str, Timing]:
    arguments = row.arguments()
    expected = reference(row, arguments)
    calls: dict[str, Callable[[], object]] = {}

    def first_call(tool: str, kernels: ModuleType) -> float | str:
        own = convert(kernels.upload, arguments)
        call = functools.partial(kernels.JOBS.get(row.form) or kernels.JOBS[row.job], *own)
        took = seconds(call)
        if not is_right(row, kernels.download(own[-1]), expected):
            return WRONG
        calls[tool] = call
        return took

    firsts = {tool: attempt(f"{row.name} in {tool}", first_call, tool, kernels) for tool, kernels in tools.items()}
    times: dict[str, list[float]] = {tool: [] for tool in calls}
    for _ in range(ROUNDS):
        for tool, call in calls.items():
            if sum(times[tool]) < BUDGET:
                times[tool].append(seconds(call))

    def timing(tool: str, first: float | str) -> Timing:
        if isinstance(first, str):
            return Timing(first, first)
        return Timing(1e3 * min(times[tool]), 1e3 * max(0.0, first - statistics.median(times[tool])))

    return {tool: timing(tool, first) for tool, first in firsts.items()}


def time_rows(names: Sequence[str], tools: Sequence[str]) -> dict[str, dict[str, Timing]]:
    loaded = {tool: attempt(tool, load, tool) for tool in tools}
    absent = {tool: Timing(why, why) for tool, why in loaded.items() if isinstance(why, str)}
    present = {tool: kernels for tool, kernels in loaded.items() if not isinstance(kernels, str)}
    return {row.name: absent | time_row(row, present) for row in ROWS if row.name in names}


def report_kernels(rows: Sequence[Row]) -> Table:
    names = [row.name for row in rows]
    with empty_cache() as cache:
        alone = in_fresh_process(cache, {"CUBELET_THREADS": "1"}, time_rows, names, TOOLS)
        together = in_fresh_process(cache, {"CUBELET_THREADS": ""}, time_rows, names, ["cubelet"])

    table, gains = Table("Kernel, ms", *TOOLS, "best peer / cubelet", "cubelet, all cores", "scaling"), []
    for row in rows:
        ours, *theirs = (alone[row.name][tool].run for tool in TOOLS)
        gain, shared = ratio(fastest(theirs), ours), together[row.name]["cubelet"].run
        table.row(row.name, ours, *theirs, gain, shared, ratio(ours, shared))
        gains += [gain] if gain and not row.form else []
    if gains:
        table.row("Geometric mean, plain kernels", *[None] * len(TOOLS), statistics.geometric_mean(gains), None, None)

    compilers = [tool for tool in TOOLS if tool != "NumPy"]
    compiles = Table("First call beyond a run, ms", *compilers, "best peer / cubelet")
    for row in rows:
        ours, *theirs = (alone[row.name][tool].compile for tool in compilers)
        theirs = [None] * len(theirs) if row.form else theirs  # they have compiled this job already
        compiles.row(row.name, ours, *theirs, ratio(fastest(theirs), ours))
    return table


def with_cubelet(x: np.ndarray, y: np.ndarray) -> latency.Session:
    out = np.zeros_like(x)
    return latency.cubelet_session(x, y, out, out.copy)


def with_peer(tool: str, x: np.ndarray, y: np.ndarray) -> latency.Session:
    kernels = load(tool)
    x, y, out = map(kernels.upload, (x, y, np.zeros_like(x)))
    return latency.Session(lambda k: kernels.adder(k, x, y, out), lambda: None, lambda: kernels.download(out))


def report_latency() -> Table:
    peers = [
        latency.Tool(tool, functools.partial(load, tool), functools.partial(with_peer, tool), size=16)
        for tool in PEERS[1:]
    ]
    return latency.report([latency.Tool("cubelet", latency.importing("cubelet"), with_cubelet, size=16), *peers])


def processor() -> str:
    try:
        with open("/proc/cpuinfo") as lines:
            return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    except OSError:
        return platform.processor()


def main() -> int:
    filters = read_filters(__doc__)
    print(f"{processor()};", versions("llvmlite", "numpy", "numba", "warp-lang", "taichi"), flush=True)
    rows = [row for row in ROWS if wanted(row.name, filters) or wanted(row.job, filters)]
    tables = [report_kernels(rows)] if rows else []
    tables += [report_latency()] if wanted("latency", filters) else []
    return any(table.failed for table in tables)


if __name__ == "__main__":
    sys.exit(main())
