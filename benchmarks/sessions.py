"""Where contenders run. Every cluster is two processes or threads on loopback."""

import os
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil

from benchmarks.harness import peak_bytes


@contextmanager
def dask_cluster():
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": "CRITICAL"}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        yield


@contextmanager
def spark_session():
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "8g")
    builder = builder.config("spark.ui.enabled", "false").config("spark.ui.showConsoleProgress", "false")
    with (
        builder.config("spark.driver.host", "127.0.0.1")
        .config("spark.log.level", "ERROR")
        .getOrCreate() as spark
    ):
        yield spark


def run_command(*arguments, env=None):
    """Run `dalgo` as a new process. Gives what it printed, and its peak memory."""
    command = [sys.executable, "-m", "dalgo", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=env
    ) as process:
        watched, peak = psutil.Process(process.pid), 0
        while process.poll() is None:
            peak = max(peak, peak_bytes(watched))
            time.sleep(0.01)
        printed, errors = process.communicate()
    if process.returncode:
        raise RuntimeError(errors)
    return printed, peak
