"""Time the k-means example: beside torch on an NVIDIA GPU, and else beside scikit-learn on one CPU core.

A time is that of a whole run of 20 iterations from the same centres, with the points already on the device. torch gets
the quickest of its eager and compiled forms for each half of an iteration. A result is right if its inertia is that of
the first peer's. The pixels are a photograph's, and the embeddings are random unit vectors around 300 topics.
"""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ |= dict.fromkeys(("CUBELET_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")

import torch
from common import WRONG, Cell, Table, attempt, least_in_turns, ratio, read_filters, seconds, versions, wanted
from contenders import kmeans_torch

import cubelet as cb
from cubelet.examples.kmeans import lloyd

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ITERATIONS, TOPICS, TOLERANCE = 20, 300, 2e-3
Run = Callable[[], Any]  # gives the labels


class Row(NamedTuple):
    points: int
    columns: int
    clusters: int
    dtype: cb.DType = cb.f32

    @property
    def name(self) -> str:
        kind = "pixels" if self.columns == 3 else f"{self.dtype} x {self.columns}"
        return f"2^{self.points.bit_length() - 1} {kind}, {self.clusters} centres"


ROWS = {
    "cuda": [Row(1 << 18, 3, 16), Row(1 << 22, 3, 16), Row(1 << 22, 3, 256)]
    + [Row(1 << 20, columns, 1024, dtype) for dtype in (cb.f32, cb.f16) for columns in (64, 384)],
    "cpu": [
        Row(1 << 18, 3, 16),
        Row(1 << 18, 3, 256),
        Row(1 << 16, 16, 64),
        Row(1 << 16, 64, 1024),
        Row(1 << 15, 384, 1024),
    ],
}[DEVICE]


def points_for(row: Row) -> torch.Tensor:
    if row.columns == 3:
        import skimage.data

        picture = torch.tensor(skimage.data.astronaut(), dtype=torch.float32, device=DEVICE).permute(2, 0, 1)
        enlarged = torch.nn.functional.interpolate(picture[None], round(row.points**0.5), mode="bilinear")
        return enlarged[0].flatten(1).T.contiguous()
    topics, noise = (torch.randn(count, row.columns, device=DEVICE) for count in (TOPICS, row.points))
    points = torch.nn.functional.normalize(noise + topics[torch.randint(TOPICS, (row.points,), device=DEVICE)])
    return points.half() if row.dtype is cb.f16 else points


def inertia(points: torch.Tensor, labels: Any) -> float:
    """About the clusters' own means."""
    points, labels = points.float(), torch.as_tensor(labels, device=DEVICE).long()
    means = kmeans_torch.means(points, labels, points[: int(labels.max()) + 1], 1)
    return float((points - means[labels]).square().sum())


def on_the_gpu(function: Callable[..., object], *args: Any, repeats: int = 2) -> float:
    def until_done() -> None:
        function(*args)
        torch.cuda.synchronize()

    torch.cuda.synchronize()
    return min(seconds(until_done) for _ in range(repeats))


def with_torch(points: torch.Tensor, first: torch.Tensor, precision: str) -> Run:
    torch.set_float32_matmul_precision(precision)
    assigns, updates = kmeans_torch.forms(points.shape[1])
    labels = assigns[0](points, first)
    assign = min(assigns, key=lambda form: on_the_gpu(form, points, first, repeats=3))
    update = min(updates, key=lambda form: on_the_gpu(form, points, labels, first, repeats=3))

    def run() -> torch.Tensor:
        torch.set_float32_matmul_precision(precision)
        centres = first
        for _ in range(ITERATIONS):
            centres = update(points, assign(points, centres), centres)
        return assign(points, centres)

    return run


def with_scikit_learn(points: torch.Tensor, first: torch.Tensor) -> Run:
    from cubelet.examples.kmeans import reference

    return lambda: reference.cluster(points.numpy(), first.numpy(), ITERATIONS).labels_


def inputs_for(row: Row) -> tuple[torch.Tensor, torch.Tensor]:
    """The points, and some distinct ones to start from."""
    torch.manual_seed(0)
    points = points_for(row)
    sample = points[torch.randperm(row.points, device=DEVICE)[: 2 * row.clusters]].unique(dim=0)
    return points, sample[torch.randperm(len(sample), device=DEVICE)[: row.clusters]]


def time_row(row: Row, points: torch.Tensor, first: torch.Tensor) -> list[Cell]:
    data, centres = cb.asarray(points), first.cpu().numpy()
    tools: list[Run | str] = [lambda: lloyd.cluster(data, centres, ITERATIONS, row.dtype).labels]
    if DEVICE == "cpu":
        tools.append(attempt("scikit-learn", with_scikit_learn, points, first))
    else:
        has_tf32 = row.dtype is cb.f32 and row.columns > 3
        tools += [with_torch(points, first, "highest"), with_torch(points, first, "high") if has_tf32 else ""]
    runs = [run for run in tools if callable(run)]
    found = [inertia(points, run()) for run in runs]
    times = [on_the_gpu(run) for run in runs] if DEVICE == "cuda" else least_in_turns(runs, 5, 4)
    is_right = [abs(each / found[:2][-1] - 1) < TOLERANCE for each in found]
    cells = iter([1e3 * time if ok else WRONG for time, ok in zip(times, is_right, strict=True)])
    return [run if isinstance(run, str) else next(cells) for run in tools]


def main() -> int:
    filters = read_filters(__doc__)
    print(f"On {DEVICE};", versions("torch", "scikit-learn"))
    peers = ["torch", "torch in TF32"] if DEVICE == "cuda" else ["scikit-learn"]
    table = Table("20 iterations, ms", "cubelet", *peers, f"{peers[0]} / cubelet")
    for row in ROWS:
        if wanted(row.name, filters):
            torch.compiler.reset()
            cells = time_row(row, *inputs_for(row))
            table.row(row.name, *cells, ratio(cells[1], cells[0]))
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
