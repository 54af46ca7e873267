"""Statements, as lists of lines. A unit stores only to its own cells, so that most programs have no race."""

import functools
from typing import NamedTuple

from ..cases import FLOATS, INTEGERS, SMALL_FLOATS, TYPES
from .expressions import INDICES, NARROW, Expressions


def indent(lines):
    return [f"    {line}" for line in lines]


class Helper(NamedTuple):
    name: str
    parameters: tuple  # their types
    result: str
    row: str  # the type of the view that it also takes, if any

    def call(self, writer):
        with writer.having(helpers=[]):
            args = [writer.typed(kind, 0) for kind in self.parameters] + [writer.some_row(self.row)] * bool(self.row)
        return f"{self.name}({', '.join(args)})"


class Statements(Expressions):
    def __init__(self, seed, chip):
        super().__init__(seed, chip)
        self.is_large = self.oddly(0.25)  # small kernels compile faster, and more passes accept them
        self.depth = self.pick(1, 2, 3) if self.is_large else self.pick(0, 0, 1, 1, 2)  # of expressions
        self.depth += 2 * self.folds
        self.preamble, self.serial, self.totals = [], 0, []
        self.loops, self.leave = 0, "return"
        self.is_grid = self.may_sync = False
        self.slots = None
        self.likes = {}  # how often each kind of statement comes

    def fresh(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def block(self, depth, least=1):
        count = least + (self.pick(0, 1, 2) if self.is_large else self.chance(0.35))
        return [line for _ in range(count) for line in self.statement(depth)]

    def statement(self, depth):
        simple = [
            self.assignment,
            self.store,
            self.burst,
            self.run,
            self.atomic,
            self.in_scratch,
            self.exit,
            self.rarity,
        ]
        nested = [self.branch, self.margin, self.for_loop, self.while_loop, self.match, self.sweep]
        kinds = simple + [self.exchange] * self.may_sync + nested * (depth > 0)
        (kind,) = self.rng.choices(kinds, [self.likes[kind.__name__] for kind in kinds])
        return kind(depth - 1) if kind in nested else kind()

    def value(self, kind, width=0):
        return self.typed(kind, self.depth, width)

    def declare(self):
        kind = self.pick(self.some_type, self.some_type, "int")
        width = self.pick(0, 0, 0, self.run_width <= 8 and kind != "int" and self.run_width)
        start = self.pick(
            lambda: self.typed(kind, 1, width),
            not width and kind == "int" and self.literal(kind),
            lambda: self.leaf(kind, width),
        )
        self.variables = self.variables | {(name := self.fresh("v")): (kind, width)}
        return [f"{name} = {start}"]

    def assignment(self):
        if not self.variables:
            return self.store()
        name, (kind, width) = self.rng.choice(list(self.variables.items()))
        twins = [other for other, type in self.variables.items() if type == (kind, width) and other != name]
        adds = kind not in NARROW and kind not in SMALL_FLOATS
        return [
            self.pick(
                lambda: f"{name} = {self.value(kind, width)}",
                *[adds and (lambda: f"{name} {self.pick('+=', '+=', '-=')} {self.value(kind, width)}")] * 2,
                kind in (*INTEGERS, "int")
                and (lambda: f"{name} {self.pick('^=', '|=', '&=')} {self.value(kind, width)}"),
                kind == "int" and f"{name} {self.pick('+=', '-=')} {self.pick(1, 1, 3, 2**30)}",
                kind not in SMALL_FLOATS
                and (lambda: f"{name} = {self.pick('min', 'max')}({name}, {self.value(kind, width)})"),
                bool(twins) and (lambda: f"{name}, {twins[0]} = {twins[0]}, {self.value(kind, width)}"),
                width > 0 and (lambda: f"{name}[{self.some_part(width)}] = {self.value(kind)}"),
            )
        ]

    def output(self, kind=None, **form):
        """With a cell for each point along the axes that this unit has an index on, or more."""
        found = [each for each in self.outputs if all(getattr(each, name) == x for name, x in form.items())]
        if found and not kind and self.chance(0.6):
            return self.rng.choice(found)
        kind = kind or (self.tensors[0].type if self.aliases and self.chance(0.7) else None)
        kind, axes = kind or self.some_type(), self.pick(*[range(self.rank)] * 3, sorted(self.owned))
        if self.shares:
            axes = self.pick(sorted(self.owned), [self.rank - 1, *sorted(self.owned)])
        twins = [each for each in self.inputs + self.outputs if not each.is_tame and self.owned <= set(each.axes)]
        twins = [each for each in twins if not each.twin and all(getattr(each, name) == x for name, x in form.items())]
        twins = [each for each in twins if each.type == kind]
        if twins and self.chance(0.9 if self.aliases else 0.1):
            self.outputs.append(self.copy_of("out", self.rng.choice(twins)))
        else:
            mapping = self.pick("reversed", "permuted") if self.oddly(0.2) else ""
            self.outputs.append(self.new_tensor("out", kind, axes, mapping=mapping, **form))
        return self.outputs[-1]

    def stored(self, kind, width=0):
        return self.pick(
            lambda: self.value(kind, width), lambda: self.value(kind, width), lambda: self.any(self.depth, width)
        )

    def store(self):
        tensor = self.output()
        target = self.element(tensor, self.own_places(tensor))
        if tensor.type in INTEGERS and tensor.width and not tensor.is_flat and self.chance(0.2):
            with self.having(outputs=[tensor]):
                punned = self.punned(self.some_type(INTEGERS))
            target = punned if punned.startswith(f"{tensor.name}.view") else target
        return [
            self.pick(
                *[lambda: f"{target} = {self.stored(tensor.type)}"] * 3,
                lambda: f"{target} += {self.value(tensor.type)}",
            )
        ]

    def burst(self):
        """Stores with no load between them, some of them to one element."""
        names, tensor = [self.fresh("b") for _ in range(2)], self.output()
        lines = [f"{name} = {self.value(tensor.type)}" for name in names]
        places, other = self.own_places(tensor), self.output()
        parts = [
            *range(min(tensor.width, 8) or 1),
            *(self.some_part(tensor.width or 1) for _ in range(self.pick(1, 2))),
        ]
        targets = [f"{tensor.name}[{tensor.cell(places, part)}]" for part in parts]
        targets += [self.element(other, self.own_places(other))] * self.chance(0.4)
        targets = self.rng.sample(targets, len(targets))
        return lines + [f"{target} = {self.pick(*names, *names, self.rng.randint(0, 9))}" for target in targets]

    def run(self):
        """Stores that fill one or two cells, with like work for each part."""
        if not self.run_width:
            return self.store()
        tensor = self.output(width=self.run_width)
        places, width = self.own_places(tensor), tensor.width
        if width <= 8 and self.chance(0.25):
            return [
                f"{self.as_vectors(tensor, places) or self.row(tensor, places)} = {self.stored(tensor.type, width)}"
            ]
        part, others = self.fresh("c"), [tensor, *[self.output(width=width) for _ in range(self.chance(0.25))]]
        counts = [f"{width}"] * 5 + [f"{width - 1}, -1, -1", f"{width // 2}", f"0, {width}, 2"]
        counts += [f"{tensor.name}.shape[-1]"] * 2 * (not tensor.is_flat)
        with self.having(part=part, counters=[*self.counters, part], depth=min(self.depth, 2 - (width > 4))):
            values = [self.stored(each.type) for each in others]
            targets = [
                f"{each.name}[{each.cell(places if each is tensor else self.own_places(each), part)}]"
                for each in others
            ]
            body = [f"{target} = {value}" for target, value in zip(targets, values, strict=True)]
            body += self.store() if self.chance(0.2) else []
        if self.chance(0.4):  # all the loads come first
            parts = ", ".join(f"({values[0]})".replace(part, f"({k})") for k in range(width))
            is_only_an_index = part not in values[0].replace(f"({part}) %", "").replace(f"({part} + 1) %", "")
            if width <= 4 and is_only_an_index:  # elsewhere, a literal in its place could meet another
                return [f"{self.row(tensor, places)} = {parts},"]
        return [f"for {part} in range({self.rng.choice(counts)}):", *indent(body)]

    def atomic(self):
        if self.totals and self.chance(0.5):
            tensor = self.rng.choice(self.totals)
        else:
            kind = self.pick(lambda: self.some_type([*INTEGERS, *self.floats]), "i32", "u32", "f32")
            is_limited = TYPES[kind].itemsize == 8 and not self.chip.has_atomics64
            update = self.pick("add", "add", "add", "min", "max", kind in INTEGERS and self.pick("and_", "or_", "xor"))
            update = "add" if is_limited and update in ("min", "max") else update
            is_own = not is_limited and (self.chance(0.25) or (kind in ("f16", "bf16") and update == "add"))
            length = 0 if is_own else self.pick(1, 4, 4, 50, 50, 1500, 9000)
            form = {
                "width": self.run_width * (self.run_width <= 4) * is_own,
                "length": length,
                "is_flat": False,
                "first": 0,
            }
            tensor = self.new_tensor(
                "t", kind, range(self.rank) if is_own else (), update=update, is_tame=kind in FLOATS, **form
            )
            self.totals.append(tensor)
        kind, update = tensor.type, tensor.update
        is_sum = update == "add" and kind in FLOATS
        value = f"abs({self.tame(kind)})" if is_sum else self.pick(lambda: self.value(kind), "1")
        if tensor.length:
            index = self.pick(
                self.rng.randrange(tensor.length),
                lambda: self.within(self.typed("int", 1), f"len({tensor.name})"),
                lambda: f"int({self.load(self.some_type(INTEGERS))}) % len({tensor.name})",
                lambda: f"{self.rng.choice([self.scalar('n', 'small'), *self.uniforms])} % {tensor.length}",
            )
            order = self.pick(*[""] * 9, ", order='acq_rel'", ", scope='system'")
            name = self.pick(update, update == "add" and not is_sum and "sub")
            return [f"atomic.{name}({tensor.name}, {index}, {value}{order})"]
        places = self.own_places(tensor)
        if tensor.width and self.chance(0.6):
            vector = f"cb.vector(cb.{kind}, {tensor.width})({value})"
            return [f"atomic.{update}({tensor.name}, ({tensor.cell(places)},), {vector})"]
        cell = f"{tensor.name}, ({tensor.cell(places, self.some_part(tensor.width or 1))},)"
        call = self.pick(
            *[f"atomic.{update}({cell}, {value})"] * 2,
            f"atomic.swap({cell}, {value})",
            f"atomic.load({cell})",
            f"atomic.compare_exchange({cell}, {self.pick(f'atomic.load({cell})', self.rng.randint(0, 3))}, {value})",
        )
        names = [name for name, type in self.variables.items() if type == (kind, 0)]
        return [self.pick(call, f"atomic.store({cell}, {value})", *[f"{name} = {call}" for name in names * 3])]

    def ticket(self):
        """Each unit that comes here gets a place in a list. What it puts there follows from the place."""
        counter = self.new_tensor("t", self.pick("i32", "u32"), (), width=0, length=2, update="add", is_tame=True)
        listing = self.new_tensor("t", "i32", (), width=0, length=600, update="add")
        name = self.fresh("p")
        return [
            f"{name} = atomic.add({counter.name}, 1, {self.pick(1, 2)})",
            f"atomic.add({listing.name}, {name} % 600, {name} + 1)",
        ]

    def in_scratch(self):
        if not self.scratch:
            return self.assignment()
        element, kind = self.rng.choice(self.scratch)
        return [f"{element()} = {self.value(kind)}"]

    def add_local(self):
        name, kind, length = self.fresh("mine"), self.some_type(), self.pick(2, 3, 4, 8)
        self.scratch = [*self.scratch, (lambda: f"{name}[{self.some_part(length)}]", kind)]
        if self.chance(0.4):
            with self.having(scratch=[]):
                return [f"{name} = [{', '.join(self.leaf(kind, 0) for _ in range(length))}]"]
        with self.having(scratch=[], counters=["z"]):
            return [
                f"{name} = cb.local({length}, cb.{kind})",
                f"for z in range({length}):",
                f"    {name}[z] = {self.leaf(kind, 0)}",
            ]

    def exchange(self):
        """Values pass between units through shared memory."""
        kind, width = self.some_type(), self.pick(1, 1, 1, 2, 4)
        name, target = self.fresh("slots"), self.output()
        counts = self.chance(0.3) and (kind in INTEGERS and TYPES[kind].itemsize < 8)
        self.preamble += [
            f"{name} = cb.shared((cube.size, {width}), cb.{kind}{self.pick('', '', ', at_launch=True')})",
            f"for z in range({width}):",
        ]
        self.preamble += [f"    {name}[unit.pos, z] = unit.pos % 7 + z"]
        other = self.within(
            self.pick(f"unit.pos + {self.pick(1, 32)}", "unit.pos ^ 1", lambda: self.typed("int", 1)), "cube.size"
        )
        with self.having(part="z", counters=[*self.counters, "z"], depth=min(self.depth, 1)):
            writes = [f"for z in range({width}):", f"    {name}[unit.pos, z] = {self.value(kind)}"]
        if counts:
            writes = [f"atomic.{self.pick('add', 'max', 'xor')}({name}, ({other}, 0), {self.value(kind)})"]
        elif kind not in SMALL_FLOATS and self.oddly(0.4):
            step = [
                "if unit.pos < half and unit.pos + half < cube.size:",
                f"    {name}[unit.pos, 0] += {name}[unit.pos + half, 0]",
            ]
            writes += ["half = 32", "while half:", *indent(["cube.sync()", *step, "half //= 2"])]
        names = [name for name, type in self.variables.items() if type == (kind, 0)]
        where = self.pick(*names * 2, lambda: self.element(target, self.own_places(target)))
        return [*writes, "cube.sync()", f"{where} = {name}[{other}, {self.some_part(width)}]", "cube.sync()"]

    def exit(self):
        way = self.pick(self.leave, *["break", "continue"] * 2 * (self.loops > 0))
        with self.having(is_uniform=self.may_sync and way != "return" and self.chance(0.8)):
            return [f"if {self.condition()}:", f"    {way}"]

    def rarity(self):
        whole = [name for name, type in self.variables.items() if type == ("int", 0)]
        return self.pick(
            self.takes_a_risk(0.5) and (lambda: [f"assert {self.condition()} or {self.condition()}"]),
            lambda: [f"assert {self.index_leaf()} < 2000000"],
            lambda: [
                f"if {self.index_leaf()} % 64 == 5:",
                f"    print({self.typed('int', 1)}, {self.typed(self.some_type(INTEGERS), 0)})",
            ],
            ["cb.fence()"],
            self.is_grid and ["plane.sync()"],
            self.ticket,
            bool(whole)
            and (lambda: [f"if ({whole[0]} := {self.value('int')}) > {self.index_leaf()}:", *indent(self.store())]),
        )

    def _decision(self):
        """Whether the next branch or loop is to be taken by the whole cube, and how to write its blocks."""
        together = self.chance(0.7 if self.may_sync else 0.2)
        return together, functools.partial(self.having, may_sync=self.may_sync and (together or self.chance(0.5)))

    def otherwise(self, depth, probability):
        return ["else:", *indent(self.block(depth))] if self.chance(probability) else []

    def branch(self, depth):
        together, inside = self._decision()
        with self.having(is_uniform=together):
            test = self.condition()
        with inside():
            if self.chance(0.2):  # both sides end with a store to one place
                tensor = self.output()
                target = self.element(tensor, self.own_places(tensor))
                sides = [[*self.block(depth, 0), f"{target} = {self.stored(tensor.type)}"] for _ in range(2)]
                return [f"if {test}:", *indent(sides[0]), "else:", *indent(sides[1])]
            return [f"if {test}:", *indent(self.block(depth)), *self.otherwise(depth, 0.4)]

    def margin(self, depth):
        """A stencil's interior."""
        axes = {axis for axis in sorted(self.bound) if self.chance(0.7)} or self.bound
        test = " and ".join(f"0 < {INDICES[axis]} < {self.extent(axis)} - 1" for axis in sorted(axes))
        with self.having(may_sync=False):
            with self.having(inside=self.inside | axes):
                lines = [f"if {test}:", *indent(self.block(depth))]
            return lines + self.otherwise(depth, 0.3)

    def match(self, depth):
        subject, cases = f"{self.typed('int', 1)} % 4", []
        with self.having(may_sync=False):
            for pattern in (
                "0",
                self.pick("1 | 2", lambda: f"1 | 3 if {self.condition(0)}"),
                *["_"] * self.chance(0.5),
            ):
                cases += [f"case {pattern}:", *indent(self.block(depth))]
        return [f"match {subject}:", *indent(cases)]

    def loop_body(self, depth, counter, together):
        uniforms = self.uniforms + [counter] * together
        with self.having(loops=self.loops + 1, counters=[*self.counters, counter], uniforms=uniforms):
            lines = indent(self.block(depth))
        return lines + self.otherwise(depth, 0.1)

    def some_row(self, kind):
        if not kind:
            return ""
        tensor = self.input(kind)
        rows = [self.row(tensor, [self.place(axis, tensor) for axis in tensor.axes]) for _ in range(2)]
        return self.pick(rows[0], rows[0], lambda: f"({rows[0]} if {self.condition(0)} else {rows[1]})")

    def for_loop(self, depth):
        (together, inside), counter, kind = self._decision(), self.fresh("d"), self.some_type()
        if self.chance(0.15):
            item, row = self.fresh("e"), self.pick("{}", "{}", "reversed({})").format(self.some_row(kind))
            with self.having(may_sync=False, variables=self.variables | {item: (kind, 0)}, loops=self.loops + 1):
                return [f"for {counter}, {item} in enumerate({row}):", *indent(self.block(depth))]
        with self.having(is_uniform=together):
            x, y = (self.pick(self.index_leaf, self.index_leaf, lambda: self.typed("int", 1)) for _ in range(2))
        far, n = self.pick(2**31 - 3, 2**32 - 2, -(2**31) - 2, 2**63 - 9), self.scalar("n", "small")
        span = self.pick(
            f"{x} % {self.pick(3, 5, 12)}",
            f"{x} % {self.pick(3, 5, 40)}",
            n,
            f"{n} + 6, 0, -1",
            f"-{n}, {n} + 1",
            "-1, 2",
            f"{self.pick(1, 2, 3, 4)}",
            f"{x} % 4, 13, {self.pick(1, 2, 3)}",
            f"{x} % 7, {y} % 4 - 2, {self.pick(-1, -2)}",
            f"{x} % 3, {y} % 6, {y} % 5 - 2 or 1",
            f"min({self.extent(self.rank - 1)}, 37)",
            self.chance(0.4) and f"{far}, {far} + {x} % 8, {self.pick(1, 3, 7)}",
        )
        items = self.pick(*["range({})"] * 8, "reversed(range({}))", f"cb.unroll(range({{}}), by={self.pick(1, 2, 3)})")
        outliving = [name for name, type in self.variables.items() if type == ("int", 0) and not together]
        counter = self.pick(*[counter] * 5, *outliving[:1])
        with inside():
            return [f"for {counter} in {items.format(span)}:", *self.loop_body(depth, counter, together)]

    def while_loop(self, depth):
        (together, inside), n = self._decision(), self.fresh("w")
        with self.having(is_uniform=together):
            x = self.index_leaf()
            start, test, first = self.pick(
                lambda: (0, f"{n} < 4 and {self.condition()}", [f"{n} += 1"]),
                (0, f"({n} := {n} + 1) < {x} % 5", []),
                (0, "True", [f"if ({n} := {n} + 1) > {x} % 4:", "    break"]),
                (f"{x} % 50", n, [f"{n} >>= 1"]),
                (f"{x} % 9", f"{n} {self.pick('>', '>=')} 0", [f"{n} -= {self.pick(1, 2, f'1 + {n} % 2')}"]),
            )
        with inside():
            return [f"{n} = {start}", f"while {test}:", *indent(first), *self.loop_body(depth, n, together)]

    def sweep(self, depth):
        """A loop along an axis that the launch leaves to each unit."""
        axes = sorted(set(range(self.rank)) - self.bound)
        if not axes:
            return self.for_loop(depth)
        axis = self.rng.choice(axes)
        extent, x = self.extent(axis), self.index_leaf()
        span = self.pick(
            *[extent] * 6,
            *[f"1, {extent} - 1"] * (5 if self.aliases else 2),
            f"{extent} - 1, -1, -1",
            f"{x} % 3, {extent}, {self.pick(1, 2, 5)}",
            f"min({x} % 70, {extent})",
        )
        span = self.pick(f"{extent} + 1", f"-1, {extent}", f"{extent}, 0, -1", x) if self.takes_a_risk(0.3) else span
        inside = self.inside | {axis} if span.startswith("1, ") else self.inside
        with self.having(
            bound=self.bound | {axis}, inside=inside, loops=self.loops + 1, may_sync=self.may_sync and span == extent
        ):
            body = self.recurrence() if axis in inside and self.chance(0.5) else self.block(depth)
        return [f"for {INDICES[axis]} in range({span}):", *indent(body)]

    def recurrence(self):
        """A store that an earlier or later iteration may read."""
        tensor = self.output()
        target, source = (self.element(each, self.own_places(each)) for each in (tensor, tensor.twin or tensor))
        return [f"{target} = {source} + {self.value(tensor.type)}"]

    def helper(self):
        kinds = [self.pick(self.some_type, "int") for _ in range(2)]
        helper = Helper(self.fresh("helper"), tuple(kinds), self.rng.choice(kinds), self.pick("", self.some_type))
        names = [self.fresh("a") for _ in kinds]
        variables = {name: (kind, 0) for name, kind in zip(names, kinds, strict=True)}
        with self.having(variables=variables, loops=0, may_sync=False, scratch=[]):
            with self.having(leave=f"return {self.typed(helper.result, 1)}", likes=self.likes | {"exit": 3}):
                body = self.block(1)
                if helper.row:
                    with self.having(variables=variables | {"item": (helper.row, 0)}, loops=1):
                        body += ["for item in row:", *indent(self.block(0))]
            body.append(f"return {self.value(helper.result)}")
        self.helpers.append(helper)
        return [f"def {helper.name}({', '.join(names + ['row'] * bool(helper.row))}):", *indent(body)]

    def observe(self, name):
        kind, width = self.variables[name]
        tensor = self.output("i64" if kind == "int" else kind, width=width)
        places = self.own_places(tensor)
        return [f"{self.row(tensor, places) if width else self.element(tensor, places)} = {name}"]
