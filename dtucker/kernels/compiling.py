"""How Numba compiles and caches every kernel, and the processor that it compiles for."""

from collections.abc import Callable
from typing import Any, TypeVar, cast
from zlib import crc32

from numba import njit
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

# The architecture, processor and features by which Numba keys its cache. They are the host's unless
# NUMBA_CPU_NAME or NUMBA_CPU_FEATURES is set, so compiled code must depend on these and never on the host.
TARGET: tuple[str, str, str] = cpu_target.target_context.codegen().magic_tuple()
VECTOR_BYTES = 64 if "+avx512f" in TARGET[2].split(",") else 32


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Compile with `numba.njit` and these `options`, releasing the GIL and caching wherever possible."""

    def decorate(function: Function) -> Function:
        # Numba names its cache files after the function and numbers them without a lock, so unlike hosts
        # that compile at the same time could otherwise get each other's code.
        function.__qualname__ += f"_{crc32(repr(TARGET).encode()):08x}"
        try:
            return cast(Function, njit(nogil=True, cache=True, **options)(function))
        except RuntimeError:
            # Numba found no folder that it may write to, so each process compiles for itself.
            return cast(Function, njit(nogil=True, **options)(function))

    return decorate
