"""Compose's commands and Slurm's job script, as processes on loopback."""

import json
import os
import runpy
import shlex
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import click
import dask
import psutil
import pytest
from distributed.cli import dask_worker

from dalgo.errors import UsageError
from tests.deploy.files import DEPLOY, documents, text_of
from tests.helpers import write_text

PIPELINE = """
    schedule: {cron: "* * * * *"}
    sources: {numbers: numbers.csv}
    tables: {total: {from: numbers, steps: [{aggregate: {values: {total: sum(n)}}}]}}
    outputs: {total: total.csv}
"""
SBATCH = """
    #!/bin/sh
    cp "$1" job.sh
    setsid bash job.sh > job.log 2>&1 &
    echo "Submitted batch job $!"
"""
SCANCEL = """
    #!/bin/sh
    echo "$1" > cancelled
    kill -KILL "-$1" || true
"""

on_request = pytest.mark.skipif(
    not os.environ.get("DALGO_TEST_DEPLOY"), reason="DALGO_TEST_DEPLOY is not set"
)


def certificates(folder):
    return subprocess.run([DEPLOY / "certificates.sh", folder], capture_output=True, text=True)


@pytest.fixture
def site(tmp_path, monkeypatch):
    assert not certificates(tmp_path / "tls").returncode
    write_text(tmp_path / "pipeline.yaml", PIPELINE)
    write_text(tmp_path / "numbers.csv", "n\n1\n2\n39\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    return tmp_path


def test_certificates_are_private_and_never_overwritten(site):
    files = {file.name: file.read_bytes() for file in (site / "tls").iterdir()}
    assert sorted(files) == ["ca.crt", "tls.crt", "tls.key"]
    assert not (site / "tls/tls.key").stat().st_mode & 0o077
    assert certificates(site / "tls").returncode
    assert files == {file.name: file.read_bytes() for file in (site / "tls").iterdir()}


def admits(port, identity):
    """Whether Dask greets a peer that shows the certificate in that folder."""
    context = ssl.create_default_context(cafile="tls/ca.crt")
    context.check_hostname = False
    if identity:
        context.load_cert_chain(f"{identity}/tls.crt", f"{identity}/tls.key")
    try:
        with socket.create_connection(("127.0.0.1", port), 30) as plain, context.wrap_socket(plain) as secure:
            return bool(secure.recv(1))
    except ssl.SSLError, ConnectionError:
        return False


def http_status(port):
    """None from a port that does not speak HTTP."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status
        except HTTPException, ConnectionError:
            return None


def family(process):
    return [process, *process.children(recursive=True)]


@on_request
def test_the_compose_services_run_a_pipeline_and_admit_only_their_own_certificate(site, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    write_text(site / "dask.yaml", text_of("dask.yaml", ("/run/secrets/dask", str(site / "tls"))))
    monkeypatch.setenv("DASK_CONFIG", str(site / "dask.yaml"))
    text = text_of("compose.yaml", ("/pipeline/pipeline", "pipeline")).replace("8786", port)
    text = text.replace("//scheduler", "//127.0.0.1").replace("--host, scheduler", "--host, 127.0.0.1")
    services = documents(text)[0]["services"]
    services["worker"]["command"] += ["--host", "127.0.0.1"]

    with ExitStack() as stack:
        started = []
        for name in ("scheduler", "worker"):
            started.append(stack.enter_context(psutil.Popen(services[name]["command"])))
            stack.callback(lambda process: [each.kill() for each in family(process)], started[-1])
        subprocess.run(services["scheduler"]["healthcheck"]["test"][1:], check=True)
        subprocess.run([*services["schedule"]["command"], "--once"], check=True)
        assert (site / "total.csv").read_text().split()[1] == "42"

        sockets = [each for top in started for process in family(top) for each in process.net_connections()]
        ports = {each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN}
        secure = {each for each in ports if http_status(each) is None}
        assert [admits(each, "tls") for each in secure] == [
            True
        ] * 3  # the scheduler, the worker and its nanny
        certificates(site / "stranger")
        assert not any(admits(each, identity) for each in secure for identity in (None, "stranger"))
        assert set(map(http_status, ports - secure)) == {404}


@on_request
def test_slurm_jobs_run_a_pipeline_over_tls_and_are_cancelled(site, monkeypatch):
    for name, script in {"sbatch": SBATCH, "scancel": SCANCEL}.items():
        write_text(site / name, script).chmod(0o700)
    monkeypatch.setenv("DASK_JOBQUEUE__SLURM__INTERFACE", "lo")
    resources = ["--jobs", "1", "--cores", "2", "--memory", "3GiB", "--wait", "120"]
    command = [
        sys.executable,
        DEPLOY / "slurm.py",
        "--tls",
        "tls",
        *resources,
        "run",
        "pipeline.yaml",
        "--json",
    ]
    assert json.loads(subprocess.check_output(command))["status"] == "done"
    assert (site / "total.csv").read_text().split()[1] == "42"
    assert (site / "cancelled").read_text().strip().isdigit()


def test_the_slurm_job_script_keeps_the_sites_settings_and_starts_a_worker_with_tls(site):
    start_cluster = runpy.run_path(DEPLOY / "slurm.py")["start_cluster"]
    settings = {"interface": "lo", "queue": "short", "job-script-prologue": ["module load python"]}
    with (
        dask.config.set({f"jobqueue.slurm.{key}": value for key, value in settings.items()}),
        start_cluster(Path("tls"), 2, "3GiB") as cluster,
    ):
        lines = cluster.job_script().strip().splitlines()
    assert {"#SBATCH -p short", "#SBATCH --cpus-per-task=2", "#SBATCH --mem=3G", "module load python"} < {
        *lines
    }
    arguments = shlex.split(lines[-1])[3:]
    options = dask_worker.main.make_context("worker", [*arguments]).params
    assert options["scheduler"].startswith("tls://") and options["tls_key"] == str(site / "tls/tls.key")
    assert options["dashboard_address"] == "127.0.0.1:0" and not options["preload_argv"]

    with pytest.raises(click.UsageError, match="tls-keys"):
        dask_worker.main.make_context("worker", [word.replace("-key", "-keys") for word in arguments])
    with pytest.raises(UsageError, match="certificates.sh makes it"):
        start_cluster(site, 2, "3GiB")
