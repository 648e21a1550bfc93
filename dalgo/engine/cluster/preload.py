"""What each local worker runs as it starts."""

import signal
from typing import Any


def dask_setup(_: Any) -> None:
    """Ctrl-C reaches the whole process group. The driver stops its workers, which would print tracebacks."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
