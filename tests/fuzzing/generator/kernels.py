"""Whole kernels and their calls."""

import math
import re

from ..cases import Call, Case
from ..reference import Unspecified, evaluate
from .expressions import EDGES, INDICES
from .statements import Statements, indent
from .tensors import lay_out

# How often each kind of statement comes in each kind of kernel. Most passes give up at the first thing that they do
# not expect, so most kernels have only a few kinds.
_KINDS = (
    "assignment store burst run atomic in_scratch exit rarity exchange branch margin for_loop while_loop match sweep"
)
_STYLES = {
    "maps": {"store": 3, "burst": 2, "run": 4, "assignment": 1},
    "transposes": {"store": 5, "assignment": 1, "branch": 0.3},
    "stencils": {"store": 4, "run": 2, "assignment": 2, "branch": 2, "margin": 3, "for_loop": 1},
    "rows": {"assignment": 4, "store": 3, "run": 1, "sweep": 6, "for_loop": 1, "branch": 0.5},
    "tallies": {"atomic": 6, "assignment": 1, "branch": 1.5, "for_loop": 1, "sweep": 2, "exit": 0.5, "store": 0.5},
    "cubes": {"exchange": 3, "assignment": 4, "branch": 2, "for_loop": 2, "exit": 1.5, "store": 1, "while_loop": 0.5},
    "anything": dict.fromkeys(_KINDS.split(), 1) | {"assignment": 3, "store": 2, "branch": 2, "for_loop": 2},
}
_LENGTHS = [1, 2, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 40, 64, 100, 128, 131, 256, 515, 1024, 2055]
_MOST_POINTS = 4500


class Kernel(Statements):
    def __init__(self, seed, chip):
        super().__init__(seed, chip)
        self.style = self.pick(*_STYLES, "maps", "anything", "rows")
        self.style = "rows" if self.shares else self.style
        self.likes = dict.fromkeys(_KINDS.split(), 0) | _STYLES[self.style]
        self.rank = self.pick(1, 2, 2, 2, 3) if self.style not in ("rows", "transposes") else self.pick(2, 2, 2, 3)
        self.rank = 1 if self.style == "cubes" and self.chance(0.5) else self.rank
        if self.shares:
            self.rank, self.run_width, self.depth = self.pick(2, 3), 0, min(self.depth, 1)
            self.likes |= {"assignment": 8, "sweep": 0, "for_loop": 0.3, "branch": 1}
        elif self.is_plain and self.style == "rows":
            self.rank, self.run_width = 2, self.pick(0, 0, 0, self.run_width)
            self.likes |= {"sweep": 0, "for_loop": 0, "store": 5}
        elif self.is_plain and self.style == "cubes":
            self.likes |= {"exchange": 9, "for_loop": 0.5}
        self.is_grid = self.style == "cubes" or self.chance(0.55 if self.style == "anything" else 0.25)
        self.launched = self.rank - (self.style == "rows" or (self.rank > 1 and self.chance(0.15)))
        self.owned = set(range(self.launched))
        if self.style == "transposes":
            self.transposes, self.is_grid, self.run_width, self.depth = True, False, 0, min(self.depth, 1)
            self.launched, self.owned = self.rank, set(range(self.rank))
        self.is_grid &= not self.shares
        self.new_tensor("x", self.some_type(), range(self.rank), is_flat=False, first=0, slack=0)
        self.inputs += self.tensors * (not (self.transposes or self.shares))
        self.units, self.mapping, self.is_eager = (1,), "over", self.chance(0.5) or self.shares
        if self.is_grid:
            self.has_planes = self.chance(0.6 if self.style in ("cubes", "anything") else 0.1)
            self.may_sync = self.likes["exchange"] > 0 and self.chance(0.8)
            self.positions = ["unit.pos", self.pick("unit.x", "unit.y", "absolute.x", "absolute.pos")]
            self.positions += ["plane.lane", "plane.pos"] * self.has_planes
            self.uniforms = [self.pick("cube.pos", "cube.pos", "cube.x", "cube.y", "cube.count")]
            units = self.pick((5,), (32,), (32,), (45,), (64,), (64,), (96,), (8, 9), (32, 2), (16, 4), (4, 3, 2), (1,))
            self.units = (units[0] * chip.lanes // 32, *units[1:])
            self.mapping = self.pick("exact", "exact", "return", "if", not self.may_sync and "stride", "rows")

    def body(self):
        self.bound = set(self.owned)
        is_busy = self.style in ("cubes", "anything")
        lines = [
            line
            for _ in range(self.pick(0, 1) if self.style == "maps" else self.pick(1, 1, 1 + is_busy + self.is_large))
            for line in self.declare()
        ]
        if self.style == "tallies" and self.chance(0.7):
            lines, self.variables = [], {}
        if self.likes["in_scratch"] and self.chance(0.4):
            lines += self.add_local()
        if self.oddly(0.4 if is_busy else 0.05):
            lines += self.helper()
        lines += (
            self.sweep(self.pick(0, 0, 1))
            if self.style == "rows"
            else self.block(self.pick(1, 1, 1 + is_busy), 1 + (is_busy and self.chance(0.6)))
        )
        return lines + [line for name in self.variables for line in self.observe(name)]

    def around(self, body):
        """Give each point to one unit."""
        names, extents = INDICES[: self.launched], [self.extent(axis) for axis in range(self.launched)]
        if self.mapping == "over":
            return ["i = cb.index()" if len(names) == 1 else f"{', '.join(names)} = cb.indices()", *body]
        start = self.preamble + ["cube.sync()"] * bool(self.preamble)
        if self.mapping == "stride":
            for name, extent in zip(names[:0:-1], extents[:0:-1], strict=True):
                body = [f"for {name} in range({extent}):", *indent(body)]
            return [*start, f"for i in range(absolute.pos, {extents[0]}, cube.size * cube.count):", *indent(body)]
        if self.mapping == "rows" and len(names) == 2:
            return [*start, "i = cube.pos", f"for j in range(unit.pos, {extents[1]}, cube.size):", *indent(body)]
        places = ["absolute.pos"] if len(names) == 1 else ["absolute.z", "absolute.y", "absolute.x"][-len(names) :]
        start += [f"{name} = {place}" for name, place in zip(names, places, strict=True)]
        inside = " and ".join(f"{name} < {extent}" for name, extent in zip(names, extents, strict=True))
        if self.mapping == "if":
            return [*start, f"if {inside}:", *indent(body)]
        return start + [f"if not ({inside}):", "    return"] * (self.mapping != "exact") + body

    def source(self):
        if self.launched == 2:
            self.units = self.units[:2]
        body = self.around(self.body())
        used = set(re.findall(r"\w+", "\n".join(body)))
        self.scalars = {name: kind for name, kind in self.scalars.items() if name in used}
        self.tensors = [
            each
            for each in self.tensors
            if each.name in used or each is self.tensors[0] or any(other.twin is each for other in self.tensors)
        ]
        parameters = ", ".join([tensor.name for tensor in self.tensors] + list(self.scalars))
        return "\n".join([f"def kernel({parameters}):", *indent(body), ""])

    def some_extents(self):
        has_loops = self.launched < self.rank or self.mapping in ("stride", "rows")
        most = self.pick(60, 300, 1200, _MOST_POINTS) // max(1, self.run_width // 3)
        if self.transposes and self.chance(0.9):
            short = self.pick(16, 17, 31, 32, 40, 64, 64, self.rng.randint(2, 15), self.rng.randint(2, 15))
            ends = self.rng.sample([short, self.pick(16, 20, 33, 64, 72, 140, 260)], 2)
            return [ends[0], *[self.pick(1, 2)] * (self.rank - 2), ends[1]]
        if self.shares:
            return [*[self.pick(2, 3, 9)] * (self.rank - 2), self.pick(32, 36, 47, 131), self.pick(1, 4, 5, 12, 13)]
        if self.style == "rows" and self.chance(0.6):
            return [*(self.pick(1, 2, 3, 5) for _ in range(self.rank - 1)), self.pick(33, 40, 63, 64, 71, 100)]
        if self.is_eager and self.rank == 1 and self.is_grid and self.chance(0.7):
            return [math.prod(self.units) * self.rng.randint(16, 21) - self.pick(0, 0, 3)]
        while True:
            extents = [self.rng.choice(_LENGTHS) for _ in range(self.rank)]
            if self.rank > 1 and self.chance(0.1):
                extents[-1] = self.pick(2, 3, 4)
            if math.prod(extents) <= most and (not has_loops or math.prod(extents[1:]) < 140):
                return extents

    def call(self, extents, may_overlap):
        extents, cubes, units = list(extents), (), (*self.units, 1, 1)[:3]
        if self.mapping == "stride":
            cubes = (max(self.pick(1, 2, 3), extents[0] * math.prod(extents[1:]) // math.prod(units) // 150),)
        elif self.mapping == "rows" and self.launched == 2:
            cubes = (extents[0],)
        elif self.is_grid:
            dim = [math.prod(units)] if self.launched == 1 else units[: self.launched]
            cubes = tuple(-(-n // size) for n, size in zip(extents[self.launched - 1 :: -1], dim, strict=True))
            if self.mapping == "exact":
                extents[: self.launched] = [n * size for n, size in zip(cubes, dim, strict=True)][::-1]
        arguments, memory = lay_out(self.rng, self.tensors, extents, may_overlap)
        numbers = {
            "small": self.pick(0, 1, 2, 3, 5, 8, -1),
            "large": self.pick(1, -1) * self.pick(*EDGES, 0, 1, 12, 2**63 - 1),
            "float": self.pick(0.5, -3.0, 0.1, 1e30, 0.0),
        }
        arguments |= {name: numbers[kind] for name, kind in self.scalars.items()}
        return Call(() if self.is_grid else tuple(extents[: self.launched]), cubes, self.units, arguments, memory)


def generate(seed, chip):
    """A case, and the outcome of each of its calls. A kernel with no call that has one meaning gives way to another."""
    for attempt in range(100):
        writer = Kernel(f"{seed}.{attempt}", chip)
        source, calls, outcomes = writer.source(), [], []
        extents = writer.some_extents()
        for _ in range(1 + writer.chance(0.15) + any(tensor.is_cut_short for tensor in writer.tensors)):
            for may_overlap in [True, True] * any(tensor.twin for tensor in writer.tensors) + [False]:
                try:
                    outcomes.append(evaluate(source, call := writer.call(extents, may_overlap), chip))
                except Unspecified:
                    continue
                calls.append(call)
                break
            extents = writer.pick(extents, [max(1, n + writer.pick(-1, 0, 1)) for n in extents], writer.some_extents)
        if calls:
            is_checked = any(outcome.faults for outcome in outcomes) or writer.chance(0.85)
            return Case(source, tuple(calls), is_checked, writer.is_eager), outcomes
    raise AssertionError(f"seed {seed} gives no kernel")
