"""Time a step of the fluid example: beside numba-cuda on an NVIDIA GPU, or else Warp and Taichi on one CPU core.

Each result is checked against the same step in torch. Where a peer has several forms, the quickest counts. The floor is
a copy of the same arrays. On the CPU, a time is the least of several runs, in which the tools take turns.
"""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from common import WRONG, Cell, Table, agrees, attempt, fastest, least_in_turns, ratio, read_filters, versions, wanted
from gpu_kernels import microseconds

from cubelet.examples.fluid.lattice import DIRECTIONS, WEIGHTS

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
SIDES = {"cuda": (256, 250, 128), "cpu": (128, 100, 64)}[DEVICE]
TOOLS = {"cuda": ("cubelet", "numba"), "cpu": ("cubelet", "Warp", "Taichi")}[DEVICE]
RATE = 1.7


def reference(cells: torch.Tensor) -> torch.Tensor:
    arrived = torch.stack([each.roll(d, (0, 1, 2)) for each, d in zip(cells, DIRECTIONS, strict=True)]).flatten(1)
    directions, density = cells.new_tensor(DIRECTIONS), arrived.sum(0)
    velocity = directions.T @ arrived / density
    u = directions @ velocity
    goal = cells.new_tensor(WEIGHTS)[:, None] * density * (1 + 3 * u + 4.5 * u * u - 1.5 * velocity.square().sum(0))
    return arrived.lerp(goal, RATE).view(cells.shape)


def checked_forms(tool: str, cells: torch.Tensor, expected: torch.Tensor) -> list[Callable[[], object]] | str:
    steps = []
    for bind in importlib.import_module(f"contenders.fluid_{tool.lower()}").FORMS:
        step, result = bind(cells.numpy() if DEVICE == "cpu" else cells, RATE)
        step()
        if not agrees(torch.as_tensor(result(), device=DEVICE), expected, 1e-5):
            return WRONG
        steps.append(step)
    return steps


def time_row(side: int) -> list[Cell]:
    noise = torch.rand(len(WEIGHTS), side, side, side, device=DEVICE)
    cells = noise.new_tensor(WEIGHTS).view(-1, 1, 1, 1) * (0.9 + 0.2 * noise)
    expected = reference(cells)
    forms: list[Any] = [attempt(f"{side} in {tool}", checked_forms, tool, cells, expected) for tool in TOOLS]
    forms.append([lambda: noise.copy_(cells) if DEVICE == "cuda" else np.copyto(noise.numpy(), cells.numpy())])
    steps = [step for each in forms if not isinstance(each, str) for step in each]
    times = [microseconds(step) / 1e6 for step in steps] if DEVICE == "cuda" else least_in_turns(steps)
    return [each if isinstance(each, str) else 1e6 * min(times[steps.index(x)] for x in each) for each in forms]


def main() -> int:
    filters, os.environ["CUBELET_THREADS"] = read_filters(__doc__), "1"
    torch.set_num_threads(1)
    print(f"On {DEVICE};", versions("numba-cuda", "warp-lang", "taichi"))
    table = Table("Step, µs", *TOOLS, "floor", "best peer / cubelet", "cubelet / floor")
    for side in SIDES:
        if wanted(name := f"{side}³ cells", filters):
            ours, *theirs, floor = time_row(side)
            table.row(name, ours, *theirs, floor, ratio(fastest(theirs), ours), ratio(ours, floor))
    return table.failed


if __name__ == "__main__":
    sys.exit(main())
