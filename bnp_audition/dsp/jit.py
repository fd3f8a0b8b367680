"""Decorators that compile functions with Numba, and cache the machine code in `kernel_cache`'s directories."""

import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
import numba.extending
import numpy as np
from numba.core import event

from bnp_audition.dsp import kernel_cache

# Reassociation lets reductions vectorize. Infinities keep their meaning, because log probabilities need them.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy"}
_CACHE_ROOT = kernel_cache.get_cache_root(numba.config.CACHE_DIR, np.__version__)


class _CompilationLogger(event.Listener):
    """Logs the first compilation of a kernel, so that a first run does not appear to hang."""

    has_logged = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.has_logged and compilation.data["dispatcher"].py_func.__module__.startswith("bnp_audition."):
            self.has_logged = True
            logging.getLogger(__name__).warning("Compiling for this machine; later runs load the cached code.")

    def on_end(self, compilation: event.Event) -> None:
        """Do nothing; `event.Listener` requires this method."""


event.register("numba:compile", _CompilationLogger())


def kernel[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` on its first call, cache the machine code on disk, and release the GIL while it runs."""
    dispatcher: Any = None
    cache_directory: Path | None = None

    @functools.wraps(function)
    def call_kernel(*arguments: object) -> object:
        nonlocal dispatcher, cache_directory
        if dispatcher is None:
            dispatcher, cache_directory = _make_dispatcher(function)
        signature_count = len(dispatcher.signatures)
        try:
            result = dispatcher(*arguments)
        except OSError:  # saving to the cache failed before the kernel ran, and the machine code is in memory
            return dispatcher(*arguments)
        if cache_directory and len(dispatcher.signatures) > signature_count:
            kernel_cache.update_checksum(cache_directory)
        return result

    # This lets one kernel call another.
    numba.extending.overload(call_kernel, jit_options=_OPTIONS, strict=False)(lambda *arguments: function)
    return cast(Function, call_kernel)


def _make_dispatcher(function: Callable[..., object]) -> tuple[Any, Path | None]:
    """Return the dispatcher for `function` and its cache directory, which is None if that is not writable."""
    kernel_directory = _CACHE_ROOT / f"{function.__module__}.{function.__qualname__}"
    # Numba reads CACHE_DIR only while it creates a dispatcher, so the application's own functions are not affected.
    previous_directory, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(kernel_directory)
    try:
        dispatcher = numba.njit(function, cache=True, nogil=True, **_OPTIONS)
        cache_directory = Path(dispatcher.stats.cache_path)
        if cache_directory.is_relative_to(kernel_directory):  # otherwise Numba fell back to one that can be stale
            kernel_cache.delete_if_corrupt(cache_directory)
            return dispatcher, cache_directory
    except (OSError, RuntimeError):  # Numba raises RuntimeError if it finds no writable directory
        pass
    finally:
        numba.config.CACHE_DIR = previous_directory
    return numba.njit(function, nogil=True, **_OPTIONS), None


def inline[Function: Callable[..., object]](function: Function) -> Function:
    """Expand `function` in each kernel that calls it, which saves the call and its reference counting."""
    return cast(Function, numba.njit(function, inline="always", **_OPTIONS))


def helper[Function: Callable[..., object]](function: Function) -> Function:
    """Compile `function` as part of each kernel that calls it. Called from Python, it runs uncompiled."""
    return cast(Function, numba.extending.register_jitable(**_OPTIONS)(function))
