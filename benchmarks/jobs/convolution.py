"""Convolutions. cuDNN searches for its quickest kernel, and may not use TF32 for `f32`."""

import functools
from collections.abc import Iterator

import torch

from cubelet import ops

from . import Inputs, Job, as_accurate

torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False


def convolution(
    inputs: Inputs,
    sizes: tuple[int, ...],
    groups: int = 1,
    target: float | None = None,
    stride: int = 1,
    is_last: bool = True,
) -> Job:
    (batch, channels, side, filters, taps), type = sizes, torch.bfloat16 if inputs.device == "cuda" else torch.float32
    order = torch.channels_last if is_last else torch.contiguous_format
    shapes = (batch, channels, side, side), (filters, channels // groups, taps, taps)
    given = tuple(inputs(*shape, dtype=type).contiguous(memory_format=order) for shape in shapes)
    ours, theirs = (
        functools.partial(each.conv2d, stride=stride, padding=taps // 2, groups=groups) for each in (ops, torch)
    )
    axes = "NHWC" if is_last else "NCHW"
    name = f"conv {taps}x{taps}/{stride} {batch}x{channels}x{side}x{side} to {filters}, {groups} groups, {axes}"
    return Job(name, given, ours, theirs, None, target, is_right=as_accurate(theirs, last=1))


def table(inputs: Inputs) -> Iterator[Job]:
    sizes = 64 if inputs.device == "cuda" else 1, 256, 56, 256, 3
    yield from (convolution(inputs, sizes, 1, 300), convolution(inputs, sizes, 256, 80))


def draw(inputs: Inputs) -> Job:
    side, channels = inputs.choose([(224, 3), (112, 32), (56, 64), (75, 96), (28, 128), (38, 192), (14, 256), (7, 512)])
    groups = inputs.choose([1, 1, 1, 1, channels, 4]) if channels > 3 else 1
    filters = channels if groups > 1 else inputs.choose([64, max(channels, 32), 2 * max(channels, 32)])
    batch = inputs.extent(0, 6 if inputs.device == "cuda" else 2)
    sizes = batch, channels, side, filters, inputs.choose([1, 3, 3, 3, 5, 7] if groups == 1 else [3, 3, 5, 7])
    return convolution(inputs, sizes, groups, None, inputs.choose([1, 1, 2]), inputs.choose([True, True, False]))


def small(inputs: Inputs) -> Iterator[Job]:
    yield convolution(inputs, (1, 16, 8, 16, 3))
