"""Real `dask scheduler` and `dask worker` processes on loopback, and certificates for them."""

import datetime
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import dalgo
from dalgo.tables import storage

# Importing these is most of the cost of a new process, so it is done once, and each is forked from there.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "dask.cli",
        "distributed.cli.dask_scheduler",
        "distributed.cli.dask_worker",
        "numba",
        "pandas",
        "pytest",
        "dalgo.pipeline.runner",
        __name__,
    ]
)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline, "the state was never reached"
        time.sleep(0.01)
    return found


def certificate(folder, name, passphrase=None):
    """A certificate that is its own authority, as the keywords of a session."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(days=1)
    signed = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day).sign(
        key, hashes.SHA256()
    )
    lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    cert, secret = folder / f"{name}.pem", folder / f"{name}.key"
    cert.write_bytes(signed.public_bytes(serialization.Encoding.PEM))
    secret.write_bytes(key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock))
    return {"tls_ca_file": str(cert), "tls_cert": str(cert), "tls_key": str(secret)}


class Processes:
    """A scheduler, and the workers that are started for it."""

    def __init__(self, folder, tls=None, prepare=None):
        self.folder, self.tls, self.workers, self._started = folder, tls or {}, [], []
        self._flags = [f"--{name.replace('_', '-')}={file}" for name, file in self.tls.items()]
        file = folder / "scheduler.json"
        self.scheduler = self.start(
            _dask, folder, prepare, "scheduler", "--port=0", f"--scheduler-file={file}", *self._flags
        )
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        self.address = json.loads(file.read_text())["address"]

    def start_worker(self, prepare=None):
        """`prepare` is called in the new process first."""
        self.workers.append(self.start(become_worker, self.address, self.folder, prepare, *self._flags))
        return self.workers[-1]

    def keep_workers(self, count):
        self.workers = [worker for worker in self.workers if worker.is_alive()]
        while len(self.workers) < count:
            self.start_worker()
        with self.session() as session:
            wait_until(lambda: len(session.client.nthreads()) == len(self.workers))

    def start(self, function, *arguments):
        log = self.folder / f"{len(self._started)}.log"
        self._started.append(process := _forks.Process(target=_logged, args=(log, function, *arguments)))
        process.start()
        return process

    def session(self, **options):
        return dalgo.session(scheduler=self.address, **self.tls, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.join()


def _logged(log, function, *arguments):
    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    function(*arguments)


def become_worker(address, folder, prepare=None, *flags):
    _dask(folder, prepare, "worker", address, "--nthreads=1", "--no-nanny", "--memory-limit=2GB", *flags)


def _dask(folder, prepare, *arguments):
    import dask.cli

    os.chdir(folder)
    dask.config.set({"temporary-directory": str(folder)})
    if prepare:
        prepare()
    sys.argv = ["dask", *arguments, "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    dask.cli.run_cli()


def with_dalgo_from(folder):
    """Makes a process's dalgo the one in this folder, if there is any."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "dalgo"]:
        del sys.modules[name]
    sys.path[:] = [str(folder), *(path for path in sys.path if not Path(path, "dalgo").exists())]


def with_private(folder, copy):
    """Gives a process a folder of its own under a shared one's name, as another machine would have."""

    def redirected(function):
        return lambda path, **options: function(path.replace(str(folder), str(copy)), **options)

    for name in ("reading", "writing", "exists"):
        setattr(storage, name, redirected(getattr(storage, name)))
