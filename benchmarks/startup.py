"""The command from a new process, with and without compiled kernels on disk."""

import json
import os
import tempfile
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import Workload
from benchmarks.sessions import run_command


@contextmanager
def help_text(_):
    yield lambda: (0, None, run_command("--help")[1])


@contextmanager
def example(_, first_time=False, options=("--force",)):
    def job():
        environment = os.environ | ({"NUMBA_CACHE_DIR": tempfile.mkdtemp(dir=folder)} if first_time else {})
        printed, peak = run_command("run", f"{folder}/pipeline.yaml", *options, "--json", env=environment)
        return json.loads(printed)["nodes"]["lateness"]["metrics"]["roc_auc"], None, peak

    with tempfile.TemporaryDirectory() as folder:
        run_command("example", "flights", folder)
        yield job


def _starting(title, contender, quality_name):
    return Workload(title, lambda *_: None, {"dalgo": contender}, lambda _, answer: answer, quality_name)


WORKLOADS = {
    "help": _starting("`dalgo --help`", help_text, ""),
    "example": _starting("`dalgo run` of the flights example", example, "ROC AUC"),
    "example-unchanged": _starting("The same, with nothing changed", partial(example, options=()), "ROC AUC"),
    "example-first": _starting(
        "The first, compiling its kernels", partial(example, first_time=True), "ROC AUC"
    ),
}
