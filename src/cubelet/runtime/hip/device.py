"""An AMD GPU."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from ...targets import Target, hip
from ..gpu.device import Building, Gpu
from . import driver, launch
from .driver import HIP

_BUILDING = Building()  # a wait for any device spoils a capture on any other


class Hip(Gpu):
    family = "hip"
    api = HIP
    multiprocessor_count = driver.DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    end_of_extra = driver.LAUNCH_PARAM_END
    hasty_releases = "cuModuleUnload", "cuGraphExecDestroy"  # a graph in flight keeps neither alive

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        self.building = _BUILDING

    @functools.cached_property
    def target(self) -> Target:
        shared = self.attribute(driver.DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)
        return hip.target(driver.arch_of(self.ordinal))._replace(max_shared=shared)

    def enter(self) -> Callable[[], object]:
        before = HIP.get("hipGetDevice")
        HIP.call("hipSetDevice", self.ordinal)
        return lambda: HIP.call("hipSetDevice", before)

    def may_query(self, stream: int) -> bool:
        """Asking spoils a capture of the stream, even if the event is from before it."""
        return not stream or self.may_wait() or not self.is_capturing(stream)

    @property
    def _peer_name(self) -> Any:
        return self.ordinal

    def launcher(self) -> Any:
        return launch.launcher()

    def _launchable(self, function: int, dynamic_shared: int) -> ctypes.c_void_p:
        return launch.kernel(function, self.ordinal, self.process)
