"""An NVIDIA GPU, in its primary context."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from ...codegen import Code
from ...targets import Target, cuda
from ..device import Memory
from ..gpu.device import Gpu
from ..gpu.driver import CUDA_ERROR_NOT_READY, Word
from . import driver
from .driver import CUDA

_MOST_MAPS = 1024  # tensor maps that a launcher remembers
_LOOKS = 1000  # at a mailbox, for each time that the driver is asked whether the stream has failed


class Cuda(Gpu):
    family = "cuda"
    api = CUDA
    multiprocessor_count = driver.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT
    end_of_extra = driver.CU_LAUNCH_PARAM_END_AS_INT

    @functools.cached_property
    def context(self) -> Word:
        return Word(CUDA.get("cuDevicePrimaryCtxRetain", self.handle))

    @property
    def _peer_name(self) -> Any:
        return self.context

    @functools.cached_property
    def target(self) -> Target:
        major = self.attribute(driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        minor = self.attribute(driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
        shared = self.attribute(driver.CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)
        return cuda.target(f"sm_{major}{minor}{'a' * (major >= 9)}")._replace(max_shared=shared)

    def enter(self) -> Callable[[], object]:
        if CUDA.get("cuCtxGetCurrent") == self.context.value:
            return lambda: None
        CUDA.call("cuCtxPushCurrent_v2", self.context)
        return lambda: CUDA.get("cuCtxPopCurrent_v2")

    def _has_context(self) -> bool:
        return bool(CUDA.get("cuCtxGetCurrent"))

    def mailbox(self, stream: int) -> Memory:
        ctypes.c_int64.from_address((mailbox := super().mailbox(stream)).pointer).value = -1
        return mailbox

    def collect_count(self, mailbox: Memory, stream: int) -> int:
        """It arrives several microseconds before the driver reports the end of its kernel."""
        count = ctypes.c_int64.from_address(mailbox.pointer)
        while not any(count.value >= 0 for _ in range(_LOOKS)) and not self._is_idle(stream):
            pass
        found = count.value
        self._mailboxes.append(mailbox)
        return found

    def _is_idle(self, stream: int) -> bool:
        with self.current():
            return CUDA.succeeds("cuStreamQuery", CUDA_ERROR_NOT_READY, Word(stream))

    def launcher(self) -> Any:
        if not self.is_inherited and not CUDA.get("cuCtxGetCurrent"):
            CUDA.call("cuCtxSetCurrent", self.context)
        return CUDA.library().cuLaunchKernelEx

    def descriptor_fields(self, code: Code, function: ctypes.c_void_p) -> list[tuple[str, str]]:
        if not code.descriptors:
            return []
        start, size = Word(), Word()  # it is the address in the constant bank that is aligned, and not the offset
        with self.current():
            CUDA.call("cuFuncGetParamInfo", function, Word(0), ctypes.byref(start), ctypes.byref(size))
        return [
            (f"{start.value}s", "b''"),
            *((f"{size.value}s", f"encode({each.formula})") for each in code.descriptors),
        ]

    def encoders(self, code: Code) -> dict[str, Any]:
        if not code.descriptors:
            return {}
        from .tensor_maps import encode

        @functools.lru_cache(_MOST_MAPS)
        def in_context(*args: Any) -> bytes:
            with self.current():
                return encode(*args)

        return {"encode": in_context}

    def _launchable(self, function: int, dynamic_shared: int) -> ctypes.c_void_p:
        if dynamic_shared:
            attribute = driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            CUDA.call("cuFuncSetAttribute", Word(function), attribute, min(dynamic_shared, self.target.max_shared))
        return ctypes.c_void_p(function)
