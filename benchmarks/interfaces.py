"""Time a kernel and some of `cb.ops` on each library's arrays, beside that library's own operation.

The kernel is `out = x + y`, and `map` is the same into a new array. Arrays of f32 are tiny (1,024) or huge (2^25 on a
GPU, 2^22 on the CPU), and contiguous, strided (every second element) or misaligned (by one element). A time is the
least of several rounds, in µs for each call, and runs until the device has finished. A replay is of 50 calls, in
`cb.capture` beside the library's own graph, if it has one. JAX has no views, and `jax_calls.py` times its programs.
cubelet's own arrays are timed beside torch's. Filters choose among the rows.
"""

import argparse
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import WRONG, Cell, Table, agrees, attempt, ratio, seconds, versions, wanted

import cubelet as cb

TINY, CHAIN, ROUNDS, ROUND_SECONDS = 1024, 50, 5, 0.004
WARM_CALLS, WARM_SECONDS = 250, 0.05  # calls that are frequent take a quicker path
LAYOUTS = {"": slice(0, None), ", strided": slice(0, None, 2), ", misaligned": slice(1, None)}
CASES = [("tiny", ""), ("tiny", ", strided"), ("replayed", ""), *(("huge", layout) for layout in LAYOUTS)]

Step = Callable[[], Any]
Job = Callable[[Any, Any, Any], Any]  # of `x`, `y` and `out`


@cb.kernel
def add(x: cb.Tensor, y: cb.Tensor, out: cb.Tensor) -> None:
    i = cb.index()
    out[i] = x[i] + y[i]


def plus(a: Any, b: Any) -> Any:
    return a + b


def launch(x: Any, y: Any, out: Any) -> Any:
    add[cb.over(x.shape[0])](x, y, out)
    return out


OURS: dict[str, Job] = {
    "kernel": launch,
    "map": lambda x, y, out: cb.ops.map(plus, x, y),
    "sum": lambda x, y, out: cb.ops.sum(x),
    "cumsum": lambda x, y, out: cb.ops.cumsum(x, 0),
}


def jobs_of(module: Any) -> dict[str, Job]:
    return {
        "kernel": lambda x, y, out: module.add(x, y, out=out),
        "map": lambda x, y, out: x + y,
        "sum": lambda x, y, out: x.sum(),
        "cumsum": lambda x, y, out: x.cumsum(0),
    }


def chain(job: Job, *arrays: Any) -> Any:
    return [job(*arrays) for _ in range(CHAIN)][-1]


def in_cubelets_graph(job: Job, *arrays: Any) -> Step:
    with cb.capture() as graph:
        result = chain(job, *arrays)
    return lambda: (graph.replay(), result)[1]  # type: ignore[func-returns-value]


def unrecorded(job: Job, *arrays: Any) -> Step:
    return functools.partial(chain, job, *arrays)


class Side(NamedTuple):
    """cubelet or its peer, on one library's arrays."""

    jobs: dict[str, Job]
    array: Callable[[Any], Any]  # from NumPy's
    record: Callable[..., Step] = unrecorded  # a chain of calls, from a job and its arrays
    wait: Callable[[Any], object] = lambda _: cb.sync()  # for this result


def with_numpy(device: str) -> tuple[Side, Side]:
    return Side(OURS, np.array, in_cubelets_graph), Side(jobs_of(np), np.array)


def with_torch(device: str) -> tuple[Side, Side]:
    import torch

    def record(job: Job, *arrays: Any) -> Step:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            result = chain(job, *arrays)
        return lambda: (graph.replay(), result)[1]

    array = functools.partial(torch.tensor, device=device)
    return Side(OURS, array, in_cubelets_graph), Side(jobs_of(torch), array, unrecorded if device == "cpu" else record)


def with_cupy(device: str) -> tuple[Side, Side]:
    import cupy

    def record(job: Job, *arrays: Any) -> Step:
        with cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            result = chain(job, *arrays)
            graph = stream.end_capture()
        return lambda: (graph.launch(), result)[1]

    return Side(OURS, cupy.array, in_cubelets_graph), Side(jobs_of(cupy), cupy.array, record)


def with_jax(device: str) -> tuple[Side, Side]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    op, array = cb.jax_op(add), functools.partial(jax.device_put, device=jax.devices(device)[0])
    ours = OURS | {"kernel": lambda x, y, out: op[cb.over(x.shape[0])](x, y, jax.typeof(x))}
    theirs = jobs_of(jax.numpy) | {"kernel": lambda x, y, out: x + y}
    return Side(ours, array, wait=jax.block_until_ready), Side(theirs, array, wait=jax.block_until_ready)


def with_its_own(device: str) -> tuple[Side, Side]:
    return Side(OURS, lambda x: cb.asarray(np.array(x), device=device), in_cubelets_graph), with_torch(device)[1]


LIBRARIES = {"NumPy": with_numpy, "torch": with_torch, "CuPy": with_cupy, "JAX": with_jax, "cb.Array": with_its_own}


@functools.cache
def data(size: int) -> Any:
    """Small integers that cancel, so that sums in any order are exact. Three rows, with room for a stride."""
    period = np.random.default_rng(0).permuted(np.tile(np.array([-2, -1, 1, 2], "f4"), (3, 64)), axis=1)
    return np.tile(period.repeat(2, axis=1), size // 256)


@functools.lru_cache(2)
def uploaded(array: Callable[[Any], Any], size: int) -> list[Any]:
    return [array(row) for row in data(size)]


def microseconds(side: Side, name: str, size: int, layout: str, is_replayed: bool) -> Cell:
    job, arrays = side.jobs[name], [row[LAYOUTS[layout]][:size] for row in uploaded(side.array, size)]
    step: Step = functools.partial(job, *arrays)

    def run(calls: int) -> Any:
        for _ in range(calls):
            result = step()
        side.wait(result)
        return result

    run(1)
    run(min(int(WARM_SECONDS / seconds(lambda: run(1))) + 1, WARM_CALLS))
    step = side.record(job, *arrays) if is_replayed else step
    result = cb.asarray(run(1))
    last = result[-TINY:] if result.ndim else result  # the data repeat, so this is all that a tiny array gives
    if not agrees(last.numpy(), jobs_of(np)[name](*(row[LAYOUTS[layout]][:TINY].copy() for row in data(TINY))), 0):
        return WRONG
    calls = max(int(2 * ROUND_SECONDS / seconds(lambda: run(2))), 2)
    return 1e6 * min(seconds(lambda: run(calls)) for _ in range(ROUNDS)) / calls / (CHAIN if is_replayed else 1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="run only the rows whose name contains one of these")
    parser.add_argument("--device", default="cuda" if "cuda" in cb.devices() else "cpu")
    options, failed = parser.parse_args(), False
    print(versions("numpy", "torch", "cupy-cuda13x", "jax"))
    for library, make in LIBRARIES.items():
        device = "cpu" if library == "NumPy" else options.device
        cases = [("tiny", ""), ("huge", "")] if library == "JAX" else CASES
        rows = {f"{library} {name}, {''.join(case)}": (name, *case) for name in OURS for case in cases}
        rows = {label: row for label, row in rows.items() if wanted(label, options.filters)}
        if not rows or (library, device) == ("CuPy", "cpu") or isinstance(sides := attempt(library, make, device), str):
            continue
        table = Table(f"On {device}, µs", "cubelet", "torch" if library == "cb.Array" else library, "peer / cubelet")
        for label, (name, case, layout) in sorted(rows.items(), key=lambda row: row[1][1] == "huge"):
            size = TINY if case != "huge" else 1 << (22 if device == "cpu" else 25)
            ours, theirs = (
                attempt(label, microseconds, side, name, size, layout, case == "replayed") for side in sides
            )
            table.row(label, ours, theirs, ratio(theirs, ours))
        failed |= table.failed
    return failed


if __name__ == "__main__":
    sys.exit(main())
