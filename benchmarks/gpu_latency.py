"""Time what a kernel's author waits for on a GPU, in cubelet and its peers. Filters choose among the tools.

Each tool runs in a fresh process with an empty disk cache, and then in another with the cache that it filled. The
import is the time beyond NumPy's. A kernel's time runs from its definition to the end of its first launch, on a device
that is already open. A launch is the host's time, with the launch shape written out as a user would write it.
"""

import statistics
import sys
from typing import Any

import numpy as np
from common import import_numba_cuda, read_filters, seconds, versions, wanted
from latency import Launch, Session, Tool, cubelet_session, importing, report

UNITS = 256
CUDA_SOURCE = """
extern "C" __global__ void add(const float* x, const float* y, float* out, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = x[i] + y[i] + %d;
}
"""


def torch_arrays(x: Any, y: Any) -> list[Any]:
    import torch

    return [torch.from_numpy(each).cuda() for each in (x, y, np.zeros_like(x))]


def cupy_arrays(x: Any, y: Any) -> list[Any]:
    import cupy

    return [cupy.asarray(each) for each in (x, y, np.zeros_like(x))]


def cubelet_on_torch(x: Any, y: Any) -> Session:
    x, y, out = torch_arrays(x, y)
    return cubelet_session(x, y, out, out.cpu)


def cubelet_on_cupy(x: Any, y: Any) -> Session:
    x, y, out = cupy_arrays(x, y)
    return cubelet_session(x, y, out, out.get)


def cubelet_on_its_own(x: Any, y: Any) -> Session:
    import cubelet as cb

    x, y, out = (cb.asarray(each, device="cuda") for each in (x, y, np.zeros_like(x)))
    return cubelet_session(x, y, out, out.numpy)


def with_triton(x: Any, y: Any) -> Session:
    import torch
    from contenders.gpu_triton import add

    x, y, out = torch_arrays(x, y)
    n, grid = len(x), (len(x) // UNITS,)
    return Session(lambda k: lambda: add[grid](x, y, out, n, k), torch.cuda.synchronize, out.cpu)


def with_numba(x: Any, y: Any) -> Session:
    from contenders.gpu_numba import adder, cuda

    x, y, out = map(cuda.to_device, (x, y, np.zeros_like(x)))
    return Session(lambda k: adder(k, x, y, out), cuda.synchronize, out.copy_to_host)


def with_cupy(x: Any, y: Any) -> Session:
    import cupy

    x, y, out = cupy_arrays(x, y)
    n, grid = len(x), (len(x) // UNITS,)

    def define(k: int) -> Launch:
        add = cupy.RawKernel(CUDA_SOURCE % k, "add")
        return lambda: add(grid, (UNITS,), (x, y, out, n))

    return Session(define, cupy.cuda.Device().synchronize, out.get)


def with_torch(x: Any, y: Any) -> Session:
    import torch

    x, y, out = torch_arrays(x, y)

    def define(k: int) -> Launch:
        return (lambda: torch.add(x, y + k, out=out)) if k else (lambda: torch.add(x, y, out=out))

    return Session(define, torch.cuda.synchronize, out.cpu)


TOOLS = [
    Tool("cubelet, torch tensors", importing("cubelet"), cubelet_on_torch),
    Tool("cubelet, CuPy arrays", importing("cubelet"), cubelet_on_cupy, cached=False),
    Tool("cubelet, its own arrays", importing("cubelet"), cubelet_on_its_own),
    Tool("Triton", importing("triton.language"), with_triton),
    Tool("numba-cuda", import_numba_cuda, with_numba),
    Tool("CuPy, in CUDA C", importing("cupy"), with_cupy),
    Tool("torch.add, precompiled", importing("torch"), with_torch, cached=False),
]


def empty_kernel_ms() -> float:
    from cubelet.runtime.cuda import nvrtc

    source, options = (
        'extern "C" __global__ void f() {}',
        ["-arch=sm_90a", "--minimal", "--Ofast-compile=min", "--no-cache"],
    )
    return 1e3 * statistics.median(seconds(lambda: nvrtc.compile(source, options)) for _ in range(7))


def main() -> int:
    filters = read_filters(__doc__)
    print(versions("numpy", "torch", "triton", "numba-cuda", "cupy-cuda13x"))
    table = report([tool for tool in TOOLS if wanted(tool.name, filters)])
    table.row("Floor: NVRTC on an empty kernel", None, None, None, empty_kernel_ms(), None)
    table.row("Target", 50, 80, 12, 25, 4)
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
