"""Lets one probe stand for several accesses of a unit that nothing comes between."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from ...ir.nodes import Block, Op, Value
from ...lower.analysis.polynomials import place_of
from ...lower.cpu.runs import linear_forms
from .routines import state
from .sites import Site

_LONGEST_RUN = 16  # accesses


class Probe(NamedTuple):
    site: Site
    offset: Value


def _line(site: Site) -> object:
    return site.span and (site.span.line, site.span.caller and site.span.caller.node)


def merged(body: Block, sites: Mapping[Op, Site]) -> dict[Op, Probe]:
    """By the access after which each is to come."""
    probes, expand = {op: Probe(site, op.args[0]) for op, site in sites.items()}, linear_forms()

    def place(op: Op, skip: int = 0) -> object:
        site = probes[op].site
        terms, constant = place_of(expand(probes[op].offset), site.scale)
        return site.buffer, site.scale, site.engine, op.attr.is_remote, terms, constant + skip

    def drop_loads(ops: list[Op]) -> None:
        """A store conflicts with all that a load does, so it can stand for one after it, or on its own line."""
        latest: dict[object, Op] = {}
        for op in ops:
            earlier = latest.setdefault(key := (place(op), op.moved.size), op)
            if earlier.code == "store" and op.code == "load":
                del probes[op]
            elif op.code == "store":
                latest[key] = op
                if earlier.code == "load" and _line(sites[earlier]) == _line(sites[op]):
                    del probes[earlier]
                    probes[op] = Probe(sites[op]._replace(traits=sites[op].traits | state.READS), op.args[0])

    def join_runs(ops: list[Op]) -> None:
        ends: dict[object, Op] = {}
        for op in ops:
            site = probes[op].site
            earlier = ends.pop((place(op), site.span and site.span.node, site.traits), None)
            if earlier and probes[earlier].site.size < _LONGEST_RUN * site.size:
                first = probes.pop(earlier)
                probes[op] = Probe(site._replace(size=first.site.size + site.size), first.offset)
            ends[place(op, probes[op].site.size), site.span and site.span.node, site.traits] = op

    for block in body.blocks():
        for is_plain, run in itertools.groupby(
            block.ops, lambda op: op.is_pure or op.code in ("load", "store", "check")
        ):
            if is_plain:
                ops = [op for op in run if op in sites and op.attr.buffer.space != "local"]
                drop_loads(ops)
                for _, alike in itertools.groupby((op for op in ops if op in probes), lambda op: op.code):
                    join_runs(list(alike))
    return probes
