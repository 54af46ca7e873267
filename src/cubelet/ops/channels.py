"""Moves a few channels from last to first on a GPU, through shared memory, so that both sides move in whole lines."""

from __future__ import annotations

import math

import cubelet as cb
from cubelet import Array, Const, Tensor, cube, unit

from ..lang.memory import WIDEST_ACCESS
from .host import layouts
from .host.plan import Plan

LARGE = 1 << 20  # bytes, which are worth a kernel for each number of channels
_MOST_CHANNELS = 48
_UNITS, _LOADS, _LEAST_GROUPS, _LEAST_CUBES = 256, 4, 32, 4  # the last for each picture
_WORDS = WIDEST_ACCESS // 4  # in a vector


@cb.kernel
def _separate(words: Tensor, out: Tensor, channels: Const[int], groups: Const[int]) -> None:
    """Each picture is a row of `words`. A cube takes so many groups of pixels, each a vector's worth in `out`."""
    width = WIDEST_ACCESS // out.itemsize
    picture, part = divmod(cube.pos, -(-out.shape[2] // (groups * width)))
    source = words[picture].view(cb.vector(cb.u32, _WORDS))
    places = [k + unit.pos for k in range(0, groups * channels, cube.size)]
    stage = cb.shared((groups, _WORDS * channels + 1), cb.u32)  # whose odd length keeps lanes to different banks
    for place, loaded in [(k, source[min(part * groups * channels + k, len(source) - 1)]) for k in places]:
        if place < groups * channels:
            for k, word in enumerate(loaded):
                stage[place // channels, place % channels * _WORDS + k] = word
    cube.sync()
    items, target = stage.view(out.dtype), out[picture].view(cb.vector(out.dtype, width))
    for channel, group in [divmod(place, groups) for place in places]:
        if channel < channels and part * groups + group < target.shape[1]:
            target[channel, part * groups + group] = [items[group, k * channels + channel] for k in range(width)]


def separated(plan: Plan, x: Array, out: Array) -> bool:
    """Copies (pictures, channels, pixels) if only `x` has its channels last in memory, and says whether it did."""
    if plan.on_cpu or x.ndim not in (2, 3) or x.nbytes < LARGE or x.dtype.size > 4:
        return False
    x, out = (layouts.broadcast(each, (1, *each.shape)[-3:]) for each in (x, out))
    (pictures, channels, pixels), size = x.shape, x.dtype.size
    if channels > _MOST_CHANNELS or x.strides[1:] != (size, channels * size) or out.strides[2] != size:
        return False
    groups = max(layouts.power_of_two(_LOADS * _UNITS // channels + 1) // 2, _LEAST_GROUPS)
    cubes = layouts.ceil_div(pixels * size, groups * WIDEST_ACCESS)
    steps = x.pointer, x.strides[0], out.pointer, *out.strides[:2], pixels * size
    if suits := cubes >= _LEAST_CUBES and not math.gcd(*steps) % WIDEST_ACCESS:
        words = layouts.view(x, (pictures, pixels * channels * size // 4), (x.strides[0], 4), dtype=cb.u32)
        plan.launch(_separate, cb.grid(pictures * cubes, _UNITS), words, out, channels, groups)
    return suits
