"""Helpers, lambdas, closures and generators are inlined."""

import functools
import itertools
import math
import operator

import numpy as np
import pytest
from language.oracle import Examples, agree, by_name

import cubelet as cb

example = Examples()


def weigh(a, /, b=2, *more, scale=1, **named):
    return (a + 10 * b + 100 * sum(more) + 1000 * named.get("extra", 0)) * scale


@example
def every_way_to_pass_arguments(a, b):
    return weigh(a), weigh(a, b=b), weigh(*(a, b, a, b), scale=b), weigh(a, extra=b, scale=3)


def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


@example
def recursion_on_constants(a, b):
    return power(a, 5) + power(b, 2)


def adder(n):
    return lambda x: x + n


@example
def closures(a, b):
    count = 0

    def bump(by=a):
        nonlocal count
        count += by
        return count

    if b > 0:
        bump()
    for i in range(a):
        bump(i)
    late = lambda: b  # noqa: E731
    b += 1
    return count, adder(a)(b), late(), [f(1) for f in [lambda x, k=k: x + k * a for k in range(3)]]


@example
def a_function_chosen_at_run_time(a, b):
    f = min if a > 0 else (lambda x, y: x * y) if b > 0 else operator.sub
    return f(a, b), (abs, adder(3), operator.neg)[a % 3](b)


@example
def functions_made_in_a_loop(a, b):
    total = 0
    for i in range(a):

        def shifted(x, i=i):
            return x + i

        evens = (j for j in range(i) if j % 2 == 0)
        total += shifted(b) + sum(evens)
    for i in range(b):
        shifted = lambda x, i=i: x - i  # noqa: E731
        span = range(i, b)
        total += shifted(a) + len(span)
    return total


def twice(function):
    @functools.wraps(function)
    def wrapper(*args):
        return 2 * function(*args)

    return wrapper


@twice
def decorated(x):
    return x + 1


@functools.cache
def cached(n):
    return n * 3


@cb.kernel
def also_a_kernel(x):
    assert x < 100


@example
def decorated_helpers(a, b):
    @twice
    def inner(x):
        return x - b

    return decorated(a), inner(a), cached(4) + cached(b), functools.partial(weigh, a, scale=2)(b)


def multiples(of, below):
    n = of
    while n < below:
        yield n
        n += of


def mixed(a):
    yield 1
    if a > 2:
        return
    yield from multiples(2, a + 9)
    yield from (a, a)


@example
def generators(a, b):
    total = 0
    for n in multiples(abs(a) + 1, 30):
        if n % 5 == b:
            continue
        if n > 20 + b:
            break
        total += n
    else:
        total = -total
    return total, sum(mixed(a)), max(mixed(b)), sum(k * n for k, n in enumerate(mixed(a), 1))


@example
def a_return_from_a_loop_over_a_generator(a, b):
    for n in mixed(a):
        for m in multiples(3, 12):
            if n + m == b:
                return n, m
    return 0, 0


@example
def generator_expressions(a, b):
    return (
        sum(i * j for i in range(a) if i % 2 for j in range(i, b)),
        any(i * i == b + 3 for i in range(a)),
        all(12 // i for i in range(a, 0, -1)),
        min((abs(i - b) for i in range(a)), default=-1),
        max(range(abs(a) + 1), key=lambda i: (i * b) % 5),
        math.prod(i + 1 for i in range(a)),
        next(i for i in itertools.count(a) if i % 7 == b % 7),
        b in (i * 2 for i in range(a)),
    )


@example
def comprehensions(a, b):
    grid = [[a * i + b * j for j in range(2)] for i in range(3) if i != 1]
    named = {name: -value for name, value in zip("xy", (a, b), strict=True)}
    return grid, named["y"], tuple(x for row in grid for x in row), len({k % 2 for k in range(5)})


@example
def iteration_tools(a, b):
    return (
        sum(map(lambda x, y: x * y, (a, b), (3, 4))),
        sum(filter(lambda x: x > 0, (a, b, 1))),
        functools.reduce(lambda x, y: x * 2 + y, range(a), b),
        functools.reduce(lambda x, y: 7 if x is None else x + y, (a, b), None),
        [x - y for x, y in itertools.product((a, b), (1, 2))],
        [x - y for x, y in itertools.pairwise((a, b, 5))],
        list(itertools.accumulate((a, b, 5))),
        sum(itertools.chain(range(a), (b,))),
        sum(k * x * y for k, (x, y) in enumerate(zip(range(a), (b, 2, 3), strict=False))),
        list(reversed((a, b))),
    )


def primes_below(n):
    sieve = [True] * n
    for i in range(2, n):
        if sieve[i]:
            for j in range(i * i, n, i):
                sieve[j] = False
    return [i for i in range(2, n) if sieve[i]]


def parse(text):
    try:
        return int(text)
    except ValueError:
        return -1


def triangle(n):
    total = 0
    for i in range(n):
        total += i
    return total


def shuffled(n):
    return np.random.default_rng(0).permutation(n)


@example
def a_table_from_a_seeded_generator(a, b):
    return shuffled(12)[abs(a)]


@example
def ordinary_python_while_compiling(a, b):
    import math as m

    count = len([0] * (triangle(1500) % 7))
    return primes_below(60)[a], parse("12") + parse("x") + b, m.floor(2.5), int("ff", 16), count


@pytest.mark.parametrize("function", example, ids=by_name)
def test_agrees_with_python(run, function):
    agree(run, function)


def test_a_kernel_can_be_called_as_a_helper(run):
    @cb.kernel
    def outer(x):
        also_a_kernel(x[0])

    with pytest.raises(AssertionError, match="x < 100"):
        run(outer[cb.over(1)], np.array([100]))


def test_a_generator_stops_where_its_consumer_does(run):
    def marking(marks):
        for i in range(len(marks)):
            marks[i] = 1
            yield i

    @cb.kernel
    def until(marks, n):
        for i in marking(marks):
            if i == n:
                break

    run(until[cb.over(1)], marks := np.zeros(6, int), 3)
    assert marks.tolist() == [1, 1, 1, 1, 0, 0]


def test_operands_are_evaluated_in_pythons_order(run):
    def note(log, value):
        log[0] += 1
        log[log[0]] = value
        return value

    def body(log, x):
        x[note(log, 1)] = note(log, 2) + note(log, 3)
        x[note(log, 0)] += note(log, 4)
        x[2] = note(log, 5) < note(log, 6) < note(log, 0) < note(log, 7)

    mine, pythons = np.zeros((2, 2, 12), int)
    run(cb.kernel(body)[cb.over(1)], *mine)
    body(*pythons)
    np.testing.assert_array_equal(mine, pythons)
