"""The `kernel` decorator, and how a call finds its variant."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import threading
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NoReturn, overload

from ..frontend import source
from ..ir.source import CompileError
from ..ir.types import as_dtype, f32, f64
from ..runtime import faults, forks
from . import hooks
from .arguments import is_const
from .launcher import CALLS_FOR_A_MEMO, Prepared
from .shapes import Grid, Over
from .variant import Options, Variant

if TYPE_CHECKING:
    from .memo import Memo

MOST_VARIANTS = 256  # for each kernel; the least recently used is dropped
_MOST_LAUNCHES, _MANY_LAUNCHES = 1024, 256
_MOST_MEMOS = 8  # for each launch
_REST = 100  # chances of a memo that a launch passes up, once its memos have served few of its calls
_PATIENCE = 20  # seconds for which a thread waits for another to compile the same kernel
_MISS = object()

Launcher = Callable[..., Any]


class Kernel:
    """A function that runs on a device: `kernel[cb.over(n)](*args)` or `kernel[cb.grid(...)](*args)`."""

    __module__ = "cubelet"

    def __init__(self, function: Callable[..., Any], options: Options) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"`cb.kernel` decorates a function, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        source.remember(function)
        self.function, self.options = function, options
        self.launchers: list[Launcher] = []  # the most recently used first
        self._preparers: list[Launcher] = []
        self.ahead: list[tuple[Options, Launcher, Variant]] = []  # variants not yet launched, with tests of a call
        self.latest: list[Variant] = []  # the last few to be compiled, newest first, for a notebook to show
        self._launches: dict[Over | Grid, Launch] = {}
        self._lock = forks.lock_per_process()

    def __repr__(self) -> str:
        return f"<cubelet kernel {self.function.__qualname__}>"

    def _repr_markdown_(self) -> str:
        from .display import kernel_page  # only notebooks need it

        return kernel_page(self.function.__name__, self.latest)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it can be imported, as a function is, and otherwise by value."""
        from .pickling import reduced

        return reduced(self)

    def _recipe(self) -> tuple[Any, ...]:
        """Its annotations may be text that names globals, which stay behind."""
        hints, scope = self.function.__annotations__, self.function.__globals__
        return _remade, (self.function, self.options, [name for name in hints if is_const(hints[name], scope)])

    def __deepcopy__(self, memo: Any = None) -> Kernel:
        return self

    __copy__ = __deepcopy__

    def __getitem__(self, shape: Over | Grid) -> Launch:
        try:
            return self._launches[shape]
        except (KeyError, TypeError):
            pass
        if not isinstance(shape, Over | Grid):
            raise TypeError(f"launch {self.function.__name__} with [cb.over(...)] or [cb.grid(...)], not [{shape!r}]")
        if len(self._launches) >= _MOST_LAUNCHES:
            self._launches.clear()
        launch = self._launches[shape] = Launch(self, shape)
        return launch

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = self.function.__name__
        raise TypeError(f"a kernel needs a launch: write {name}[cb.over(n)](...) or {name}[cb.grid(cubes, units)](...)")

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        try:
            call = inspect.signature(self.function, follow_wrapped=False).bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"kernel {self.function.__name__}: {error}") from None
        call.apply_defaults()
        return call

    def specialise(self, shape: Over | Grid, call: inspect.BoundArguments, target: str | None = None) -> Variant:
        try:
            variant = Variant(self.function, self.options, shape, call, target)
        except CompileError as error:
            error.__traceback__ = None  # it has the user's lines, and the compiler's would only hide them
            raise
        self.latest = [variant, *self.latest[:3]]
        return variant

    def prepare(self, shape: Over | Grid, *args: Any) -> Prepared:
        """A launch that is not made yet. It reads nothing of its arrays but their layouts."""
        _, prepared = self.dispatch(self._preparers, shape, args, {}, prepares=True)
        assert isinstance(prepared, Prepared)
        return prepared

    def prepare_soon(self, shape: Over | Grid, *args: Any) -> Callable[[], Prepared]:
        """Starts to `prepare`. Until the result is asked for, another thread makes any new machine code."""
        for found in tuple(self._preparers):
            if (prepared := found(Attempt(shape), *args)) is not _MISS:
                return lambda: prepared
        with self._turn_to_compile():
            if self.made_ahead(self.options, shape, args, {})[0]:
                return lambda: self.prepare(shape, *args)
            faults.raise_pending()
            self.keep_ahead(self.options, variant := self.specialise(shape, self.bind(args, {})))

        def build() -> None:
            with contextlib.suppress(Exception):  # `prepare` meets it again, on the caller's thread
                _ = variant.binary

        def finish() -> Prepared:
            builder.join()
            return self.prepare(shape, *args)

        (builder := threading.Thread(target=build, name="cubelet-compiler")).start()
        return finish

    @contextlib.contextmanager
    def _turn_to_compile(self) -> Iterator[None]:
        """Threads that need the same variant make it once. Since that is only thrift, none waits for ever."""
        lock = self._lock()
        try:
            lock.acquire(timeout=_PATIENCE)
            yield
        finally:
            with contextlib.suppress(RuntimeError):  # it was not acquired
                lock.release()

    def keep_ahead(self, options: Options, variant: Variant) -> None:
        self.ahead = [(options, variant.test(), variant), *self.ahead[: MOST_VARIANTS - 1]]

    def made_ahead(
        self, options: Options, shape: Over | Grid, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Variant | None, Any]:
        """The variant in `ahead` that fits a call, if any, and what its test gives."""
        for made_with, test, variant in self.ahead:
            if made_with == options and (result := test(Attempt(shape), *args, **kwargs)) is not _MISS:
                return variant, result
        return None, None

    def dispatch(
        self,
        launchers: list[Launcher],
        shape: Over | Grid,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        prepares: bool,
    ) -> tuple[Launcher, Any]:
        """Call the first launcher that fits, or a new one, and put it first. Returns it, and its result."""
        trial, tried = Attempt(shape), set[Launcher]()
        untried = tuple(launchers)
        while True:
            for found in untried:
                if (result := found(trial, *args, **kwargs)) is not _MISS:
                    _put_first(launchers, found)
                    return found, result
            tried.update(untried)
            faults.raise_pending()
            with self._turn_to_compile():
                if not (untried := tuple(each for each in tuple(launchers) if each not in tried)):
                    variant, _ = self.made_ahead(self.options, shape, args, kwargs)
                    found = (variant or self.specialise(shape, self.bind(args, kwargs))).launcher(prepares)
                    _put_first(launchers, found)
                    break
        if (result := found(trial, *args, **kwargs)) is _MISS:
            raise RuntimeError(f"something that kernel {self.function.__name__} reads changes each time it is read")
        return found, result


def _put_first(launchers: list[Launcher], launcher: Launcher) -> None:
    """Other threads may be doing the same. The worst that comes of that is a launcher which is made again."""
    if launchers[:1] != [launcher]:
        with contextlib.suppress(ValueError):
            launchers.remove(launcher)
        launchers.insert(0, launcher)
        del launchers[MOST_VARIANTS:]


def _remade(function: FunctionType, options: Options, constants: list[str]) -> Kernel:
    function.__annotations__ = function.__annotations__ | dict.fromkeys(constants, "Const")
    return Kernel(function, options)


class Attempt:
    """Stands in for a launch while its kernel's launchers are tried."""

    def __init__(self, shape: Over | Grid) -> None:
        self.shape = shape

    @staticmethod
    def miss(*args: Any, **kwargs: Any) -> object:
        return _MISS

    def remember(self, *_: Any) -> None:
        pass


class Launch:
    """A kernel with its launch shape. A call tries its memos, if any, and then the launcher that it last used."""

    if TYPE_CHECKING:

        def __call__(self, *args: Any, **kwargs: Any) -> None: ...

    else:
        __slots__ = ("__call__", "kernel", "launcher", "memos", "rest", "shape")

    def __init__(self, kernel: Kernel, shape: Over | Grid) -> None:
        self.kernel, self.shape = kernel, shape
        self.rest = int(len(kernel._launches) > _MANY_LAUNCHES)  # one of a crowd may never be made again
        self.memos: tuple[Memo, ...] = ()
        self._use(Launch.miss if shape.is_empty else next(iter(kernel.launchers), Launch.miss))

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.kernel, self.shape)

    def _use(self, launcher: Launcher) -> None:
        self.launcher = MethodType(launcher, self)
        if not self.memos:
            setattr(self, "__call__", self.launcher)  # noqa: B010

    def _without_memos(self, /, *args: Any, **kwargs: Any) -> None:
        self.launcher(*args, **kwargs)

    def remember(self, memoise: Callable[..., Memo | None], leaves: tuple[Any, ...], values: tuple[Any, ...]) -> None:
        """Put a memo of this call in front. When there are many, they have stopped helping, and are dropped."""
        if len(self.memos) >= _MOST_MEMOS:
            were_idle = sum(memo.hits for memo in self.memos) < _MOST_MEMOS * CALLS_FOR_A_MEMO
            self.memos, self.rest = (), _REST * were_idle
            setattr(self, "__call__", self.launcher)  # noqa: B010
        if self.rest > 0:
            self.rest -= 1
        elif memo := memoise(leaves, values, self.__call__ if self.memos else self._without_memos):
            self.memos += (memo,)
            setattr(self, "__call__", memo.call)  # noqa: B010

    def miss(self, /, *args: Any, **kwargs: Any) -> None:
        kernel = self.kernel
        if self.shape.is_empty:
            kernel.bind(args, kwargs)
            faults.raise_pending()
            return
        if interceptor := hooks.interceptor():
            with hooks.Suspended():
                return interceptor.launch(kernel, self.shape, args, kwargs)
        self._use(kernel.dispatch(kernel.launchers, self.shape, args, kwargs, prepares=False)[0])

    def compile(self, target: str, /, *args: Any, **kwargs: Any) -> Variant:
        """Compile for `target` with no need for the device. Only the arguments' types and layouts matter."""
        return self.kernel.specialise(self.shape, self.kernel.bind(args, kwargs), str(target))


@overload
def kernel(
    function: Callable[..., Any], /, *, checked: bool = ..., fast_math: bool = ..., float: Any = ...
) -> Kernel: ...
@overload
def kernel(
    *, checked: bool = ..., fast_math: bool = ..., float: Any = ...
) -> Callable[[Callable[..., Any]], Kernel]: ...
def kernel(
    function: Callable[..., Any] | None = None, /, *, checked: bool = True, fast_math: bool = False, float: Any = None
) -> Any:
    """Make a function a kernel.

    `checked=False` leaves out the checks that turn faults into exceptions. `fast_math=True` allows approximations and
    reordering. `float` is `cb.f32` or `cb.f64`, the type of Python's floats in it, which by default follows the arrays.
    """
    type = as_dtype(float)
    if float is not None and type is not f32 and type is not f64:
        raise ValueError(f"`float` must be cb.f32 or cb.f64, not {float!r}")
    options = Options(bool(checked), bool(fast_math), type)
    return functools.partial(Kernel, options=options) if function is None else Kernel(function, options)
