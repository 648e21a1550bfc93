"""Run a dalgo command on workers that are Slurm jobs, over TLS, and cancel the jobs when it ends.

    python deploy/slurm.py --tls ~/dalgo-tls --jobs 4 --cores 16 --memory 64GB run pipeline.yaml

The queue, account, wall time and network interface are dask-jobqueue's own settings.
"""

import argparse
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import dask
from dask.utils import parse_bytes
from dask_jobqueue import SLURMCluster
from distributed import Client, Security
from distributed.exceptions import WorkerStartTimeoutError

from dalgo.cli.process import exit_on_error, stop_on_signals
from dalgo.errors import DalgoError, UsageError

# Each Dask process opens a plain HTTP port, and other users share a node's loopback, so it serves nothing.
_LOOPBACK = "127.0.0.1:0"
_NO_WORKER_ROUTES = "export DASK_DISTRIBUTED__WORKER__HTTP__ROUTES='[]'"


def start_cluster(tls: Path, cores: int, memory: str | int) -> SLURMCluster:
    """Its scheduler runs here. It has no jobs yet."""
    ca, cert, key = tls_files(tls)
    identities = {
        f"tls_{role}_{part}": file
        for role in ("scheduler", "worker", "client")
        for part, file in (("cert", cert), ("key", key))
    }
    site = dask.config.get("jobqueue.slurm")
    with dask.config.set({"distributed.scheduler.http.routes": []}):
        return SLURMCluster(
            cores=cores,
            memory=memory,
            processes=1,  # kernels release the GIL
            protocol="tls",
            security=Security(require_encryption=True, tls_ca_file=ca, **identities),
            scheduler_options=site["scheduler-options"]
            | {"dashboard": False, "dashboard_address": _LOOPBACK},
            worker_extra_args=[
                *site["worker-extra-args"],
                "--no-dashboard",
                "--dashboard-address",
                _LOOPBACK,
            ],
            job_script_prologue=[*site["job-script-prologue"], _NO_WORKER_ROUTES],
        )


def tls_files(folder: Path) -> list[str]:
    files = [folder.absolute() / name for name in ("ca.crt", "tls.crt", "tls.key")]
    for file in files:
        if not file.is_file():
            raise UsageError(f"{file} is missing; deploy/certificates.sh makes it")
        if shlex.quote(str(file)) != str(file):  # dask-jobqueue writes it into a script as it is
            raise UsageError(f"expected a path with no spaces or shell characters, found {str(file)!r}")
    return [str(file) for file in files]


def run(options: argparse.Namespace) -> int:
    if not shutil.which("sbatch"):
        raise DalgoError("sbatch is not on the PATH")
    with start_cluster(options.tls, options.cores, options.memory) as cluster:
        cluster.scale(jobs=options.jobs)
        try:
            # The cluster's own wait sometimes loses its TLS connection.
            with Client(cluster.scheduler_address, security=cluster.security) as client:
                client.wait_for_workers(1, options.wait)  # the others join as Slurm starts them
        except WorkerStartTimeoutError:
            raise DalgoError(
                f"no job's worker joined in {options.wait} s; see squeue and the jobs' logs"
            ) from None
        ca, cert, key = tls_files(options.tls)
        where = [
            "--scheduler",
            cluster.scheduler_address,
            "--tls-ca-file",
            ca,
            "--tls-cert",
            cert,
            "--tls-key",
            key,
        ]
        with subprocess.Popen([sys.executable, "-m", "dalgo", *options.command, *where]) as dalgo:
            # It is left to tidy up while it still has its workers.
            signal.signal(signal.SIGTERM, lambda *_: dalgo.terminate())
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it there too
            return dalgo.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--tls", type=Path, required=True, help="the certificates' folder, which the nodes see"
    )
    parser.add_argument("--jobs", type=int, default=2, help="each is one worker (default: 2)")
    parser.add_argument("--cores", type=int, required=True, help="of each job")
    parser.add_argument("--memory", type=parse_bytes, required=True, help="of each job, such as 64GB")
    parser.add_argument(
        "--wait", type=int, default=3600, help="seconds for the first job to start (default: 3600)"
    )
    parser.add_argument(
        "command", nargs=argparse.PARSER, help="run, backfill or schedule --once, and its arguments"
    )
    options = parser.parse_args()
    stop_on_signals()
    with exit_on_error():
        sys.exit(run(options))


if __name__ == "__main__":
    main()
