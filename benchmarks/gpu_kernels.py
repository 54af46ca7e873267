"""Time plain kernels on a GPU, in cubelet and in numba-cuda, and check their results against torch.

A time is the median between two events, with the L2 cache flushed before each launch. The floor is the bytes that the
kernel has to move, at the speed of a large copy in the same run. The targets are for an H100.
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from common import WRONG, Cell, Table, agrees, attempt, ratio, read_filters, versions, wanted

DEVICE = "cuda"
LENGTH, SIDE, BODIES = 1 << 27, 8192, 65536
FLUSH_BYTES = 256 << 20
BUDGET = 50_000  # µs of launches for each figure
REST = 0.05  # seconds, so that no figure starts with clocks that the work before it has lowered
LEAST_REPEATS, MOST_REPEATS = 3, 100
TOOLS = ("gpu_cubelet", "gpu_numba")


class Job(NamedTuple):
    extents: tuple[int, ...]
    inputs: tuple[Any, ...]
    output: torch.Tensor  # as it is before the launch
    expected: torch.Tensor
    tolerance: float = 0.0
    output_passes: int = 1  # how often it has to cross the memory bus


def normal(*shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def integers(low: int, high: int, *shape: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.randint(low, high, shape, dtype=dtype, device=DEVICE)


def saxpy() -> Job:
    x, y = normal(LENGTH), normal(LENGTH)
    return Job((LENGTH,), (2.5, x), y, 2.5 * x.double() + y, 1e-6, output_passes=2)


def gelu() -> Job:
    x, out = (normal(LENGTH, dtype=torch.float16) for _ in range(2))
    return Job((LENGTH,), (x,), out, torch.nn.functional.gelu(x.double()), 1e-3)


def grey() -> Job:
    rgb, out = integers(0, 256, SIDE, SIDE, 3, dtype=torch.uint8), integers(0, 256, SIDE, SIDE, dtype=torch.uint8)
    red, green, blue = rgb.int().unbind(2)
    return Job((SIDE, SIDE), (rgb,), out, (77 * red + 150 * green + 29 * blue) >> 8)


def stencil() -> Job:
    x, out = normal(SIDE, SIDE), normal(SIDE, SIDE)
    u, expected = x.double(), out.double()
    expected[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]
    return Job((SIDE, SIDE), (x,), out, expected, 1e-5)


def transpose() -> Job:
    x = normal(SIDE, SIDE)
    return Job((SIDE, SIDE), (x,), normal(SIDE, SIDE), x.T)


def atomic_sum() -> Job:
    x = integers(-3, 4, LENGTH, dtype=torch.float32)  # whole numbers, so that the sum is exact in any order
    return Job((LENGTH,), (x,), x.new_zeros(1), x.sum(dtype=torch.float64))


def histogram() -> Job:
    x = integers(0, 256, LENGTH, dtype=torch.uint8)
    return Job((LENGTH,), (x,), x.new_zeros(256, dtype=torch.int32), torch.bincount(x, minlength=256))


def tree_sum() -> Job:
    x = normal(LENGTH)
    return Job((LENGTH,), (x,), normal(LENGTH // 256), x.view(-1, 256).sum(1, dtype=torch.float64), 1e-5)


def nbody() -> Job:
    bodies = 255 * torch.rand(BODIES, 4, device=DEVICE)
    places, masses = bodies[:, :3].double(), bodies[:, 3:].double()

    def accelerations(some: torch.Tensor) -> torch.Tensor:
        apart = places - some[:, None]
        return (apart * masses * (apart.square().sum(2, keepdim=True) + 1e-3) ** -1.5).sum(1)

    expected = torch.cat([accelerations(some) for some in places.split(512)])
    return Job((BODIES,), (bodies,), normal(BODIES, 3), expected, 1e-3)


ROWS: list[tuple[str, Callable[[], Job], int]] = [
    ("saxpy f32 2^27", saxpy, 540),
    ("GELU f16 2^27", gelu, 205),
    ("RGB to grey u8 8192²", grey, 105),
    ("5-point stencil f32 8192²", stencil, 195),
    ("transpose f32 8192²", transpose, 205),
    ("sum by atomic add f32 2^27", atomic_sum, 220),
    ("histogram by atomic add u8 2^27", histogram, 150),
    ("shared-memory tree sum f32 2^27", tree_sum, 400),
    ("n-body f32 65536", nbody, 6800),
]


def microseconds(launch: Callable[[], object]) -> float:
    flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=DEVICE)

    def times(repeats: int) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(repeats)]
        for start, end in events:
            flush.zero_()
            start.record()
            launch()
            end.record()
        torch.cuda.synchronize()
        return [1e3 * start.elapsed_time(end) for start, end in events]

    torch.cuda.synchronize()
    time.sleep(REST)
    [_, estimate] = times(2)
    return statistics.median(times(min(max(LEAST_REPEATS, int(BUDGET / estimate)), MOST_REPEATS)))


def copy_bytes_per_microsecond() -> float:
    source, copy = normal(2 * LENGTH), normal(2 * LENGTH)
    return 2 * int(source.nbytes) / microseconds(lambda: copy.copy_(source))


def measure(tool: str, kernel: str, job: Job) -> Cell:
    kernels, output = importlib.import_module(f"contenders.{tool}"), job.output.clone()
    launch = kernels.bind(kernel, job.extents, (*job.inputs, output))
    launch()
    kernels.wait()
    return microseconds(launch) if agrees(output, job.expected, job.tolerance) else WRONG


def run_row(make: Callable[[], Job], target: int, bandwidth: float) -> list[Cell]:
    job = make()
    moved = sum(each.nbytes for each in job.inputs if torch.is_tensor(each)) + job.output_passes * job.output.nbytes
    ours, numba = (attempt(f"{make.__name__} in {tool}", measure, tool, make.__name__, job) for tool in TOOLS)
    return [ours, numba, None if make is nbody else moved / bandwidth, target, ratio(ours, target), ratio(numba, ours)]


def main() -> int:
    filters = read_filters(__doc__)
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs an NVIDIA GPU, and a build of torch for CUDA")
    torch.manual_seed(0)
    bandwidth = copy_bytes_per_microsecond()
    print(f"{torch.cuda.get_device_name()}, copying {bandwidth / 1e6:.2f} TB/s;", versions("torch", "numba-cuda"))
    table = Table("Kernel, µs", "cubelet", "numba-cuda", "floor", "target", "cubelet / target", "numba / cubelet")
    for name, make, target in ROWS:
        if wanted(name, filters) or wanted(make.__name__, filters):
            cells = attempt(name, run_row, make, target, bandwidth)
            table.row(name, *([cells] if isinstance(cells, str) else cells))
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
