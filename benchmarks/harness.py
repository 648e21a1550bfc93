"""Timing contenders in turn, each in a warm process of its own."""

import multiprocessing
import statistics
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Workload:
    title: str
    #: From the data folder and a scale of at most 1 to the path of the input, which it makes if need be.
    data: Callable
    #: Each a context manager of that path, giving the job to time. The job returns (answer, passes).
    contenders: dict[str, Callable]
    #: From the path and an answer to a figure that the harness computes for itself.
    quality: Callable
    quality_name: str
    repeats: int = 3
    #: Rivals so slow that they run once, with no warm-up.
    once: tuple[str, ...] = ()


def measure(workload, path, names, repeats):
    """For each contender: median seconds, the first run's, peak memory, passes and quality."""
    runs = {name: [] for name in names}
    with ExitStack() as stack:
        jobs = {name: stack.enter_context(warm_process(workload.contenders[name], path)) for name in names}
        for _ in range(1 + repeats):
            for name, run in jobs.items():
                if name in workload.once and runs[name]:
                    runs[name][1:] = runs[name][:1]
                    continue
                runs[name].append(run())
        qualities = {
            name: [workload.quality(path, run["answer"]) for run in runs[name][1:]] for name in names
        }
    return {
        name: {
            "seconds": statistics.median(run["seconds"] for run in timed),
            "first": first["seconds"],
            "peak": max(run["peak"] for run in timed),
            "passes": timed[-1]["passes"],
            "quality": statistics.median(qualities[name]),
        }
        for name, (first, *timed) in runs.items()
    }


@contextmanager
def warm_process(contender, path):
    """Gives a function that times the contender's job there, with any arguments."""
    context = multiprocessing.get_context("spawn")
    pipe, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(contender, path, theirs))
    process.start()
    theirs.close()

    def run(*arguments):
        pipe.send(arguments)
        return _receive(pipe)

    try:
        _receive(pipe)
        yield run
    finally:
        pipe.close()
        process.join()


def peak_bytes(process):
    """The high-water mark that Linux keeps of a process's resident memory."""
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                return 1024 * int(line.split()[1])
    return 0


def _receive(pipe):
    message = pipe.recv()
    if isinstance(message, str):
        raise RuntimeError(message)
    return message


def _serve(contender, path, pipe):
    warnings.simplefilter("ignore")
    try:
        with contender(path) as job:
            pipe.send({})
            with suppress(EOFError):
                while True:
                    arguments = pipe.recv()
                    started = time.perf_counter()
                    answer, passes, *peak = job(*arguments)
                    seconds = time.perf_counter() - started
                    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                    peak = peak[0] if peak else sum(map(peak_bytes, family))
                    pipe.send({"seconds": seconds, "answer": answer, "passes": passes, "peak": peak})
    except Exception:
        pipe.send(traceback.format_exc())
