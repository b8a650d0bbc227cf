"""Compiles and runs the Numba bodies: serial loops that release the GIL, one task a thread."""

import ctypes
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial, wraps
from queue import Empty, SimpleQueue
from typing import Any, NoReturn

import numba
import numpy as np
import torch
from torch import Tensor

from geomrecon._kernels.disk_cache import enable_disk_cache
from geomrecon._kernels.interrupts import (
    InterruptFlag,
    defer_sigint_to_compiler_passes,
    raise_if_interrupted,
    set_interrupt_flag,
)
from geomrecon._process import is_forked

Array = np.ndarray[Any, Any]

# Below this much work, in seconds of one core, waking another thread gains nothing.
_LEAST_SHARED_WORK = 60e-6

# PyTorch's OpenMP threads spin for milliseconds after each operation, so a pool of our own would
# find no free core. We borrow those threads instead. Builds without this entry point run serially.
_start_team: Any = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_TeamBody = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
# A signal that is delivered to another thread does not wake the main thread from a wait.
_WAIT_TIMEOUT_SECONDS = 0.1


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Compile on first call, with IEEE arithmetic, and keep the result on disk."""
    if numba.config.DISABLE_JIT:
        return _reject_calls(function)
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    enable_disk_cache(compiled)
    compiled.compile = defer_sigint_to_compiler_passes()(compiled.compile)
    return compiled


def _reject_calls(function: Callable[..., Any]) -> Callable[..., NoReturn]:
    """Uncompiled, the loops have no vector type, and their narrow integers would overflow."""

    @wraps(function)
    def raise_error(*_: Any) -> NoReturn:
        raise RuntimeError(
            f"{function.__module__}.{function.__name__} must be compiled by Numba, but "
            "NUMBA_DISABLE_JIT is set; unset that environment variable"
        )

    return raise_error


def jit_unordered(function: Callable[..., Any]) -> Any:
    """`jit`, but a sum may be added up in any order, which lets it vectorize."""
    return jit(function, fastmath={"reassoc", "contract"})


def inline(function: Callable[..., Any]) -> Any:
    """A helper that is compiled into the `jit` functions that call it."""
    return numba.njit(forceinline=True, error_model="numpy", no_cpython_wrapper=True)(function)


def array(tensor: Tensor) -> Array:
    """A contiguous view or copy. One layout means one compiled version and no odd strides."""
    return np.asarray(tensor.numpy(force=True), order="C")


@jit
def all_finite(values: Array) -> bool:
    flat, finite = values.reshape(-1), True
    for index in range(flat.size):  # Without an early exit, this loop is vectorized.
        finite &= abs(flat[index]) < np.inf
    return finite


@jit
def indices_fit(indices: Array, count: int) -> bool:
    flat, fit = indices.reshape(-1), True
    for index in range(flat.size):
        fit &= bool(np.uint64(flat[index]) < np.uint64(count))
    return fit


@inline
def aligned_zeros(size: int) -> Array:
    """Float64 zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(size + 8)
    start = -np.int64(spare.ctypes.data) % 64 // 8
    return spare[start : start + size]


def thread_count(seconds: float) -> int:
    """How many threads to use for work of roughly this length."""
    # OpenMP's threads do not survive a fork, and waiting for them would hang.
    if seconds < _LEAST_SHARED_WORK or _start_team is None or is_forked():
        return 1
    return torch.get_num_threads()


def run_tasks[Task](
    function: Callable[[Task], object],
    tasks: Iterable[Task],
    threads: int,
    interrupt: InterruptFlag | None = None,
) -> None:
    """Call `function` on each task. A thread takes the next task whenever it comes free.

    Tasks must touch NumPy arrays only: PyTorch's modes and settings belong to the calling thread.
    Tasks that can run for long must pass `interrupt` to `poll_signals`.
    """
    task_list = list(tasks)
    if threads == 1 or len(task_list) < 2 or _start_team is None:
        for task in task_list:
            function(task)
            raise_if_interrupted(interrupt)
        return

    queue, caller_id = iter(task_list), threading.get_ident()
    completions: SimpleQueue[None] = SimpleQueue()
    errors: list[BaseException] = []

    def run_on_caller() -> None:
        remaining_count = len(task_list)
        for task in queue:
            function(task)
            raise_if_interrupted(interrupt)
            remaining_count -= 1
        # No signal handler runs at OpenMP's barrier, so wait for long tasks here.
        while interrupt is not None and remaining_count:
            with suppress(Empty):
                completions.get(timeout=_WAIT_TIMEOUT_SECONDS)
                remaining_count -= 1

    def run_on_worker() -> None:
        for task in queue:
            try:
                if not errors:
                    function(task)
            except BaseException as error:
                errors.append(error)
            completions.put(None)

    def run_on_thread() -> Iterator[None]:
        # ctypes discards a callback's exception, and a signal handler can raise one on entry to a
        # function. A generator is entered where it was suspended, which is inside the `try`.
        try:
            yield
            run_on_caller() if threading.get_ident() == caller_id else run_on_worker()
        except GeneratorExit:  # OpenMP started fewer threads than requested.
            return
        except BaseException as error:
            errors.insert(0, error)
            if interrupt is not None:
                set_interrupt_flag(interrupt)
        yield

    generators = [run_on_thread() for _ in range(threads)]
    for generator in generators:
        next(generator)
    # Always the whole team: OpenMP ends and restarts threads when its size changes.
    _start_team(_TeamBody(partial(next, map(next, generators))), None, threads, 0)
    if errors:
        raise errors[0]
