"""Turns SIGINT and SIGTERM into an exception, on which workers checkpoint and stop.

It imports little, because nothing handles a signal until it has loaded.
"""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

INTERRUPTED = 130  # the exit status
MESSAGE = b"Interrupted. Finished runs are saved; the same command continues.\n"
SIGNALS = (signal.SIGINT, signal.SIGTERM)
ECHO_SECONDS = 0.1  # `timeout` and `uv run` pass on a signal that the process also got itself

_received: list[float] = []  # when; a handler must take no lock


class Interrupted(BaseException):
    """Not a `KeyboardInterrupt`, on which typer would end the program without a word."""


@contextlib.contextmanager
def handled_until_exit() -> Iterator[None]:
    """Around the whole program. Once that has its exit status, no signal changes it."""
    sys.unraisablehook = _raise_later
    for number in SIGNALS:
        signal.signal(number, _on_signal)
    try:
        yield
    finally:
        for number in SIGNALS:
            signal.signal(number, signal.SIG_IGN)


def run(command: Callable[[], object]) -> None:
    """After a signal it ends the process, whatever a library made of the exception."""
    before = {number: signal.signal(number, _on_signal) for number in SIGNALS}
    try:
        _interruptible(command)
    finally:
        if _received:
            _end_process()
        for number, handler in before.items():
            signal.signal(number, handler)


def _interruptible(command: Callable[[], object]) -> None:
    """Its frame marks where the exception may be raised. A flag could be cleared too late."""
    command()


def _on_signal(number: int, frame: FrameType | None) -> None:
    if _received and time.monotonic() - _received[-1] < ECHO_SECONDS:
        return
    _received.append(time.monotonic())
    callers = []
    while frame:
        callers.append(frame.f_code)
        frame = frame.f_back
    # An extension module may crash on an exception while it loads, and no worker has runs to save.
    importing = any(code.co_filename.startswith("<frozen importlib") for code in callers)
    if _interruptible.__code__ not in callers or (importing and threading.active_count() == 1):
        _end_process()
    raise Interrupted


def _raise_later(dropped: "sys.UnraisableHookArgs") -> None:
    """Python drops an exception raised inside a finalizer or in JAX's garbage-collection hook."""
    if dropped.exc_type is not Interrupted:
        sys.__unraisablehook__(dropped)
        return
    threading.Timer(ECHO_SECONDS, signal.raise_signal, [signal.SIGINT]).start()


def _end_process() -> None:
    """Without Python's own exit, which would wait for any worker that was given up on."""
    _received.append(float("inf"))  # every later signal is an echo
    with contextlib.suppress(OSError):
        os.write(2, MESSAGE)
    os._exit(INTERRUPTED)
