"""A mistake is a `CompileError` that underlines the user's code, and gives the cause and a fix.

Each mistake is a kernel. Its decorator gives the text to be underlined, and a pattern for the cause and the fix.
"""

import collections
import dataclasses
import heapq
import itertools
import math
import pickle
import random
import re
import sys
import time

import numpy as np
import pytest

import cubelet as cb
from cubelet import cube, plane, unit

MISTAKES = []
GRID = cb.grid(cubes=1, units=32)
WRITABLE = np.zeros(4)
RESULTS = []
COUNTER = 0


def mistake(underlined, pattern, launch=None):
    def register(function):
        MISTAKES.append(pytest.param(function, launch or cb.over(4), underlined, pattern, id=function.__name__))
        return function

    return register


def error_of(function, launch):
    with pytest.raises(cb.CompileError) as caught:
        cb.kernel(function)[launch](np.ones(4, np.float32), 3)
    return caught.value


def underlines(error):
    lines = str(error).splitlines()
    return [lines[k - 1][line.index("^") : len(line)] for k, line in enumerate(lines) if set(line) == set(" ^")]


@dataclasses.dataclass(frozen=True)
class Frozen:
    a: float


def scale(v, by):
    return v * by


def forgets_to_return(v):
    v + 1


def push(stack):
    stack.append(1)


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def spin():
    while True:
        pass


@cb.kernel
def other(x):
    x[0] = 1


# Names and calls.


@mistake("totl", "not defined.*`total`")
def misspelt_name(x, n):
    total = x[0]  # noqa: F841
    x[1] = totl  # noqa: F821


@mistake("math.sqr", "`math` has no attribute `sqr`.*`sqrt`")
def misspelt_function(x, n):
    x[0] = math.sqr(x[0])


@mistake("unit.idx", "no attribute `idx`", GRID)
def unknown_position(x, n):
    x[unit.idx] = 1


@mistake("total", "before it is assigned")
def accumulator_never_started(x, n):
    for j in range(n):
        total += x[j]  # noqa: F821, F841


@mistake("x[i]", "not a function.*call it")
def index_not_called(x, n):
    i = cb.index
    x[i] = 1


@mistake("cube.sync", r"does not call it.*`cube.sync\(\)`", GRID)
def sync_not_called(x, n):
    cube.sync  # noqa: B018


@mistake("unit.pos()", "cannot be called", GRID)
def position_called(x, n):
    x[unit.pos()] = 1


@mistake("items.first", "no attribute")
def attribute_given_to_a_list(x, n):
    items = [n]
    if n:
        items.first = 1


@mistake("itertools.takewhile(3, (1, 2))", "not callable")
def iterator_that_fails(x, n):
    x[0] = sum(itertools.takewhile(3, (1, 2)))


@mistake("x(0)", "cannot be called.*square brackets")
def tensor_called(x, n):
    x[1] = x(0)


@mistake("scale(x[0])", r"missing its argument `by`.*scale\(v, by\)")
def missing_argument(x, n):
    x[0] = scale(x[0])


@mistake("scale(1, 2, times=3)", "no parameter `times`")
def unknown_keyword(x, n):
    x[0] = scale(1, 2, times=3)


@mistake("cb.shared(32)", r"`shared`.*'dtype'.*shared\(shape, dtype, ", GRID)
def shared_without_a_type(x, n):
    cb.shared(32)


@mistake("sum(x, axis=0)", "`sum`.*'axis'")
def sum_with_an_axis(x, n):
    x[0] = sum(x, axis=0)


@mistake("cb.clamp(x[0], 1)", "`high`")
def clamp_with_one_bound(x, n):
    x[0] = cb.clamp(x[0], 1)


@mistake("x[0]", "not None.*returned")
def helper_without_return(x, n):
    x[0] = forgets_to_return(x[1])


@mistake("return x[0]", "cannot return a value")
def kernel_returns(x, n):
    return x[0]


# Whole tensors.


@mistake("x * 2", "single elements")
def whole_tensor_arithmetic(x, n):
    x[:] = x * 2


@mistake("x", "neither true nor false")
def whole_tensor_condition(x, n):
    if x:
        x[0] = 1


@mistake("np.sum(x)", "`sum` has no form that runs in a kernel")
def numpy_reduction(x, n):
    x[0] = np.sum(x)


@mistake("np.exp(x)", "not a tensor")
def ufunc_of_a_tensor(x, n):
    x[:] = np.exp(x)


@mistake("x.sum", r"no `sum`.*`sum\(t\)`")
def tensor_method(x, n):
    x[0] = x.sum()


@mistake("np.zeros(n)", "known only at run time")
def numpy_scratch_of_a_run_time_size(x, n):
    np.zeros(n)


@mistake("scratch[0]", "read-only.*cb.local")
def numpy_scratch(x, n):
    scratch = np.zeros(4)
    scratch[0] = x[0]


@mistake("print(x)", "cannot be shown")
def print_a_tensor(x, n):
    print(x)


@mistake("x[0, 1]", "1 axis here, but there are 2 indices")
def too_many_indices(x, n):
    x[0, 1] = 1


@mistake("x[n / 2]", "must be an integer.*//")
def float_index(x, n):
    x[n / 2] = 1


@mistake("x[[0, 1]]", "not a list")
def fancy_index(x, n):
    x[[0, 1]] = 1


@mistake("n[0]", "int cannot be indexed")
def index_a_number(x, n):
    x[0] = n[0]


@mistake("x[0]", "not a tuple")
def store_a_tuple_in_an_element(x, n):
    x[0] = 1, 5


@mistake("x.shape", "cannot be assigned")
def assign_a_shape(x, n):
    x.shape = (2, 2)


@mistake("WRITABLE[n]", "must be read-only")
def captured_writable_array(x, n):
    x[0] = WRITABLE[n]


# Launches and devices.


@mistake("unit.pos", "`cb.over`.*cb.grid")
def position_in_an_over_launch(x, n):
    x[unit.pos] = 1


@mistake("plane.sum(x[0])", "`plane.sum` has no meaning")
def plane_in_an_over_launch(x, n):
    x[0] = plane.sum(x[0])


@mistake("cb.index()", "absolute.pos", GRID)
def index_in_a_grid_launch(x, n):
    x[cb.index()] = 1


@mistake("cb.index()", "2 axes.*cb.indices", cb.over(2, 2))
def one_index_of_two(x, n):
    x[cb.index()] = 1


@mistake("i, j", "1 values? to unpack into 2")
def two_indices_of_one(x, n):
    i, j = cb.indices()
    x[i] = j


@mistake("cb.sync()", r"on the host.*cube.sync\(\)", GRID)
def host_sync(x, n):
    cb.sync()


@mistake("cb.zeros(4, cb.f32)", "on the host.*cb.local")
def host_allocation(x, n):
    cb.zeros(4, cb.f32)


@mistake("cb.over(1)", "on the host")
def launch_from_a_kernel(x, n):
    other[cb.over(1)](x)


@mistake("cb.atomic.add(x[0], 0, 1)", "needs a tensor")
def atomic_on_an_element(x, n):
    cb.atomic.add(x[0], 0, 1)


@mistake("cb.atomic.add(x[0], 1)", r"add\(tensor, index, value")
def atomic_without_an_index(x, n):
    cb.atomic.add(x[0], 1)


# Run-time values where compile-time ones are needed.


@mistake("cb.shared(n, cb.f32)", r"`n` is known only at run time.*`n: Const\[int\]`", GRID)
def shared_of_a_run_time_size(x, n):
    cb.shared(n, cb.f32)


@mistake("cb.local(2 * n + 1, cb.f32)", r"compile-time size.*`n: Const\[int\]`")
def local_of_a_derived_size(x, n):
    cb.local(2 * n + 1, cb.f32)


@mistake("cb.local(x.shape, x.dtype)", "shape is a run-time value")
def local_of_a_tensors_shape(x, n):
    cb.local(x.shape, x.dtype)


@mistake("[0] * n", r"`n: Const\[int\]`")
def list_of_a_run_time_length(x, n):
    x[0] = len([0] * n)


@mistake("[v for v in x]", "number of items.*generator")
def comprehension_over_a_tensor(x, n):
    x[0] = sum([v for v in x])  # noqa: C416


@mistake("found.append(v)", "under a run-time condition or loop")
def append_in_a_loop(x, n):
    found = []
    for v in x:
        found.append(v)


@mistake("stack.append(1)", "under a run-time condition")
def append_in_a_helper(x, n):
    stack = []
    if n > 0:
        push(stack)


@mistake("heapq.heappush(heap, 1)", "under a run-time condition")
def append_in_a_library(x, n):
    heap = []
    if n > 0:
        heapq.heappush(heap, 1)


@mistake("queue.append(n)", "cannot change a deque")
def append_to_a_deque(x, n):
    queue = collections.deque()
    queue.append(n)


@mistake("for v in x:", "new type or length in every iteration")
def growing_tuple(x, n):
    found = ()
    for v in x:
        found += (v,)


@mistake("{n: 1}", "dict key")
def run_time_key(x, n):
    x[0] = len({n: 1})


@mistake("a[0]", "another name shares this list")
def list_that_may_be_shared(x, n):
    if n > 0:
        a = b = [0]
    else:
        a, b = [0], [1]
    a[0] = 5
    x[0] = b[0]


@mistake("last", "iteration that has ended")
def function_from_an_ended_iteration(x, n):
    for v in x:
        last = lambda v=v: v  # noqa: E731
    x[0] = last()


# Types.


@mistake("range(x[0])", "must be an integer")
def range_of_a_float(x, n):
    for _ in range(x[0]):
        pass


@mistake("for i in n:", r"cannot be iterated over.*range")
def loop_over_a_number(x, n):
    for i in n:
        x[i] = 0


@mistake("x[0] ^ 2", "need integers")
def caret_for_a_power(x, n):
    x[0] = x[0] ^ 2


@mistake("cb.u64(n) + cb.i64(n)", "u64 and an i64")
def u64_with_i64(x, n):
    x[0] = cb.u64(n) + cb.i64(n)


@mistake("cb.leading_zeros(n)", "depends on a width")
def width_of_a_plain_int(x, n):
    x[0] = cb.leading_zeros(n)


@mistake("cb.bitcast(x[0], cb.u64)", "one width")
def bitcast_to_another_width(x, n):
    x[0] = cb.bitcast(x[0], cb.u64)


@mistake("x[0] * 1j", "a value of type f32 and a complex")
def complex_number(x, n):
    x[0] = x[0] * 1j


@mistake('"n is " + n', "a str and a value of type int")
def text_plus_a_number(x, n):
    print("n is " + n)


@mistake('str(n) == "3"', "cannot be compared")
def compare_text(x, n):
    x[0] = str(n) == "3"


@mistake('cb.local(4, "f32")', "a type is needed.*cb.f32")
def type_as_text(x, n):
    cb.local(4, "f32")


# What a kernel cannot do.


@mistake("try:", "`try`.*`if`")
def try_statement(x, n):
    try:
        x[n] = 1
    except IndexError:
        pass


@mistake("with np.errstate():", "`with`")
def with_statement(x, n):
    with np.errstate():
        x[0] = 1


@mistake("RESULTS.append(x[0])", "did not make")
def append_to_a_global(x, n):
    RESULTS.append(x[0])


@mistake("COUNTER", "outer variable `COUNTER`")
def assign_a_global(x, n):
    global COUNTER
    COUNTER += 1


@mistake("f.a", "frozen.*replace")
def assign_a_frozen_field(x, n):
    f = Frozen(x[0])
    f.a = 1


@mistake("for a, b in pairs:", "iterator can be used only once")
def an_iterator_that_python_would_find_empty(x, n):
    pairs = zip(x, x, strict=True)
    for _ in range(n):
        for a, b in pairs:
            x[0] = a * b


@mistake("zip(items, items, strict=False)", "iterator can be used only once")
def an_iterator_that_python_would_take_in_pairs(x, n):
    items = reversed(x)
    x[0] = sum(a * b for a, b in zip(items, items, strict=False))


@mistake("random.random()", "only once")
def random_numbers(x, n):
    x[cb.index()] = random.random()


@mistake("np.random.rand()", "only once")
def numpys_random_numbers(x, n):
    x[cb.index()] = np.random.rand()


@mistake("time.time()", "only once")
def the_clock(x, n):
    x[0] = time.time()


@mistake("sys.exit(1)", "`return`")
def exit_the_program(x, n):
    sys.exit(1)


@mistake("def generator(x, n):", "cannot be a generator")
def generator(x, n):
    yield x[0]


# What would never finish.


@mistake("while i < 4:", "never ends")
def counter_never_advanced(x, n):
    i = 0
    while i < 4:
        x[0] += 1


@mistake("while True:", "never ends")
def endless_helper(x, n):
    spin()


@mistake("fibonacci(n - 1)", "recursion.*write a loop")
def recursion_on_a_run_time_value(x, n):
    x[0] = fibonacci(n)


@mistake("list(range(10**12))", "more than")
def huge_list(x, n):
    x[0] = list(range(10**12))[n]


@mistake("[0] * 10**9", "more than")
def huge_repetition(x, n):
    x[0] = ([0] * 10**9)[n]


@mistake("[x[0] * k for k in range(10**6)]", "number of items")
def huge_comprehension(x, n):
    x[0] = sum([x[0] * k for k in range(10**6)])


@mistake("t + t", "more than")
def doubling_tuple(x, n):
    t = (1,)
    for _ in range(60):
        t = t + t


@mistake("9**9**9", "bits")
def huge_constant(x, n):
    x[0] = 9**9**9


@pytest.mark.parametrize(("function", "launch", "underlined", "pattern"), MISTAKES)
def test_a_mistake_is_explained(function, launch, underlined, pattern):
    error = error_of(function, launch)
    assert re.search(pattern, f"{error.cause} {error.fix}"), error
    assert underlines(error)[-1] == underlined, error
    assert error.fix
    assert set(re.findall(r'File "(.*)"', str(error))) == {__file__}


def test_work_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("cubelet.frontend.context.MAX_STEPS", 20_000)

    def body(x, n):
        x[0] = fibonacci(60)

    assert "passes the limit" in error_of(body, cb.over(1)).cause


def test_the_calls_that_led_there_are_shown():
    def inner(v):
        return v & 1

    def body(x, n):
        x[0] = sum(map(lambda v: inner(v) + 1, x))  # noqa: C417

    error = error_of(body, cb.over(1))
    assert underlines(error)[-2:] == ["inner(v)", "v & 1"]
    assert re.findall(r", in (.*)", str(error)) == ["body", "<lambda>", "inner"]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


def test_kernel_names_are_refused_on_the_host():
    for use in (cb.index, lambda: unit.pos, cube.sync):
        with pytest.raises(RuntimeError, match="only inside a kernel"):
            use()
