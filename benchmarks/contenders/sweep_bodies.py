"""Everyday kernels, each as the work of one index. cubelet and numba compile the same functions.

Constants are `f32`, because numba would otherwise compute in 64 bits.
"""

import math

from numpy import float32 as f32
from numpy import uint32 as u32

import cubelet as cb


def add(array, index, value):
    cb.atomic.add(array, index, value)


def at(image, i, j):
    return image[min(max(i, 0), image.shape[0] - 1), min(max(j, 0), image.shape[1] - 1)]


def middle(a, b, c):
    return max(min(a, b), min(max(a, b), c))


def scrambled(key):
    key = u32(u32(key ^ (key >> 16)) * u32(0x85EBCA6B))
    key = u32(u32(key ^ (key >> 13)) * u32(0xC2B2AE35))
    return u32(key ^ (key >> 16))


def below(x):
    return f32(0.5) * (f32(1) + math.erf(x * f32(0.70710678)))


HELPERS = at, middle, scrambled, below


def convolve(i, j, x, weights, out):
    total = f32(0)
    for a in range(5):
        for b in range(5):
            total += weights[a, b] * at(x, i + a - 2, j + b - 2)
    out[i, j] = total


def convolve_any(i, j, x, weights, out):
    total, height, width = f32(0), weights.shape[0], weights.shape[1]
    for a in range(height):
        for b in range(width):
            total += weights[a, b] * at(x, i + a - height // 2, j + b - width // 2)
    out[i, j] = total


def filter_signal(i, x, taps, out):
    total = f32(0)
    for k in range(len(taps)):
        total += taps[k] * x[i + k]
    out[i] = total


def median(i, j, x, out):
    a = middle(at(x, i - 1, j - 1), at(x, i - 1, j), at(x, i - 1, j + 1))
    b = middle(at(x, i, j - 1), at(x, i, j), at(x, i, j + 1))
    out[i, j] = middle(a, b, middle(at(x, i + 1, j - 1), at(x, i + 1, j), at(x, i + 1, j + 1)))


def life(i, j, x, out):
    count = 0
    for a in range(-1, 2):
        for b in range(-1, 2):
            count += x[(i + a) % x.shape[0], (j + b) % x.shape[1]]
    out[i, j] = count == 3 or (count == 4 and x[i, j] == 1)


def diffuse(i, j, k, x, out):
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1 and 0 < k < x.shape[2] - 1:
        around = x[i - 1, j, k] + x[i + 1, j, k] + x[i, j - 1, k] + x[i, j + 1, k] + x[i, j, k - 1] + x[i, j, k + 1]
        out[i, j, k] = f32(0.4) * x[i, j, k] + f32(0.1) * around
    else:
        out[i, j, k] = 0


def rotate(i, j, x, out):
    u, v = f32(0.875) * f32(i) + f32(0.125) * f32(j), f32(0.875) * f32(j) - f32(0.125) * f32(i)
    a, b = int(math.floor(u)), int(math.floor(v))  # noqa: RUF046 (numba-cuda's floor is a float)
    s, t = u - f32(a), v - f32(b)
    top = at(x, a, b) + t * (at(x, a, b + 1) - at(x, a, b))
    bottom = at(x, a + 1, b) + t * (at(x, a + 1, b + 1) - at(x, a + 1, b))
    out[i, j] = top + s * (bottom - top)


def pool(i, j, x, out):
    out[i, j] = max(x[2 * i, 2 * j], x[2 * i, 2 * j + 1], x[2 * i + 1, 2 * j], x[2 * i + 1, 2 * j + 1])


def enlarge(i, j, x, out):
    out[i, j] = x[i // 2, j // 2]


def to_rgb(i, j, luma, chroma, out):
    y, u, v = 298 * (luma[i, j] - 16), chroma[i // 2, j // 2, 0] - 128, chroma[i // 2, j // 2, 1] - 128
    out[i, j, 0] = min(max((y + 409 * v) >> 8, 0), 255)
    out[i, j, 1] = min(max((y - 100 * u - 208 * v) >> 8, 0), 255)
    out[i, j, 2] = min(max((y + 516 * u) >> 8, 0), 255)


def look_up(i, x, table, out):
    out[i] = table[x[i]]


def embed(i, j, ids, table, out):
    out[i, j] = table[ids[i], j]


def sparse_product(i, starts, columns, values, x, out):
    total = f32(0)
    for k in range(starts[i], starts[i + 1]):
        total += values[k] * x[columns[k]]
    out[i] = total


def visit(i, starts, targets, levels, out):
    if levels[i] == 1:
        for k in range(starts[i], starts[i + 1]):
            if levels[targets[k]] > 1:
                out[targets[k]] = 2


def push(i, sources, targets, ranks, out):
    add(out, targets[i], ranks[sources[i]])


def hash_keys(i, keys, out):
    out[i] = scrambled(keys[i])


def probe(i, keys, slots, out):
    slot = int(scrambled(keys[i])) & (len(slots) - 1)
    while slots[slot] != keys[i] and slots[slot] != 0:
        slot = (slot + 1) & (len(slots) - 1)
    out[i] = slot


def search(i, x, edges, out):
    low, high = 0, len(edges)
    while low < high:
        half = (low + high) // 2
        if edges[half] < x[i]:
            low = half + 1
        else:
            high = half
    out[i] = low


def hit_spheres(i, rays, spheres, out):
    nearest, which = f32(1e30), -1
    for k in range(len(spheres)):
        along = rays[i, 0] * spheres[k, 0] + rays[i, 1] * spheres[k, 1] + rays[i, 2] * spheres[k, 2]
        inside = along * along - spheres[k, 3]
        if inside > 0:
            distance = along - math.sqrt(inside)
            if distance < nearest:
                nearest, which = distance, k
    out[i] = which


def solve(i, m, b, out):
    c0 = m[i, 1, 1] * m[i, 2, 2] - m[i, 1, 2] * m[i, 2, 1]
    c1 = m[i, 1, 2] * m[i, 2, 0] - m[i, 1, 0] * m[i, 2, 2]
    c2 = m[i, 1, 0] * m[i, 2, 1] - m[i, 1, 1] * m[i, 2, 0]
    scale = f32(1) / (m[i, 0, 0] * c0 + m[i, 0, 1] * c1 + m[i, 0, 2] * c2)
    for k in range(3):
        p, q, total = (k + 1) % 3, (k + 2) % 3, f32(0)
        for row in range(3):
            r, s = (row + 1) % 3, (row + 2) % 3
            total += b[i, row] * (m[i, r, p] * m[i, s, q] - m[i, r, q] * m[i, s, p])
        out[i, k] = total * scale


def substitute(j, lower, b, out):
    x = f32(0)
    for i in range(len(b)):
        x = b[i, j] - lower[i, j] * x
        out[i, j] = x


def row_distances(i, x, query, out):
    total = f32(0)
    for k in range(x.shape[1]):
        total += (x[i, k] - query[k]) * (x[i, k] - query[k])
    out[i] = total


def row_softmax(i, x, out):
    top, total = f32(-1e30), f32(0)
    for k in range(x.shape[1]):
        top = max(top, x[i, k])
    for k in range(x.shape[1]):
        total += math.exp(x[i, k] - top)
    for k in range(x.shape[1]):
        out[i, k] = math.exp(x[i, k] - top) / total


def multiply(i, j, a, b, out):
    out[i, j] = 0
    for k in range(a.shape[1]):
        out[i, j] += a[i, k] * b[k, j]


def all_distances(i, j, x, y, out):
    total = f32(0)
    for k in range(x.shape[1]):
        total += abs(x[i, k] - y[j, k])
    out[i, j] = total


def price(i, spot, strike, years, out):
    spread = f32(0.3) * math.sqrt(years[i])
    d = (math.log(spot[i] / strike[i]) + f32(0.065) * years[i]) / spread
    out[i] = spot[i] * below(d) - strike[i] * math.exp(f32(-0.02) * years[i]) * below(d - spread)


def bounce(i, places, speeds, out):
    for k in range(3):
        place = places[i, k] + f32(0.125) * speeds[i, k]
        out[i, k] = -place if place < 0 else place


def turn_pairs(i, j, x, angles, out):
    cos, sin = angles[i % len(angles), j, 0], angles[i % len(angles), j, 1]
    out[i, 2 * j] = x[i, 2 * j] * cos - x[i, 2 * j + 1] * sin
    out[i, 2 * j + 1] = x[i, 2 * j] * sin + x[i, 2 * j + 1] * cos


def blend(i, x, y, out):
    out[i] = f32(0.25) * x[i] + y[i]
