"""Bugs to plant in the optimiser, which show that the fuzzer can fail.

After a change to the generator, `python -m fuzzing cpu 0:2000 --plant NAME --no-shrinking` finds new seeds for one.
"""

import contextlib
import functools
import importlib
import inspect
from types import CodeType
from typing import NamedTuple


class Bug(NamedTuple):
    function: str  # in `cubelet.lower`
    right: str
    wrong: str
    device: str
    seeds: tuple  # that catch it

    @contextlib.contextmanager
    def planted(self):
        function, code = _mutant(self)
        right, function.__code__ = function.__code__, code
        try:
            yield
        finally:
            function.__code__ = right


@functools.cache
def _mutant(bug):
    """The function, and its code with the bug."""
    path, _, name = bug.function.partition(":")
    module = importlib.import_module(f"cubelet.lower.{path}")
    function = inspect.unwrap(functools.reduce(getattr, name.split("."), module))
    own = inspect.getsource(function)
    assert own.count(bug.right) == 1, f"{bug.function} has changed"
    codes = [
        compile(inspect.getsource(module).replace(own, own.replace(bug.right, bug.wrong)), module.__file__, "exec")
    ]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
    return function, next(code for code in codes if code.co_qualname == name)


BUGS = {
    "check_one_past_the_end": Bug("checks:_Decide._holds", "ordered(a, b, 1)", "ordered(a, b, 0)", "cpu", (55, 64)),
    "range_of_max": Bug(
        "analysis.intervals:unwrapped", "max(a, c), max(b, d)", "max(a, c), min(b, d)", "cpu", (21, 43)
    ),
    "narrowing_too_much": Bug("narrow:_Narrow.fits", "_I32", "(-(1 << 40), 1 << 40)", "cpu", (5, 57)),
    "division_that_truncates": Bug("divisions:_Truncate.rewrite", "if low >= 0", "if high >= 0", "cpu", (1, 21)),
    "load_hoisted_past_a_store": Bug(
        "loops:_Hoist._invariant_accesses", "written = body.written()", "written = set()", "cpu", (161, 190)
    ),
    "interior_tested_at_one_end": Bug(
        "analysis.interior:Interior.test", "product(*ends)", "product(*(each[:1] for each in ends))", "cpu", (111, 155)
    ),
    "runs_that_overlap": Bug(
        "cpu.runs:Runs.may_overlap", "distance is None or", "distance is not None and", "cpu", (30, 53)
    ),
    "rerolled_backwards": Bug(
        "cpu.reroll:_Reroll._replace",
        'b.op("mul", unit, parts), k)',
        'b.op("mul", unit, parts), parts - 1 - k)',
        "cpu",
        (10, 107),
    ),
    "tile_edge_run_twice": Bug("cpu.tiles:_Tiles.run", "TRUE if self.may_repeat", "TRUE if True", "cpu", (484, 561)),
    "dependent_loop_in_vectors": Bug(
        "cpu.vectorise:_Vectorise._is_independent",
        "for buffer in body.written():",
        "for buffer in ():",
        "cpu",
        (1676, 3923),
    ),
    "table_that_starts_at_zero": Bug(
        "atomics.deferred:_Table.begin", "self.nothing", "self.b.constant(0, self.type)", "cpu", (7, 25)
    ),
    "first_merged_store_wins": Bug("gpu.merge:_Merge.rewrite", "ops[-1].args[1]", "ops[0].args[1]", "metal32", (2, 40)),
    "unrolled_past_the_end": Bug("gpu.unroll:_Unroll._unrolled", "leaps[-2]", "leaps[-3]", "metal32", (513, 786)),
    "cubes_that_share_memory": Bug(
        "gpu.coarsen:coarsen_cubes", "own_memory=k > 0", "own_memory=False", "metal32", (8, 38)
    ),
}
