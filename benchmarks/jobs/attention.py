"""Attention. On a GPU, torch is told to prefer cuDNN, its quickest."""

import functools
from collections.abc import Iterator

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from cubelet import ops

from . import Inputs, Job, as_accurate

BACKENDS = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attention(
    inputs: Inputs, sizes: tuple[int, ...], causal: bool, target: float | None = None, type: torch.dtype | None = None
) -> Job:
    batch, heads, shared, queries, keys, depth = sizes
    type = type or (torch.bfloat16 if inputs.device == "cuda" else torch.float32)
    given = [inputs(batch, *shape, depth, dtype=type) for shape in ((heads, queries), (shared, keys), (shared, keys))]

    def theirs(*given: torch.Tensor) -> torch.Tensor:
        with sdpa_kernel(BACKENDS, set_priority=True):
            return torch.nn.functional.scaled_dot_product_attention(*given, is_causal=causal, enable_gqa=heads > shared)

    name = f"attention {str(type)[6:]} b{batch} h{heads}/{shared} q{queries} k{keys} d{depth}{' causal' * causal}"
    ours = functools.partial(ops.attention, causal=causal)
    return Job(name, tuple(given), ours, theirs, None, target, is_right=as_accurate(theirs, last=3))


def table(inputs: Inputs) -> Iterator[Job]:
    if inputs.device == "cpu":
        for queries, causal in (1024, False), (1024, True), (1, False):
            yield attention(inputs, (1, 8, 8, queries, 1024, 64), causal)
        return
    yield attention(inputs, (4, 16, 16, 4096, 4096, 128), False, 800)
    yield attention(inputs, (4, 16, 16, 4096, 4096, 128), True, 450)
    yield attention(inputs, (8, 12, 12, 1024, 1024, 64), True, 45)
    yield attention(inputs, (8, 32, 32, 1, 8192, 128), False, 362)


def draw(inputs: Inputs) -> Job:
    is_large, shared = inputs.device == "cuda", inputs.choose([1, 2, 4, 8])
    heads, keys = shared * inputs.choose([1, 1, 2, 4]), inputs.extent(6, 12 if is_large else 9)
    queries = inputs.choose([keys, keys, inputs.extent(0, 10), 1])
    batch, depth = inputs.extent(0, 4 if is_large else 1), inputs.choose([32, 64, 64, 80, 96, 128, 128, 256])
    causal = queries == keys and inputs.choose([False, True])
    type = inputs.choose([None, torch.float16 if is_large else None])
    return attention(inputs, (batch, heads, shared, queries, keys, depth), causal, type=type)


def small(inputs: Inputs) -> Iterator[Job]:
    yield attention(inputs, (1, 2, 2, 16, 16, 32), False)
