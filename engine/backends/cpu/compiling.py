"""Compiles the functions that are called from outside the kernels, and keeps their code on disk."""

import zlib
from collections.abc import Callable
from inspect import signature
from pathlib import Path
from typing import Any, cast

from numba import njit, types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

from skelter.engine.backends.cpu.primitives import OPTIONS

_HERE = Path(__file__).parent
_SOURCES = zlib.crc32(b"".join(path.read_bytes() for path in [*sorted(_HERE.rglob("*.py")), _HERE / "../../batch.py"]))


class _Cache(FunctionCache):
    """Numba's cache watches only a function's own file, and cannot hash a closure. A name covers both instead."""

    def __init__(self, function: Callable[..., None], name: str) -> None:
        function.__qualname__ = f"{name}_{_SOURCES:08x}"
        super().__init__(function)  # type: ignore[no-untyped-call]

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple()


def entry_point[F: Callable[..., None]](function: F) -> F:
    """For Python to call, without the GIL."""
    compiled: Any = njit(nogil=True, **OPTIONS)(function)
    compiled._cache = _Cache(function, function.__name__)
    return cast(F, compiled)


def c_function(function: Callable[..., None], name: str) -> Any:
    """For `call_at` to call at its `address`, with integers."""
    arguments = (types.int64,) * len(signature(function).parameters)
    compiled: Any = CFunc(function, (arguments, types.void), {}, {"_nrt": False, **OPTIONS})
    compiled._cache = _Cache(function, name)
    compiled.compile()
    return compiled
