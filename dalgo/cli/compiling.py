"""`dalgo compile`."""

from typing import Annotated
lazy import time

import typer

from dalgo.cli.process import exit_on_error
from dalgo.errors import DalgoError, counted
lazy from dalgo.algorithms.catalogue import ALGORITHMS, find_algorithm
lazy from dalgo.algorithms.rehearsal import rehearse, rehearse_steps
lazy from dalgo.cli.terminal import say
lazy from dalgo.numerics.compiler import cache_root


def compile_kernels(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[ALGORITHM]...", help="By default, all of them.")
    ] = None,
) -> None:
    """Compile the kernels now, so that a first run need not."""
    with exit_on_error():
        chosen = [find_algorithm(name).algorithm() for name in dict.fromkeys(names or ALGORITHMS)]
        if cache_root() is None:
            raise DalgoError("there is nowhere to keep the kernels; set NUMBA_CACHE_DIR to a writable folder")
        rehearse_steps()
        for name in chosen:
            started = time.monotonic()
            rehearse(name)
            say(f"{name:<{max(map(len, chosen))}} {time.monotonic() - started:5.1f} s")
        say(f"The kernels of {counted(len(chosen), 'algorithm')} are in {cache_root()}")
