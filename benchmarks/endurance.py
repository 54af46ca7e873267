"""Launch a million times and compile ten thousand times, and show that memory stays flat.

Each table has a fresh process, and gives its growth in MB since its first ten steps. Bounded caches fill early on.
Every kernel is launched and checked. The disk cache starts empty, but `--helpers` fill it from other processes, so
that with 3 of them, as on a GPU, the measured one runs the vendor's compiler for only a quarter of its kernels.

On a GPU, "Own" is what `nvidia-smi` gives for this process, which it may not know in a container. "Device" is what all
processes use.
"""

import argparse
import contextlib
import os
import re
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from common import Table, empty_cache, in_fresh_process, wanted

import cubelet as cb

POINTS = 0.1, 0.2, 0.4, 0.6, 0.8, 1.0
FIRST_STEPS = 10
Step = Callable[[int], object]
Work = Callable[[range], None]  # takes those steps


@cb.kernel
def add(x: Any, out: Any, amount: Any) -> None:
    out[cb.index()] = x[cb.index()] + amount


@cb.kernel
def gather(x: Any, index: Any, out: Any, amount: cb.Const[int]) -> None:
    out[cb.index()] = x[index[cb.index()]] + amount


@cb.autotune(units=[32, 64], ignore="amount")
def tuned(x: Any, out: Any, amount: int, units: int) -> None:
    add[cb.over(len(x))](x, out, amount)


def launches(device: str, count: int) -> Work:
    x, out = (cb.zeros(4096, device=device) for _ in "xo")
    outside = cb.asarray(np.full(1, -1), device=device)

    def on_a_new_stream(k: int) -> None:
        with cb.Stream(device) as stream:
            add[cb.over(64)](x, cb.empty(64, device=device), k)
            stream.record()

    def fault(k: int) -> None:
        with contextlib.suppress(IndexError):
            gather[cb.over(1)](x, outside, out, 0)
            cb.sync()

    forms: list[Step] = [
        lambda k: add[cb.over(4096)](x, out, k),
        lambda k: add[cb.over(1 + k % 4093)](x, out=out, amount=0.5),
        lambda k: add[cb.over(64)](x, cb.empty(64 + k % 977, device=device), k),
        lambda k: cb.ops.sum(x),
        lambda k: tuned(x, out, k),
    ]

    def work(steps: range) -> None:
        for k in steps:
            (fault if k % 1000 == 0 else on_a_new_stream if k % 100 == 1 else forms[k % len(forms)])(k)

    return work


def compiles(device: str, count: int) -> Work:
    x, out, index = cb.zeros(1, device=device), cb.zeros((count, 64), device=device), cb.zeros(64, cb.i32, device)
    zeros = cb.zeros(64, device=device)

    def new_kernel(k: int) -> None:
        cb.kernel(lambda x, index, out: gather.function(x, index, out, k))[cb.over(64)](x, index, out[k])

    forms: list[Step] = [
        lambda k: gather[cb.over(64)](x, index, out[k], k),
        new_kernel,
        lambda k: cb.ops.map(lambda v: v + k, zeros, out=out[k]),
    ]

    def work(steps: range) -> None:
        for k in steps:
            forms[k % len(forms)](k)
        sums = cb.ops.sum(out, axis=1).numpy()
        assert all(sums[k] == 64 * k for k in steps)

    return work


def help_to_compile(device: str, count: int, first: int, step: int) -> None:
    compiles(device, count)(range(first, count, step))


def own_share() -> float | None:
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    found = re.findall(rf"(?m)^{os.getpid()}, (\d+)$", subprocess.check_output(query, text=True))
    return sum(map(int, found)) << 20 if found else None


def in_use(device: str) -> list[float | None]:
    """Bytes: the host's peak, cubelet's pool, the process's share of the device, and all of the device."""
    cb.sync()
    stats, peak = cb.memory_stats(device), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    own = own_share() if device.startswith("cuda") else None
    whole = stats.total and stats.total - (stats.free or 0)
    return [peak if sys.platform == "darwin" else 1024 * peak, stats.reserved, own, whole]


def show_growth(make: Callable[[str, int], Work], device: str, count: int) -> None:
    table = Table(f"Growth on {device} after so many {make.__name__}", "Host", "Pool", "Own", "Device", "Seconds")
    work, done, start = make(device, count), FIRST_STEPS, time.perf_counter()
    work(range(done))
    first = in_use(device)
    for point in POINTS:
        work(range(done, done := max(int(point * count), done)))
        pairs = zip(first, in_use(device), strict=True)
        growth = [None if then is None or now is None else (now - then) / 1e6 for then, now in pairs]
        table.row(f"{done:,}", *growth, time.perf_counter() - start)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="run only the rows whose name contains one of these")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--launches", type=int, default=1_000_000)
    parser.add_argument("--compiles", type=int, default=10_000)
    parser.add_argument("--helpers", type=int, help="processes that compile ahead: by default 3 on a GPU, and else 0")
    options = parser.parse_args()
    helpers = 3 * (options.device != "cpu") if options.helpers is None else options.helpers
    for work, count in (launches, options.launches), (compiles, options.compiles):
        if wanted(work.__name__, options.filters):
            jobs: list[tuple[Any, ...]] = [(show_growth, work, options.device, max(count, FIRST_STEPS))]
            jobs += [
                (help_to_compile, options.device, count, k, 1 + helpers) for k in range(helpers * (work is compiles))
            ]
            with empty_cache() as cache, ThreadPoolExecutor(len(jobs)) as threads:
                list(threads.map(lambda job: in_fresh_process(cache, {}, *job), jobs))
    return 0


if __name__ == "__main__":
    sys.exit(main())
