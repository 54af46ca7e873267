"""The JAX primitive that stands for some launches, with its rules."""

from __future__ import annotations

import functools
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.extend
from jax.interpreters import ad, batching, mlir

from ...frontend.reads import same
from ...ops.host.calls import locate
from ...runtime import cache, faults
from ...runtime.array import Array
from ...runtime.devices import get_device
from .handler import make_handler
from .launches import Work

_FAMILIES = {"cpu": "cpu", "cuda": "cuda", "rocm": "hip"}  # by JAX's name for the platform
MOST_KEYS, MOST_ALIKE = 512, 16  # of the sites that are remembered, and of those with one key
_handlers: dict[str, Any] = {}  # by their names in XLA, which never lets go of one
_registering = threading.Lock()


def _devices(platform: str) -> dict[int, str]:
    """cubelet's names for this process's devices, by XLA's numbers for them."""
    numbers = [0] if platform == "cpu" else [each.local_hardware_id for each in jax.local_devices(backend=platform)]
    return {n: get_device("cpu" if platform == "cpu" else f"{_FAMILIES[platform]}:{n}").name for n in numbers}


def _likely_device() -> str:
    """JAX chooses the platform only after tracing."""
    default = jax.config.jax_default_device
    client = jax.extend.backend.get_backend(getattr(default, "platform", default))
    platform = next((name for name in _FAMILIES if name in client.platform_version.lower()), "cpu")
    return next(iter(_devices(platform).values()))


def _types(results: Sequence[Array]) -> list[tuple[Any, ...]]:
    return [(each.shape, each.dtype.dtype) for each in results]


def varying_alike(operands: Sequence[Any]) -> Sequence[Any]:
    """Inside `shard_map`, the results differ along each axis that some operand does."""
    axes = [jax.typeof(each).manual_axis_type.varying for each in operands]
    if not (every := frozenset().union(*axes)):
        return operands
    return [jax.lax.pcast(x, tuple(every - own), to="varying") for x, own in zip(operands, axes, strict=True)]


class Site:
    """A kernel or an operation, with all fixed but the contents of its operands."""

    def __init__(
        self,
        name: str,
        operands: int,
        plan: Callable[[str], Work],
        no_gradient: str,
        batched: Callable[[int, tuple[int, ...]], Site] | None = None,
    ) -> None:
        """`plan` gives the work for a device, and `no_gradient` says what to do about that.

        `batched` gives the same with a new first axis, of some size, in some operands and in all results.
        """
        self.name, self.operands, self.no_gradient = name, operands, no_gradient
        self.plan, self.batched = functools.cache(plan), batched and functools.lru_cache(MOST_ALIKE)(batched)
        self.work = self.plan(_likely_device())
        self.run = jax.jit(functools.partial(_primitive.bind, site=self))

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *operands: Any) -> Any:
        return _primitive.bind(*varying_alike(operands), site=self)

    def target(self, platform: str) -> tuple[str, Work]:
        """Register a handler. Its name follows from what it does, so XLA's persistent cache stays right."""
        works = {number: self.plan(device) for number, device in _devices(platform).items()}
        if not all(self._is_alike(work) for work in works.values()):
            raise ValueError(f"{self.name} must write the same arrays on {platform} as on JAX's default device")
        work = next(iter(works.values()))
        parts = [platform, repr([each.pointer for each in (*work.results, *work.scratch)])]
        parts += [part for launch in work.launches for part in launch.identity()]
        name = f"cubelet_{re.sub(r'[^0-9A-Za-z]', '_', self.name)}_{cache.name_for(parts)[:24]}"
        with _registering:
            if name not in _handlers:
                _handlers[name] = handler = make_handler(self.operands, works, on_gpu=platform != "cpu")
                jax.ffi.register_ffi_target(
                    name, jax.ffi.pycapsule(handler), platform if platform == "cpu" else platform.upper()
                )
        return name, work

    def _is_alike(self, work: Work) -> bool:
        return _types(work.results) == _types(self.work.results) and self.aliases(work) == self.aliases(self.work)

    def aliases(self, work: Work) -> dict[int, int]:
        """The place of each result that is an operand, updated. XLA copies that operand if anything else needs it."""
        buffers = (locate(each.pointer)[0] for each in work.results)
        return {buffer: k for k, buffer in enumerate(buffers) if buffer < self.operands}


class Sites:
    """Those of recent calls, so that a call like one of them is not compiled again."""

    def __init__(self) -> None:
        self._known: dict[Hashable, list[tuple[Any, Site]]] = {}

    def find(self, key: Hashable, pattern: Any, make: Callable[[], Site]) -> Site:
        faults.raise_pending()
        for known, site in (alike := self._known.get(key, [])):
            if same(known, pattern, 64) and site.work.is_current():
                return site
        if len(self._known) == MOST_KEYS:
            self._known.clear()
        self._known[key] = [(pattern, site := make()), *alike[: MOST_ALIKE - 1]]
        return site


def _eagerly(*operands: Any, site: Site) -> Any:
    with jax.disable_jit(False):
        return site.run(*operands)


def _abstractly(*operands: Any, site: Site) -> list[Any]:
    model = operands[0] if operands else jax.core.ShapedArray((), bool)
    whole = model.sharding.update(spec=jax.sharding.PartitionSpec())
    return [model.update(shape=n, dtype=type, weak_type=False, sharding=whole) for n, type in _types(site.work.results)]


def _lower(platform: str, ctx: Any, *operands: Any, site: Site) -> Any:
    name, work = site.target(platform)
    made = [*work.results, *work.scratch]
    fastest_first = [sorted(range(x.ndim - 1, -1, -1), key=x.strides.__getitem__) for x in made]
    rule = jax.ffi.ffi_lowering(name, result_layouts=fastest_first, operand_output_aliases=site.aliases(work))
    scratch = [jax.core.ShapedArray(*type) for type in _types(work.scratch)]
    return rule(ctx.replace(avals_out=[*ctx.avals_out, *scratch]), *operands)[: len(work.results)]


def _batch(axis: Any, operands: Sequence[Any], places: Sequence[int | None], *, site: Site) -> tuple[Any, list[Any]]:
    """One call for the whole batch if the site can, and otherwise a loop that XLA runs."""
    if all(place is None for place in places):
        return (results := site(*operands)), [None] * len(results)
    written = site.aliases(site.work) if site.batched else ()
    mapped = {
        k: batching.bdim_at_front(x, place, axis.size)
        for k, (x, place) in enumerate(zip(operands, places, strict=True))
        if place is not None or k in written
    }

    def run(site: Site, own: dict[int, Any]) -> Any:
        return site(*(own.get(k, x) for k, x in enumerate(operands)))

    if site.batched:
        results = run(site.batched(axis.size, tuple(mapped)), mapped)
    else:
        results = jax.lax.map(functools.partial(run, site), mapped)
    return results, [0] * len(results)


def _differentiate(operands: Sequence[Any], _: Any, *, site: Site) -> tuple[Any, Any]:
    if any(each.dtype.is_float for each in site.work.results):
        raise TypeError(f"{site.name} has no gradient: {site.no_gradient}, or pass it `jax.lax.stop_gradient(x)`")
    return (results := site(*operands)), [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]


_primitive = jax.extend.core.Primitive("cubelet")
_primitive.multiple_results = True
_primitive.def_impl(_eagerly)
_primitive.def_abstract_eval(_abstractly)
batching.fancy_primitive_batchers[_primitive] = _batch
ad.primitive_jvps[_primitive] = _differentiate
for _platform in _FAMILIES:
    mlir.register_lowering(_primitive, functools.partial(_lower, _platform), platform=_platform)
