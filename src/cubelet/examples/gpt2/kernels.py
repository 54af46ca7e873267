"""The kernels for one token. Each is short, so it loads its weights while the one before it is still running."""

import math
from typing import Any

import cubelet as cb
from cubelet import Const, Tensor, absolute, cube, ops, plane, unit

from .weights import Linear

HEAD, LANES = 64, 8  # the numbers in a head, and the units that share one key


def gelu(x: float) -> float:
    """GPT-2's own, with its tanh written as an exponential."""
    return x / (1 + math.exp(-math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)))


@cb.kernel
def advance(choice: Tensor | None, tokens: Tensor, position: Tensor) -> None:
    """To the next token, which is the `choice` if there is one."""
    cb.wait_for_previous()
    position[()] += 1
    if choice is not None:
        tokens[position[()]] = choice[()]


@cb.kernel
def embed(tokens: Tensor, position: Tensor, words: Tensor, places: Tensor, x: Tensor) -> None:
    cb.wait_for_previous()
    k, at = absolute.pos, position[()]
    x[k] = float(words[tokens[at], k]) + places[at, k]


def _share(row: Tensor, depth: int, width: int) -> cb.Vector:
    """This lane's numbers of a row, which its plane reads `width` at a time."""
    runs = row.view(cb.vector(row.dtype, width))
    return cb.Vector([v for k in range(0, depth // width, plane.size) for v in runs[k + plane.lane]])


def _normalised(x: Any, depth: int, eps: float) -> Any:
    x -= plane.sum(sum(x)) * (1 / depth)
    return x * cb.rsqrt(plane.sum(cb.dot(x, x)) * (1 / depth) + eps)


@cb.kernel
def linear(
    x: Tensor, layer: Linear, out: Tensor, finish: Any, position: Tensor | None, depth: Const[int], rows: Const[int]
) -> None:
    """Each plane finds so many `rows` of the result. With a `position`, they go in that row of `out`."""
    width = 1 if cb.target.family == "cpu" else math.gcd(depth // plane.size, cb.widest(layer.weights))
    result, first = out if position is None else out[position[()]], (cube.pos * plane.count + plane.pos) * rows

    def fetch(row: int) -> tuple[Any, ...]:
        at = min(row, len(result) - 1)
        old = result[at] if plane.lane == 0 and at == row else 0
        return _share(layer.weights[at], depth, width), layer.bias[at], old

    def store(row: int, weights: Any, bias: float, old: float) -> None:
        product = plane.sum(cb.dot(weights, inputs))
        if plane.lane == 0:
            result[row] = finish(product, bias, old)

    ahead = fetch(first)
    cb.wait_for_previous()
    inputs = _share(x, depth, width)
    if layer.eps is not None:
        inputs = _normalised(inputs, depth, layer.eps)
    if first < len(result):
        store(first, *ahead)
    for row in range(first + 1, min(first + rows, len(result))):
        store(row, *fetch(row))


@cb.kernel
def attend(cache: Tensor, position: Tensor, out: Tensor) -> None:
    """A cube for each head, whose rows of units share out the keys. `cache` is (tokens, 3, heads, HEAD)."""
    parts, head, last = cube.dim[1], cube.pos, position[()]
    totals, sums = cb.shared(parts, cb.f32), cb.shared((parts, HEAD), cb.f32)
    for j in range(unit.pos, last, cube.size):
        cb.prefetch(cache[j, 1, head])
        cb.prefetch(cache[j, 2, head])
    cb.wait_for_previous()

    queries, keys, values = (cache[:, k, head].view(cb.vector(cache.dtype, HEAD // LANES))[:, unit.x] for k in range(3))
    query = cb.f32(queries[last]) / math.sqrt(HEAD)
    top, total, mix = -math.inf, 0.0, cb.vector(cb.f32, HEAD // LANES)(0)
    for j in range(unit.y, last + 1, parts):
        score, value = cb.dot(query, keys[j]), values[j]
        for mask in (1, 2, 4):
            score += plane.shuffle_xor(score, mask)
        earlier, top = top, max(top, score)
        shrink, weight = math.exp(earlier - top), math.exp(score - top)
        total, mix = total * shrink + weight, mix * shrink + weight * value

    shrink = math.exp(top - ops.cube_reduce(top, max))
    sums[unit.y].view(cb.vector(cb.f32, len(mix)))[unit.x] = mix * shrink
    if unit.x == 0:
        totals[unit.y] = total * shrink
    cube.sync()
    for k in range(unit.pos, HEAD, cube.size):
        out[head * HEAD + k] = sum(sums[:, k]) / sum(totals)


@cb.kernel
def add_noise(logits: Tensor, position: Tensor, temperature: float, seed: int) -> None:
    """After this, the greatest logit is a draw from their softmax: Gumbel's trick."""
    i = cb.index()
    logits[i] -= temperature * math.log(-math.log(ops.random.uniform_at(seed, position[()] * len(logits) + i)))
