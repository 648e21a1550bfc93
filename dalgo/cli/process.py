"""How the command's process ends: on an error, on a signal, or when it is done."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from dalgo.errors import DalgoError
lazy from dalgo.cli.terminal import complain

_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.number = number


@contextmanager
def exit_on_error() -> Iterator[None]:
    """A user's mistake, or the system's refusal, is one message. Only a fault in dalgo has a traceback."""
    try:
        yield
    except BrokenPipeError:
        raise SystemExit(1) from None
    except (DalgoError, OSError, MemoryError, KeyboardInterrupt) as error:
        if isinstance(error, KeyboardInterrupt):
            complain("interrupted")
            raise SystemExit(128 + getattr(error, "number", signal.SIGINT)) from None
        complain(str(error) or "out of memory")
        raise SystemExit(getattr(error, "exit_status", 1)) from None


def stop_on_signals() -> None:
    """Ctrl-C and SIGTERM unwind the run, so that workers and staged files are removed."""

    def stop(number: int, _: Any) -> None:
        raise Stopped(number)

    def raise_again(unraisable: Any) -> None:
        # Python discards an exception in a callback from C, as while a kernel compiles.
        if isinstance(unraisable.exc_value, Stopped):
            threading.Timer(0.05, os.kill, (os.getpid(), unraisable.exc_value.number)).start()
        else:
            sys.__unraisablehook__(unraisable)

    for number in _SIGNALS:
        signal.signal(number, stop)
    sys.unraisablehook = raise_again


def leave(status: int) -> NoReturn:
    """Exit without waiting for an abandoned task's thread, or for large libraries to unload."""
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
