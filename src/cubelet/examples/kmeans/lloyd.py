"""Lloyd's algorithm.

Each cluster keeps the sum of its points as integers. Those add up the same in any order, so a run can be repeated
exactly, and an iteration has to touch the sums only for the points that changed cluster.
"""

import math
import operator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import cubelet as cb
from cubelet import Array, Const, DType, Tensor, cube, ops, plane

from .space import Frame, squared_distance

FEW_COLUMNS = 8  # beyond which the distances are quicker as a matrix product
NOWHERE = -1  # the label of a point that is in no cluster yet
BURST, WIDE_BURST = 10, 4  # iterations that the host does not wait between, with few columns and with many
MOVED, DONE, GOES_ON = range(3)  # in `progress`: points since the centres last changed, iterations, and a flag
ROUNDING = 1e-12  # a squared distance that may be nothing more


@cb.kernel
def nearest(points: Tensor, centres: Tensor, columns: Const[int], labels: Tensor) -> None:
    i, row = cb.index(), cb.vector(cb.f32, columns)
    point, best, least = row(points[i]), 0, math.inf
    for k, centre in enumerate(centres):
        apart = point - row(centre)
        if (distance := cb.dot(apart, apart)) < least:
            best, least = k, distance
    labels[i] = best


@cb.kernel
def recount(before: Tensor, after: Tensor, counts: Tensor, progress: Tensor) -> None:
    i = cb.index()
    if before[i] != after[i]:
        cb.atomic.add(progress, MOVED, 1)
        cb.atomic.add(counts, after[i], 1)
        if before[i] != NOWHERE:
            cb.atomic.sub(counts, before[i], 1)


@cb.kernel
def move(points: Tensor, before: Tensor, after: Tensor, unit: float, columns: Const[int], sums: Tensor) -> None:
    """Most points stay, so each has only a few indices to find that out."""
    i, first = cb.indices()
    if before[i] != after[i]:
        for c in range(first, columns, FEW_COLUMNS) if columns > FEW_COLUMNS else [first]:
            amount = round(points[i, c] * unit)
            cb.atomic.add(sums, (after[i], c), amount)
            if before[i] != NOWHERE:
                cb.atomic.sub(sums, (before[i], c), amount)


@cb.kernel
def decide(counts: Tensor, minds_empty: bool, progress: Tensor) -> None:
    """The centres stay as they are once no point moves, or until the host has seen to an empty cluster."""
    fewest = plane.min(min((counts[k] for k in range(plane.lane, len(counts), cube.size)), default=1))
    if plane.elect():
        progress[GOES_ON] = progress[MOVED] > 0 and (fewest > 0 or not minds_empty)
        if progress[GOES_ON]:
            progress[MOVED], progress[DONE] = 0, progress[DONE] + 1


@cb.kernel
def average(sums: Tensor, counts: Tensor, unit: float, progress: Tensor, centres: Tensor) -> None:
    k, c = cb.indices()
    if progress[GOES_ON] and counts[k]:
        centres[k, c] = sums[k, c] // counts[k] / unit


@cb.kernel
def measure(points: Tensor, centres: Tensor, labels: Tensor, distances: Tensor) -> None:
    i = cb.index()
    distances[i] = squared_distance(points[i], centres[labels[i]])


@cb.kernel
def restart(empty: Tensor, distances: Tensor, farthest: Tensor, labels: Tensor) -> None:
    k = cb.index()
    if distances[k] > ROUNDING:
        labels[farthest[k]] = empty[k]


def score(dot: float, norm: float) -> float:
    """A squared distance, less the part that is the same for all centres."""
    return norm - 2 * dot


def square(x: float) -> Any:
    return cb.f32(float(x) ** 2)


class Clusters:
    """Of points whose coordinates are between -1 and 1."""

    def __init__(self, points: Array, centres: Array) -> None:
        (count, _), device = points.shape, points.device
        self.points, self.centres, self.unit = points, centres, 2.0 ** (62 - count.bit_length())
        self.sums, self.counts = cb.zeros(centres.shape, cb.i64, device), cb.zeros(centres.shape[0], cb.i32, device)
        self.labels, self.next_labels = (
            ops.map(lambda _: cb.i32(NOWHERE), points[:, 0]),
            cb.empty(count, cb.i32, device),
        )
        self.progress = cb.zeros(3, cb.i32, device)

    def assign(self) -> None:
        """Move each point to its nearest centre."""
        points, centres, (count, columns) = self.points, self.centres, self.points.shape
        if columns <= FEW_COLUMNS:
            nearest[cb.over(count)](points, centres, columns, self.next_labels)
        else:
            norms = ops.reduce(operator.add, centres, axis=1, map=square)
            ops.matmul(points, centres.T, epilogue=score, extras=norms, reduce="argmin", out=self.next_labels)
        self._relabel()

    def fill_empty(self) -> None:
        """Each empty cluster takes one of the points that are farthest from their centres."""
        if len(empty := np.flatnonzero(self.counts.numpy() == 0)):
            farthest = ops.topk(self.distances(), len(empty))
            cb.copy(self.labels, self.next_labels)
            restart[cb.over(len(empty))](cb.asarray(empty, device=self.points.device), *farthest, self.next_labels)
            self._relabel()

    def recentre(self, minds_empty: bool) -> None:
        decide[cb.grid(cubes=1, units=32)](self.counts, minds_empty, self.progress)
        average[cb.over(self.centres.shape)](self.sums, self.counts, self.unit, self.progress, self.centres)

    def distances(self) -> Array:
        distances = cb.empty(self.labels.shape, cb.f32, self.labels.device)
        measure[cb.over(distances.shape)](self.points, self.centres, self.labels, distances)
        return distances

    def _relabel(self) -> None:
        before, after, (count, columns) = self.labels, self.next_labels, self.points.shape
        recount[cb.over(count)](before, after, self.counts, self.progress)
        move[cb.over(count, min(columns, FEW_COLUMNS))](self.points, before, after, self.unit, columns, self.sums)
        self.labels, self.next_labels = after, before


class Result(NamedTuple):
    centres: NDArray[np.float64]
    labels: Array  # the nearest centre to each point
    inertia: float  # the sum of the squared distances to those
    iterations: int
    has_settled: bool  # whether each centre is also the mean of its points


def cluster(data: Array, centres: NDArray[Any], iterations: int, dtype: DType = cb.f32) -> Result:
    """From these centres, until no point moves. Distances are measured between numbers of this type."""
    frame = Frame.around(data)
    first = cb.asarray(centres, frame.middle.dtype, data.device)
    clusters = Clusters(frame.within(data, dtype), frame.within(first, dtype))
    clusters.assign()
    while True:
        moved, done, _ = map(int, clusters.progress.numpy())
        if not moved or done == iterations:
            break
        clusters.fill_empty()
        burst = BURST if data.shape[1] <= FEW_COLUMNS else min(WIDE_BURST, 1 + done)  # clusters empty at the start
        for lap in range(min(burst, iterations - done)):
            clusters.recentre(minds_empty=lap > 0)
            clusters.assign()
    inertia = float(ops.sum(clusters.distances()).numpy()) * frame.reach**2
    return Result(frame.outside(clusters.centres), clusters.labels, inertia, done, not moved)
