"""Lets Ctrl-C stop Numba code, both while it runs and while it compiles.

Python runs signal handlers only between bytecodes, so a long loop calls `poll_signals`. The tasks
of one call share an interrupt flag, through which the main thread stops the other threads.
"""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import types
from numba.core import event
from numba.extending import register_jitable

InterruptFlag = np.ndarray[Any, Any]

_IS_SET, _EXCEPTION_ADDRESS = range(2)
# In units of work, each about a nanosecond. Usual calls finish before their first check.
_WORK_BETWEEN_CHECKS = 50_000_000

_acquire_gil = types.ExternalFunction("PyGILState_Ensure", types.intc())
_release_gil = types.ExternalFunction("PyGILState_Release", types.void(types.intc))
_run_signal_handlers = types.ExternalFunction("PyErr_CheckSignals", types.intc())
_take_exception = types.ExternalFunction("PyErr_GetRaisedException", types.intp())
_raise_exception = ctypes.PYFUNCTYPE(None, ctypes.c_ssize_t)(
    ("PyErr_SetRaisedException", ctypes.pythonapi)
)


def create_interrupt_flag() -> InterruptFlag:
    return np.zeros(2, np.intp)


def set_interrupt_flag(interrupt: InterruptFlag) -> None:
    interrupt[_IS_SET] = 1


@register_jitable(forceinline=True)
def poll_signals(interrupt: InterruptFlag, work: int) -> int:
    """Run pending signal handlers if `work`, the count since the last check, is large enough.

    Returns the new count, or -1 if the caller must return because `interrupt` is set.
    """
    if work < _WORK_BETWEEN_CHECKS:
        return work
    gil_state = _acquire_gil()
    # Outside the main thread this runs no handler. An exception is stored, because raising it
    # here would leak the arrays that the compiled callers have allocated.
    if not interrupt[_IS_SET] and _run_signal_handlers():
        interrupt[_IS_SET], interrupt[_EXCEPTION_ADDRESS] = 1, _take_exception()
    is_set = interrupt[_IS_SET]
    _release_gil(gil_state)
    return -1 if is_set else 0


def raise_if_interrupted(interrupt: InterruptFlag | None) -> None:
    """Raise the signal handler's exception in the main thread, and `CancelledError` in others."""
    if interrupt is None or not interrupt[_IS_SET]:
        return
    if _is_main_thread() and (address := interrupt[_EXCEPTION_ADDRESS]):
        interrupt[_EXCEPTION_ADDRESS] = 0  # The next call takes over the reference.
        _raise_exception(address)
    raise CancelledError


@contextmanager
def defer_sigint_to_compiler_passes() -> Iterator[None]:
    """Deliver SIGINT only before a pass of Numba's compiler, or at the end of the block.

    LLVM calls back into Python through ctypes, which would discard a `KeyboardInterrupt` and
    leave the function without its machine code.
    """
    handler = signal.getsignal(signal.SIGINT)
    if not _is_main_thread() or not callable(handler) or isinstance(handler, _DeferredHandler):
        yield
        return
    deferred = _DeferredHandler(handler)
    try:
        signal.signal(signal.SIGINT, deferred)
        with event.install_listener("numba:run_pass", deferred):
            yield
    finally:
        signal.signal(signal.SIGINT, handler)
        deferred.deliver_signal()


class _DeferredHandler(event.Listener):
    """Records a signal, and passes it to `handler` when the next compiler pass starts."""

    def __init__(self, handler: Callable[..., Any]) -> None:
        self._handler = handler
        self._pending_arguments: tuple[Any, ...] = ()

    def __call__(self, *arguments: Any) -> None:
        self._pending_arguments = arguments

    def deliver_signal(self) -> None:
        if self._pending_arguments and _is_main_thread():
            arguments, self._pending_arguments = self._pending_arguments, ()
            self._handler(*arguments)

    def on_start(self, _: Any) -> None:
        self.deliver_signal()

    def on_end(self, _: Any) -> None:
        """The next pass or the end of the block delivers a pending signal."""


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
