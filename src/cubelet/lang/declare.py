"""Marks for names that mean something only inside a kernel."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def _outside(name: str) -> RuntimeError:
    return RuntimeError(f"`{name}` has a meaning only inside a kernel: launch one, as in `kernel[cb.over(n)](...)`")


def intrinsic(declaration: F) -> F:
    """A function that the compiler implements. Its declaration gives the signature and the docs."""

    @functools.wraps(declaration)
    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise _outside(declaration.__qualname__)

    return cast(F, refuse)


def is_intrinsic(function: Any) -> bool:
    return getattr(function, "__globals__", None) is globals()


class Query(Generic[T]):
    """An attribute that tells a unit about its launch."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = f"{owner.__name__.lower()}.{name}"

    def __get__(self, instance: object, owner: type) -> T:
        if instance is None:
            raise AttributeError(self.name)
        raise _outside(self.name)
