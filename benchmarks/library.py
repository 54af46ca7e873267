"""Time `cb.ops` on torch tensors beside its peers, and check its results.

On a GPU the peers are torch, torch.compile or Triton, and CuPy, and a time is the median between two events, with
the L2 cache flushed. On the CPU they are torch and NumPy, and a time is the least of several. The floor is the inputs'
and results' bytes at the speed of a large copy in the same run.
"""

import argparse
import functools
import importlib
import pkgutil
import sys
import time
from collections.abc import Callable, Iterable
from typing import Any

import gpu_kernels
import jobs
import torch
from common import WRONG, Cell, Table, agrees, attempt, ratio, seconds, wanted
from jobs import Inputs, Job

FAMILIES = [module.name for module in pkgutil.iter_modules(jobs.__path__)]
CPU_ROUNDS, SMALL_CALLS = 5, 1000
SPINNING = 0.03  # seconds, after which the threads of the last library to run have left the cores


def tensors(result: Any) -> list[torch.Tensor]:
    return [each for each in (result if isinstance(result, tuple) else [result]) if torch.is_tensor(each)]


def is_right(job: Job, result: Any) -> bool:
    if job.is_right:
        return job.is_right(result, *job.inputs)
    expected = job.torch(*(x.double() if torch.is_tensor(x) and x.is_floating_point() else x for x in job.inputs))
    for mine, theirs in zip(tensors(result), tensors(expected), strict=True):
        if mine.shape != theirs.shape:
            return False
        if mine.is_floating_point():
            type = torch.finfo(mine.dtype)
            subnormal_gap = type.smallest_normal * type.eps
            if not agrees(mine.double(), theirs.to(mine.dtype).double(), job.tolerance + type.eps, subnormal_gap):
                return False
        elif not torch.equal(mine.long(), theirs.long()):
            return False
    return True


def microseconds(device: str, call: Callable[[], object]) -> float:
    call()
    if device == "cuda":
        return gpu_kernels.microseconds(call)
    time.sleep(SPINNING)
    first = seconds(call)
    return 1e6 * min(first, *(seconds(call) for _ in range(max(CPU_ROUNDS, min(int(SPINNING / first), 100)))))


def host_microseconds(device: str, call: Callable[[], object]) -> float:
    def batch() -> float:
        torch.cuda.synchronize() if device == "cuda" else None
        return seconds(lambda: [call() is None for _ in range(SMALL_CALLS // 5)])

    return 1e6 * min(batch() for _ in range(10)) / (SMALL_CALLS // 5)


def peers(job: Job, device: str, everyone: bool) -> list[Callable[[], object] | None]:
    """torch, torch.compile or Triton, and NumPy or CuPy."""
    calls: list[Callable[[], object] | None] = [functools.partial(job.torch, *job.inputs), None, None]
    if everyone and job.compiles and device == "cuda":
        torch.compiler.reset()
        calls[1] = functools.partial(torch.compile(job.torch, dynamic=False), *job.inputs)
    elif everyone and job.triton and device == "cuda":
        calls[1] = functools.partial(job.triton, *job.inputs)
    if job.numpy and (everyone or device == "cpu") and all(x.dtype != torch.bfloat16 for x in tensors(job.inputs)):
        library = importlib.import_module("cupy" if device == "cuda" else "numpy")
        calls[2] = functools.partial(
            job.numpy, *(library.from_dlpack(x) if torch.is_tensor(x) else x for x in job.inputs)
        )
    return calls


def measure(job: Job, options: argparse.Namespace, bandwidth: float) -> list[Cell]:
    timed = functools.partial(host_microseconds if options.small else microseconds, options.device)
    result = job.ours(*job.inputs)
    moved = sum(x.nbytes for x in (*tensors(job.inputs), *tensors(result)))
    ours = timed(functools.partial(job.ours, *job.inputs)) if is_right(job, result) else WRONG
    theirs = [call and attempt(job.name, timed, call) for call in peers(job, options.device, options.all_peers)]
    best = min((cell for cell in theirs if isinstance(cell, float)), default=None)
    target = job.target if options.device == "cuda" else None
    return [ours, *theirs, None if options.small else moved / bandwidth, target, ratio(best, ours)]


def chosen_jobs(options: argparse.Namespace) -> Iterable[Job]:
    families = [importlib.import_module(f"jobs.{name}") for name in options.family or FAMILIES]
    if options.draw:
        seeds = range(options.seed, options.seed + options.draw)
        return (families[seed % len(families)].draw(Inputs(options.device, seed)) for seed in seeds)
    return (job for each in families for job in (each.small if options.small else each.table)(Inputs(options.device)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("filters", nargs="*", help="run only the rows whose name contains one of these")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--family", choices=FAMILIES, action="append")
    parser.add_argument("--draw", type=int, metavar="N", help="N random operations, shapes, axes and types")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small", action="store_true", help="the host's time for a tiny call")
    parser.add_argument("--all-peers", action="store_true", help="on a GPU, also torch.compile, Triton and CuPy")
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    source = torch.ones(1 << (28 if options.device == "cuda" else 24), device=options.device)
    bandwidth = 2 * source.nbytes / microseconds(options.device, functools.partial(source.clone().copy_, source))
    columns = "cubelet", "torch", "compiled", "CuPy" if options.device == "cuda" else "NumPy", "floor", "target"
    table = Table("Job, µs", *columns, "best peer / cubelet")
    for job in chosen_jobs(options):
        if wanted(job.name, options.filters):
            cells = attempt(job.name, measure, job, options, bandwidth)
            table.row(job.name, *([cells, *[None] * 6] if isinstance(cells, str) else cells))
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
