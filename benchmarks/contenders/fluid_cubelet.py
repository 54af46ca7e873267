"""The fluid example's own step."""

import numpy as np

import cubelet as cb
from cubelet.examples.fluid import lattice


def bind(before, rate):
    """A function that makes one step from `before`, and one that gives the result. `before` is NumPy's or torch's."""
    before = cb.ops.copy(cb.asarray(before))
    after = cb.empty(before.shape, cb.f32, before.device)
    result = (lambda: np.asarray(after.numpy())) if before.device == "cpu" else lambda: after
    return lambda: lattice.step[cb.over(before.shape[1:])](before, rate, after), result


FORMS = [bind]
