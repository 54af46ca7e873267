"""The jobs on which `cb.ops` is timed. Each family's module has:

- `table(inputs)`, which yields its headline jobs;
- `draw(inputs)`, which gives a job of a random operation, shape, axis and type;
- `small(inputs)`, which yields a job for each operation that is too small to be more than a launch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

FLOATS = (torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64)
INTEGERS = (torch.int32, torch.int64, torch.uint8)
_ABOUT, _FEW_ROUNDINGS = 1.05, 4e-7
_CPU_SHRINK = 16  # how much smaller than a GPU's the CPU's arrays are


class Job(NamedTuple):
    name: str
    inputs: tuple[Any, ...]  # torch tensors
    ours: Callable[..., Any]
    torch: Callable[..., Any]  # on inputs in `f64`, it is also the reference
    numpy: Callable[..., Any] | None = None  # for NumPy's arrays and CuPy's
    target: float | None = None  # µs on an H100
    tolerance: float = 0.0  # beyond the rounding of the result's type
    is_right: Callable[..., bool] | None = None  # of the result and the inputs, where the reference will not do
    compiles: bool = False  # whether torch.compile is a peer too
    triton: Callable[..., Any] | None = None


class Inputs:
    """Makes random tensors on a device."""

    def __init__(self, device: str, seed: int = 0) -> None:
        self.device, self.rng = device, np.random.default_rng(seed)

    def __call__(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        if dtype.is_floating_point:
            return torch.randn(shape, dtype=dtype, device=self.device)
        return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max, shape, dtype=dtype, device=self.device)

    def large(self, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Of this shape on a GPU. On the CPU, its first axis that is long enough is shorter."""
        axis = next((k for k, n in enumerate(shape) if n >= 4 * _CPU_SHRINK and self.device == "cpu"), None)
        return self(*(n // _CPU_SHRINK if k == axis else n for k, n in enumerate(shape)), dtype=dtype)

    def choose(self, options: Sequence[Any]) -> Any:
        return options[int(self.rng.integers(len(options)))]

    def extent(self, least: int, most: int) -> int:
        """Between these powers of two. It is one of them, a multiple of 8, or any number."""
        exact = 2 ** self.rng.uniform(least, most)
        return int(
            self.choose(
                [2 ** round(math.log2(exact)), math.ceil(exact / 8) * 8 if exact > 8 else round(exact), round(exact)]
            )
        )

    def any_shape(self, types: Sequence[torch.dtype] = FLOATS) -> torch.Tensor:
        """Of one to four axes, some of round extents, and now and then permuted."""
        bits = self.rng.uniform(16, 27 - math.log2(_CPU_SHRINK) * (self.device == "cpu"))
        exponents = bits * self.rng.dirichlet([1.0] * self.choose([1, 2, 2, 2, 3, 3, 4]))
        x = self(*(max(2, round(2 ** self.choose([e, round(e)]))) for e in exponents), dtype=self.choose(types))
        return x.permute(*self.rng.permutation(x.ndim)) if self.rng.random() < 0.2 else x


def as_accurate(theirs: Callable[..., torch.Tensor], last: int = 0) -> Callable[..., bool]:
    """A test that a result is about as near to `f64`'s as torch's is, or is within a few roundings of `f32`.

    Of the first `last` inputs, it takes only the last of the batch.
    """

    def is_right(found: torch.Tensor, *inputs: torch.Tensor) -> bool:
        exact = theirs(*((x[-1:] if k < last else x).double() for k, x in enumerate(inputs)))
        ours, peers = ((x[-len(exact) :].double() - exact).norm() / exact.norm() for x in (found, theirs(*inputs)))
        noise = 2 / math.sqrt(exact.numel())  # in a small sample
        return bool(ours <= max((_ABOUT + noise) * peers, _FEW_ROUNDINGS))

    return is_right


def label(operation: str, x: torch.Tensor, *details: object) -> str:
    type, shape = str(x.dtype).removeprefix("torch."), "x".join(map(str, x.shape))
    return " ".join(map(str, [operation, type, shape, *["permuted"] * (not x.is_contiguous()), *details]))
