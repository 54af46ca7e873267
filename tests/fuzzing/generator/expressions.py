"""Expressions of a wanted type, as text.

Some things are left out because they have more than one right result. A product reaches a sum only if it is exact,
since the two may fuse. Floats are summed in no order only if they are tame. A literal never meets only a literal, and
an `int` is converted before it meets a narrow type that it might, as a constant, keep.
"""

import contextlib
import dataclasses
import random

from ..cases import FLOATS, INTEGERS, SMALL_FLOATS, TYPES
from .tensors import Tensor

INDICES = "ijk"
NARROW = ("bool", "i8", "i16", "i32", "u8", "u16")  # which become `int` in an operator
EDGES = [2**n + d for n in (7, 8, 15, 16, 30, 31, 32, 40, 62) for d in (-1, 0, 1)]
SCANS = ("", "inclusive_", "exclusive_")
COUNTS = ("count_ones", "leading_zeros", "trailing_zeros", "find_first_set")
ORDERS = ("<", "<=", "==", "!=", ">", ">=")


class Expressions:
    def __init__(self, seed, chip):
        self.rng, self.chip = random.Random(seed), chip
        self.looks_up = random.Random(f"{seed} tables").random() < 0.2  # whether its bytes index tables of bytes
        self.folds = random.Random(f"{seed} folds").random() < 0.08  # whether most of its leaves are constants
        self.shares = random.Random(f"{seed} shares").random() < 0.08  # whether its indices loop over the same inputs
        everything = [kind for kind in TYPES if kind != "f64" or chip.has_f64]
        usual = [kind for kind in ("i32", "i64", "u8", "u32", "f32", "f32", "f16", "bf16", "f64") if kind in everything]
        self.is_plain = self.chance(0.5)  # whether it is much like what people write, which more passes accept
        count = self.pick(1, 1, 1, 2) if self.is_plain else self.pick(1, 2, 3, 6)
        self.palette = [self.rng.choice(self.pick(everything, usual)) for _ in range(count)]
        self.floats = [kind for kind in FLOATS if kind in everything]
        self.risks = int(self.chance(0.3))  # places that may have a fault. With only one, no other can hide it.
        self.aliases = self.chance(0.3)  # whether it often reads what it writes, under one name or two
        self.divides = self.chance(0.3)
        self.transposes = self.has_planes = self.is_uniform = False
        self.rank, self.run_width = 1, self.pick(0, 0, 0, 0, 2, 3, 4, 4, self.pick(1, 5, 6, 8, 12, 16))
        self.tensors, self.inputs, self.outputs, self.scalars = [], [], [], {}
        self.bound = set()  # the axes whose index has a value here
        self.owned = set()  # those along which different units may be
        self.inside = set()  # those whose index is known not to be at either end
        self.variables = {}  # their types and widths, by name
        self.counters, self.uniforms, self.positions, self.helpers, self.views = [], [], [], [], []
        self.scratch = []  # what only this unit touches: functions that give an element, and its type
        self.part = None  # of a run, for loads to follow

    def chance(self, probability):
        return self.rng.random() < probability

    def oddly(self, probability):
        return self.chance(probability / 6 if self.is_plain else probability)

    def pick(self, *options):
        """One of the options that are not None or False. A function stands for what it returns."""
        option = self.rng.choice([option for option in options if option is not None and option is not False])
        return option() if callable(option) else option

    @contextlib.contextmanager
    def having(self, **changes):
        before = {name: getattr(self, name) for name in changes}
        vars(self).update(changes)
        yield
        vars(self).update(before)

    def takes_a_risk(self, probability):
        taken = self.risks > 0 and self.chance(probability)
        self.risks -= taken
        return taken

    def some_type(self, among=TYPES):
        liked = [kind for kind in self.palette if kind in among]
        return self.rng.choice(liked or [kind for kind in among if kind != "f64" or self.chip.has_f64])

    def scalar(self, name, kind):
        self.scalars[name] = kind
        return name

    # Tensors

    def new_tensor(self, prefix, kind, axes, **fields):
        width = fields.pop(
            "width", self.pick(self.run_width, self.run_width, self.run_width, 0, 2 * self.run_width % 24)
        )
        is_flat = bool(width) and self.chance(0.5)
        form = {
            "is_flat": is_flat,
            "gap": self.pick(*[0] * (3 if self.aliases else 7), 1, width) * bool(width),
            "slack": self.pick(0, 0, 2),
        }
        form["is_cut_short"] = prefix == "x" and bool(self.tensors) and self.takes_a_risk(0.15)
        form["first"] = self.pick(0, 0, 0, 1, 4) * is_flat
        self.tensors.append(Tensor(f"{prefix}{len(self.tensors)}", kind, tuple(axes), width, **form | fields))
        return self.tensors[-1]

    def copy_of(self, prefix, tensor):
        self.tensors.append(dataclasses.replace(tensor, name=f"{prefix}{len(self.tensors)}", twin=tensor))
        return self.tensors[-1]

    def input(self, kind, is_tame=False):
        found = [each for each in self.inputs if each.type == kind and each.is_tame >= is_tame]
        if not found or (len(found) < 3 and self.chance(0.15 if self.is_plain else 0.3)):
            axes, count = list(range(self.rank)), self.rng.randint(1, self.rank)
            if self.shares:
                *launched, looped = axes
                axes = self.pick(*[[looped, launched[-1]]] * 3, [launched[-1]], [looped], [launched[0], looped])
            elif self.transposes or not self.is_plain:
                others = self.rng.sample(axes, self.rank), self.rng.sample(axes, count)
                axes = self.pick(*[axes[::-1]] * 8 * self.transposes, axes, axes, axes, *others)
            self.inputs.append(self.new_tensor("x", kind, axes, is_tame=is_tame))
            return self.inputs[-1]
        return self.rng.choice(found)

    def extent(self, axis, tensor=None):
        if tensor and not tensor.is_flat:
            return f"{tensor.name}.shape[{tensor.axes.index(axis)}]"
        return f"{self.tensors[0].name}.shape[{axis}]"

    def near(self, axis):
        """An index that is often in range."""
        own = INDICES[axis] if axis in self.bound and not self.is_uniform else self.index_leaf()
        step, other = self.rng.randint(1, 3), self.index_leaf()
        return self.pick(
            *[f"{own} {sign} {by}" for sign in "+-" for by in (step, other)],
            own, other, f"{own} * 2", f"{own} // {self.pick(3, 4, 8, 32)}", f"{own} ^ 1", f"{own} * {other}",
            lambda: self.typed("int", 1),
        )  # fmt: skip

    def within(self, near, extent):
        if self.takes_a_risk(0.3):
            return self.pick(
                f"({near})",
                f"min(max({near}, 0), {extent})",
                f"min({near}, {extent} - 1)",
                f"max({near}, 0)",
                f"(({near}) % ({extent} + 1))",
                f"(({near}) % {extent} {self.pick(*'+-')} 1)",
                f"({near} if {self.pick(f'0 <= {near} <= ', f'-1 <= {near} < ', f'{near} < ')}{extent} else 0)",
                f"(({near}) & {self.pick(1, 7, 63)})",
                f"({extent} - ({near}) % {extent})",
            )
        return self.pick(
            f"min(max({near}, 0), {extent} - 1)",
            f"(({near}) % {extent})",
            f"(({near}) % {extent})",
            f"(({near} + {extent}) % {extent})",
            f"({near} if 0 <= {near} < {extent} else 0)",
            f"({extent} - 1 - ({near}) % {extent})",
            f"min(({near}) & {self.pick(1, 7, 63)}, {extent} - 1)",
        )

    def place(self, axis, tensor):
        extent, own = self.extent(axis, tensor), INDICES[axis]
        if axis not in self.bound or self.is_uniform or self.oddly(0.2):
            if self.is_plain and self.chance(0.7):
                return "0"
            return self.pick(*[lambda: self.within(self.near(axis), extent)] * 5, "0", not tensor.is_flat and "-1")
        if self.shares and axis == self.rank - 2 and self.rank - 1 in self.bound and self.chance(0.3):  # a window
            return self.within(f"{own} {self.pick(*'+-')} {INDICES[self.rank - 1]} - {self.pick(0, 2)}", extent)
        if self.takes_a_risk(0.15):
            return f"({own} {self.pick('+ 1', '- 1', '+ 2', '* 2', '+ ' + self.index_leaf())})"
        return self.pick(
            *[own] * 8,
            *[axis in self.inside and f"({own} {sign} 1)" for sign in "+-" * 4],
            *[tensor.slack > 0 and f"({own} + {by})" for by in (1, 2)],
            self.oddly(0.6) and f"({extent} - 1 - {own})",
            self.oddly(0.6) and f"({own} // {self.pick(2, 4, 8, 32)})",
        )

    def own_places(self, tensor):
        """The cell of an output, which no other unit has."""
        is_plain = [
            axis in self.owned or (axis in self.bound - self.inside and self.chance(0.8)) for axis in tensor.axes
        ]
        places = [
            INDICES[axis] if own else self.place(axis, tensor) for axis, own in zip(tensor.axes, is_plain, strict=True)
        ]
        if tensor.mapping == "reversed" and is_plain[-1]:
            places[-1] = f"({self.extent(tensor.axes[-1])} - 1 - {places[-1]})"
        elif tensor.mapping == "permuted" and is_plain[-1]:
            places[-1] = f"{self.permutation(tensor.axes[-1]).name}[{places[-1]}]"
        return places

    def permutation(self, axis):
        found = [each for each in self.tensors if each.is_permutation and each.axes == (axis,)]
        return found[0] if found else self.new_tensor("order", "i32", [axis], width=0, slack=0, is_permutation=True)

    def some_part(self, width):
        if self.part is not None and not self.oddly(0.1):
            if self.is_plain and width == self.run_width and self.part != "z" and self.chance(0.8):
                return self.part
            return self.pick(
                *[f"({self.part}) % {width}"] * 6,
                f"({self.part} + 1) % {width}",
                0,
                f"{width - 1} - ({self.part}) % {width}",
            )
        if self.bound and not self.is_uniform and self.oddly(0.2):  # which is a constant, if that axis is short
            last, n = INDICES[max(self.bound)], self.scalar("n", "small")
            return (
                f"({self.pick(last, f'2 * {last}', f'2 * {last} + 1', f'{last} * {n}', f'2 * {last} * {n}')}) % {width}"
            )
        return self.within(self.typed("int", 0), width) if self.oddly(0.35) else self.rng.randrange(width)

    def element(self, tensor, places):
        index = tensor.cell(places, self.some_part(tensor.width) if tensor.width else None)
        head, comma, tail = index.partition(", ")
        is_simple = comma and head.isalnum()
        return self.pick(
            *[f"{tensor.name}[{index}]"] * 8,
            bool(is_simple) and f"{tensor.name}[{head}][{tail}]",
            bool(is_simple) and len(tensor.shape(range(3))) == 2 and f"{tensor.name}.T[{tail}, {head}]",
        )

    def row(self, tensor, places):
        """A view of one axis, at one of its runs or along its last axis."""
        if tensor.width:
            return f"{tensor.name}[{tensor.cell(places)}]"
        start, step = self.pick(0, 1, f"{self.index_leaf()} % 5"), self.pick(1, 1, 2, 3)
        return (
            f"{tensor.name}[{', '.join([*places[:-1], self.pick(f'{start} : {start} + 7 : {step}', f'{start} : 40')])}]"
        )

    def load(self, kind, is_tame=False):
        own = [each for each in self.outputs if each.type == kind and not (is_tame or self.is_uniform)]
        if own and self.chance(0.6 if self.aliases else 0.2):
            return self.element(tensor := self.rng.choice(own), self.own_places(tensor))
        tensor = self.input(kind, is_tame)
        places, axis = [self.place(axis, tensor) for axis in tensor.axes], tensor.axes[-1]
        if not is_tame and self.oddly(0.1):
            near = f"({self.near(axis)})"
            guarded = self.element(tensor, [*places[:-1], near])
            return f"({guarded} if 0 <= {near} < {self.extent(axis, tensor)} else {self.cast(kind, 0)})"
        return self.element(tensor, places)

    def punned(self, kind):
        """An element of integers' memory, as another type."""
        own = [each for each in self.outputs if each.type in INTEGERS and each.width and not each.is_flat]
        tensor = self.rng.choice(own) if own and not self.is_uniform else self.input(self.some_type(INTEGERS))
        size, run = TYPES[kind].itemsize, TYPES[tensor.type].itemsize * (tensor.width or 1)
        if run % size or tensor.is_flat or kind == "bool" or kind in SMALL_FLOATS:
            return self.load(kind)
        (tensor.twin or tensor).is_dense = tensor.is_dense = True
        places = self.own_places(tensor) if tensor in own else [self.place(axis, tensor) for axis in tensor.axes]
        part = self.some_part(run // size)
        index = [*places, str(part)] if tensor.width else [*places[:-1], f"{places[-1]} * {run // size} + {part}"]
        return f"{tensor.name}.view(cb.{kind})[{', '.join(index)}]"

    def load_vector(self, kind, width):
        found = [each for each in self.inputs if (each.type, each.width) == (kind, width)]
        if not found:
            self.inputs += (found := [self.new_tensor("x", kind, range(self.rank), width=width)])
        tensor = self.rng.choice(found)
        places, type = [self.place(axis, tensor) for axis in tensor.axes], f"cb.vector(cb.{kind}, {width})"
        loaded = self.as_vectors(tensor, places) or f"{type}({self.row(tensor, places)})"
        return f"({loaded} if {self.condition(0)} else {type}(1))" if self.chance(0.15) else loaded

    def as_vectors(self, tensor, places):
        if tensor.is_flat and (tensor.gap or tensor.first) or self.chance(0.4):
            return None
        (tensor.twin or tensor).is_dense = tensor.is_dense = True
        index = ", ".join(places + ["0"] * (not tensor.is_flat))
        return f"{tensor.name}.view(cb.vector({tensor.name}.dtype, {tensor.width}))[{index}]"

    # Leaves

    def literal(self, kind):
        if kind in FLOATS or kind in SMALL_FLOATS:
            return self.pick("0.0", "(-0.0)", "1.0", "3.0", "(-1.5)", "0.1", "7", "1e-3", "300.0", "math.inf", "(-5)")
        bits = 64 if kind == "int" else 8 * TYPES[kind].itemsize
        high = 2 ** (bits - (kind[0] == "i")) - 1
        n = min(high, self.pick(*[self.rng.randint(0, 9)] * 4, self.rng.randint(0, 99), self.rng.choice(EDGES), high))
        return f"({-n - self.pick(0, 1)})" if kind[0] == "i" and self.chance(0.25) else str(n)

    def index_leaf(self):
        uniform = [self.scalar("n", "small"), self.extent(self.rng.randrange(self.rank)), *self.uniforms]
        varying = [*(INDICES[axis] for axis in sorted(self.bound)), *self.counters * 2, *self.positions]
        return self.rng.choice(uniform if self.is_uniform or not varying or self.chance(0.25) else varying)

    def leaf(self, kind, width):
        if self.folds and not width and kind not in ("int", "bool") and self.chance(0.85):
            return f"cb.{kind}({self.literal(self.pick(kind, kind, kind, self.some_type([*INTEGERS, *self.floats])))})"
        names = [name for name, type in self.variables.items() if type == (kind, width) and not self.is_uniform]
        if names and self.chance(0.5):
            return self.rng.choice(names)
        if width:
            return self.load_vector(kind, width)
        own = [element for element, type in self.scratch if type == kind and not self.is_uniform]
        if own and self.chance(0.4):
            return self.rng.choice(own)()
        if kind == "int":
            whole = self.some_type(INTEGERS)
            return self.pick(
                *[self.index_leaf] * 5, lambda: self.scalar("m", "large"), lambda: f"int({self.load(whole)})"
            )
        if self.oddly(0.03):
            count = self.pick(3, 16, 40)
            entries = ", ".join(self.literal("i32" if kind == "bool" else kind) for _ in range(count))
            return f"cb.table(({entries}), cb.{kind})[{self.within(self.typed('int', 0), count)}]"
        if self.looks_up and kind in ("u8", "i8") and self.chance(0.4):
            table = self.new_tensor("x", kind, (), width=0, length=self.pick(256, 300), is_cut_short=False)
            return f"{table.name}[{self.load('u8')}]"
        return self.punned(kind) if self.oddly(0.06) else self.load(kind)

    def tame(self, kind):
        return self.pick(lambda: self.load(kind, is_tame=True), lambda: f"cb.{kind}({self.typed('int', 0)} % 8)")

    # Operations

    def any(self, depth, width=0):
        return self.typed(self.pick(self.some_type, self.some_type, not width and "int"), depth, width)

    def cast(self, kind, depth, width=0):
        return f"cb.{kind}({self.any(depth, width)})"

    def typed(self, kind, depth, width=0):
        if depth <= 0:
            return self.leaf(kind, width)
        depth -= self.pick(1, 1, 2)
        if self.oddly(0.25) and not self.folds:  # a choice that is made while compiling promotes nothing
            return self._of_any_type(kind, depth, width)
        if kind == "bool":
            return self._flag(depth, width)
        if kind in SMALL_FLOATS:
            return self.cast(kind, depth, width)
        return self._float(kind, depth, width) if kind in FLOATS else self._integer(kind, depth, width)

    def _of_any_type(self, kind, depth, width):
        def x():
            return self.typed(kind, depth, width)

        def from_numbers():
            numbers = (self.typed(kind, 0) for _ in range(self.pick(1, width <= 4 and width)))
            return f"cb.vector(cb.{kind}, {width})({', '.join(numbers)})"

        def of_two_types():
            never = f"({self.scalar('n', 'small')} > 99)"  # so that the choice is made at run time
            choice = f"{self.typed(mixed[0], depth)} if ({self.condition(0)}) != {never} else "
            choice += self.typed(mixed[1], depth)
            return f"int({choice})" if kind == "int" else f"cb.{kind}({choice})"

        if width:
            return self.pick(
                lambda: f"cb.select({self._flag(depth, width)}, {x()}, {x()})",
                lambda: f"({x()} if {self.condition(depth)} else {x()})",
                from_numbers,
                lambda: f"{x()}[::-1]",
                self.has_planes and not self.is_uniform and (lambda: f"plane.shuffle_xor({x()}, {self.lane()})"),
            )
        helpers = [helper for helper in self.helpers if helper.result == kind and not self.is_uniform]
        vectors = [
            (name, n) for name, (type, n) in self.variables.items() if type == kind and n and not self.is_uniform
        ]
        shuffle = self.pick("shuffle", "shuffle_xor", "shuffle_up", "shuffle_down")
        mixed = [self.some_type(NARROW), self.some_type([*NARROW, *self.floats, *SMALL_FLOATS])]
        has_literals = kind == "int" or kind in INTEGERS
        return self.pick(
            lambda: f"({x()} if {self.condition(depth)} else {x()})",
            has_literals and (lambda: f"({x()} if {self.condition(depth)} else {self.literal(kind)})"),
            lambda: f"({x()} {self.pick('and', 'or')} {x()})",
            of_two_types,
            lambda: f"({x()}, {x()}, {self.leaf(kind, 0)})[{self.within(self.typed('int', 0), 3)}]",
            *[lambda helper=helper: helper.call(self) for helper in helpers * 4],
            *[lambda name=name, n=n: f"{name}[{self.some_part(n)}]" for name, n in vectors * 3],
            *[self.has_planes and not self.is_uniform and (lambda: f"plane.{shuffle}({x()}, {self.lane()})")] * 3,
        )

    def lane(self):
        n = self.scalar("n", "small")
        return self.pick(1, 2, 16, f"{n} & 7", lambda: f"{self.typed('int', 0)} % {self.chip.lanes + 8}")

    def condition(self, depth=1):
        if self.chance(0.5):
            return self._flag(depth, 0)
        own, other, extent = self.index_leaf(), self.index_leaf(), self.extent(self.rng.randrange(self.rank))
        edge = self.pick(0, 1, 5, 19, self.chip.lanes - 1, self.chip.lanes, other, f"{extent} - {self.pick(1, 2, 9)}")
        return self.pick(
            *[f"{own} {self.pick(*ORDERS)} {edge}"] * 3,
            f"{own} % {self.pick(2, 3, 4)} {self.pick('==', '!=')} {self.pick(0, 1)}",
            f"{self.pick(0, 2, other)} {self.pick('<', '<=')} {own} < {edge}",
        )

    def _flag(self, depth, width):
        kind = self.pick(self.some_type, not width and "int")
        real, order = self.some_type(self.floats), self.pick(*ORDERS)

        def x():
            return self.typed(kind, depth, width)

        def flag():
            return self.typed("bool", depth, width) if width else f"({self.condition(depth - 1)})"

        across = self.has_planes and not self.is_uniform and not width
        return self.pick(
            *[lambda: f"({x()} {order} {x()})"] * 2,
            lambda: f"({x()} {order} {self.any(depth, width)})",
            *[kind != "bool" and (lambda: f"({x()} {order} {self.literal(kind)})")] * 2,
            real in self.palette
            and (lambda: f"math.{self.pick('isnan', 'isinf', 'isfinite')}({self.typed(real, depth, width)})"),
            depth > 0 and (lambda: f"({flag()} {self.pick(*'&|^')} {flag()})"),
            depth > 0 and not width and (lambda: f"({flag()} {self.pick('and', 'or', 'and not')} {flag()})"),
            not width and (lambda: f"(not {x()})"),
            across
            and self.pick("plane.elect()", lambda: f"plane.{self.pick('any', 'all')}({self.typed('bool', depth - 1)})"),
        )

    def _integer(self, kind, depth, width):
        if kind in NARROW and self.chance(0.5):
            return self.pick(
                lambda: self.cast(kind, depth, width), lambda: f"cb.{kind}({self._integer('int', depth, width)})"
            )

        def x():
            if kind == "int" and (width or self.chance(0.3)):
                return f"int({self.typed(self.some_type(INTEGERS), depth, width)})"
            return self.typed(kind, depth, width)

        def y():
            return self.pick(x, x, self.literal(kind))

        def operand():
            """One that becomes this type in an operator."""
            return self.typed(self.some_type(NARROW), depth, width) if kind == "int" and self.chance(0.3) else x()

        def divisor():
            safe = f"({x()} | 1)" if width else self.pick(lambda: f"({x()} or 3)", lambda: f"(abs({x()}) + 1 | 1)")
            signed = kind[0] == "i" and self.pick("(-5)", "(-1)", "(-4)")
            return self.pick(
                self.pick(2, 3, 7, 8, 10, 1000),
                safe,
                signed,
                self.takes_a_risk(0.3) and x,
                kind == "int" and self.extent(0),
            )

        def count():
            return self.pick(
                self.rng.randint(0, 9),
                self.pick(15, 16, 31, 32, 33, 63, 64),
                lambda: f"({self.typed('int', 0)} & {self.pick(3, 31, 127)})",
            )

        real, sized, is_wide = self.some_type(self.floats), self.some_type(INTEGERS), kind not in NARROW
        across = self.has_planes and not self.is_uniform
        twin = [
            other
            for other in (*INTEGERS, *self.floats)
            if kind != "int" and TYPES[other].itemsize == TYPES[kind].itemsize
        ]
        common = [
            *[lambda: f"({x()} {self.pick(*'&|^')} {y()})"] * 2,
            lambda: f"{self.pick('min', 'max')}({x()}, {y()})",
            lambda: f"({x()} >> {count()})",
            self.rng.choice([lambda: f"(~{x()})", lambda: f"cb.clamp({x()}, {y()}, {y()})"]),
            across and (lambda: f"plane.{self.pick('min', 'max')}({x()})"),
        ]
        wide = [
            *[lambda: f"({operand()} {self.pick(*'+-')} {self.pick(operand, y)})"] * 4,
            *[lambda: f"({operand()} * {self.pick(operand, y)})"] * 2,
            *[lambda: f"({operand()} {self.pick('//', '%')} {divisor()})"] * 2,
            lambda: f"({operand()} << {count()})",
            lambda: self.pick(
                f"abs({operand()})",
                f"(-{x()})",
                f"({self.literal(kind)} - {x()})",
                f"({x()} ** {self.pick(2, 3, f'({x()} & 3)')})",
            ),
            *[across and (lambda: f"plane.{self.pick(*SCANS)}{self.pick('sum', 'sum', 'prod')}({operand()})")] * 2,
        ]
        if kind == "int":
            own = [
                real in self.palette
                and (
                    lambda: f"{self.pick('int', 'round', 'math.floor', 'math.ceil')}({self.typed(real, depth, width)})"
                ),
                lambda: self.pick(
                    lambda: f"cb.{self.pick(*COUNTS)}({self.typed(sized, depth, width)})",
                    lambda: f"{self.pick('int', 'math.floor', 'math.ceil')}({x()} / {divisor()})",
                    not width and (lambda: self._total(depth)),
                    not width and (lambda: f"int({self.condition(depth)})"),
                ),
            ]
        else:
            at_width = self.pick("mul_hi", "saturating_add", "saturating_sub")
            own = [
                *[lambda: self.cast(kind, depth, width)] * 2,
                lambda: self.pick(
                    f"cb.{at_width}({x()}, {y()})", f"cb.{at_width}({x()}, {y()})", f"cb.reverse_bits({x()})"
                ),
                lambda: f"cb.bitcast({self._not_nan(self.rng.choice(twin), depth, width)}, cb.{kind})",
                is_wide and (lambda: f"({x()} + ({self.typed('int', 0)}{' & 255' * (not self.takes_a_risk(0.5))}))"),
                across and kind == "u64" and not width and (lambda: f"plane.ballot({self.condition(depth)})"),
            ]
        return self.pick(*common, *wide * is_wide, *own)

    def _total(self, depth):
        counter, count = f"g{depth + 2}", f"{self.index_leaf()} % {self.pick(3, 6, 11)}"
        with self.having(counters=[*self.counters, counter]):
            test = self.pick("", lambda: f" if {self.condition(0)}")
            return f"sum({self.typed('int', depth)} for {counter} in range({count}){test})"

    def _not_nan(self, kind, depth, width):
        x = self.typed(kind, depth, width)
        return f"np.fmax({x}, cb.{kind}(-math.inf))" if kind in FLOATS else x

    def _float(self, kind, depth, width):
        def x():
            return self.typed(kind, depth, width)

        def y():
            """One that gives this type when it meets it."""
            if TYPES[kind].itemsize == 2:
                return self.pick(x, x, f"cb.{kind}({self.literal(kind)})")
            weaker = [other for other in TYPES if other != "f64"]
            mixed = lambda: self.typed(self.some_type(weaker), depth, width)  # noqa: E731
            return self.pick(
                x, x, self.literal(kind), mixed, lambda: self.pick(self.scalar("s", "float"), self.index_leaf)
            )

        across, is_wide = self.has_planes and not self.is_uniform, TYPES[kind].itemsize > 2
        extreme, narrow = (
            self.pick(*["min", "max"] * 2, "np.fmin", "np.fmax"),
            self.some_type(["f16", "bf16", *SMALL_FLOATS]),
        )
        exact = self.pick("abs", "-", "np.floor", "np.ceil", "np.trunc", "np.rint", "np.sqrt")
        return self.pick(
            *[lambda: f"({x()} {self.pick(*'+-')} {y()})"] * 4,
            *[lambda: f"{extreme}({x()} {self.pick(*'**/')} {y()}, {self.leaf(kind, width)})"] * 2,
            lambda: f"({self.tame(kind)} * {self.tame(kind)} {self.pick(*'+-')} {x()})",
            lambda: f"{extreme}({x()}, {y()})",
            lambda: f"({exact}({x()}))",
            self.divides and (lambda: f"abs({self.pick(x, x, f'cb.{kind}(1)')} / {x()})"),
            self.divides and (lambda: f"np.sqrt({x()})"),
            *[lambda: self.cast(kind, depth, width)] * 2,
            lambda: self.pick(
                lambda: f"({x()} / {self.pick(3, 7, 10, 0.3) if is_wide else f'cb.{kind}(3)'})",
                lambda: f"cb.fma({self.tame(kind)}, {self.tame(kind)}, {x()})",
                lambda: f"cb.{kind}(cb.{narrow}({x()}))",
                lambda: f"cb.{kind}({self._integer('int', depth, width)} % 999 / {self.pick(3, 7, -10)})",
                is_wide and self.chance(0.3) and (lambda: f"({x()} {self.pick('//', '%')} {y()})"),
                is_wide and (lambda: f"math.copysign({x()}, {self._not_nan(kind, 0, width)})"),
                kind == "f32" and (lambda: f"({self.typed(narrow, depth, width)} + {self.literal(kind)})"),
                kind == "f32" and (lambda: f"cb.f32(cb.tf32({x()}))"),
                lambda: (
                    f"cb.{kind}(abs({self.typed(narrow, depth, width)} * {self.pick(0.25, 2.0, 2.0**-9, 2.0**70)}))"
                ),
            ),
            across and (lambda: f"plane.{self.pick('min', 'max')}({x()})"),
            across and kind != "bf16" and not width and (lambda: f"plane.{self.pick(*SCANS)}sum({self.tame(kind)})"),
        )
