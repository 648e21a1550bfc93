"""Run a pipeline on workers that share nothing but a network, and compare it with a run on threads.

    sudo .venv/bin/python deploy/trial.py [--rows N] [--workers N]

It needs root, iproute2, util-linux, openssl and dalgo[test]. Each worker has its own network, IPC and mount
namespaces. They reach the scheduler over TLS, and S3 on a moto server, across one bridge with no route out.
All of that lies inside namespaces made for the trial, which the kernel removes however it ends.
"""

import argparse
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

import dalgo
from dalgo.numerics.compiler import cache_root

HERE = Path(__file__).resolve().parent
HUB = "10.213.0.1"
SCHEDULER = f"tls://{HUB}:8786"
S3_PORT = 9000
#: The driver's files. In a worker's view it is an empty file system of its own.
PRIVATE = Path("/run/trial")
NO_HTTP = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
REGIONS = ["north", "east", "south", "west"]
TABLES = ["ranked.parquet", "paid", "regions.parquet"]
MODELS = ["size.dalgo", "segments.dalgo", "amounts.dalgo"]

# Compiled kernels are lent read-only, as an image would hold them.
HIDING = f"""set -e
mount -t tmpfs tmpfs {PRIVATE}
mount -t tmpfs tmpfs /dev/shm
mount --bind -o ro "$NUMBA_CACHE_DIR" "$NUMBA_CACHE_DIR"
cd {PRIVATE}
exec "$@"
"""


def call(*command: object) -> None:
    subprocess.run([str(word) for word in command], check=True)


def start(name: str, *command: object, **variables: str) -> subprocess.Popen[bytes]:
    with open(PRIVATE / f"{name}.log", "w") as log:
        words = [str(word) for word in command]
        return subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | variables)


def require(holds: object, claim: str) -> None:
    print(f"{'ok    ' if holds else 'FAILED'} {claim}", flush=True)
    if not holds:
        raise SystemExit(1)


def isolate() -> None:
    """Start this script again as the first process of new namespaces. It dies with this one."""
    if os.geteuid():
        sys.exit("error: the trial makes namespaces, so it needs root")
    namespaces = ["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]
    # Nothing else is handed on, so that no real credentials, proxy or Dask setting can take part.
    environment = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ} | {
        "HOME": str(PRIVATE),
        "TMPDIR": str(PRIVATE),
        "NUMBA_CACHE_DIR": str(kernels.parent if (kernels := cache_root()) else "/run"),
        "DASK_CONFIG": str(HERE / "dask.yaml"),
        "AWS_ENDPOINT_URL": f"http://{HUB}:{S3_PORT}",
        "AWS_ACCESS_KEY_ID": "fake",
        "AWS_SECRET_ACCESS_KEY": "fake",
        "AWS_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    again = [sys.executable, __file__, *sys.argv[1:], "--inside"]
    command = ["setpriv", "--pdeathsig", "KILL", "unshare", *namespaces, *again]
    try:
        sys.exit(subprocess.run(command, env=environment).returncode)
    except KeyboardInterrupt:
        sys.exit(130)


def build_hub() -> None:
    if os.getpid() != 1 or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("error: --inside is only for the trial's own namespaces")
    for folder in ("/run", "/dev/shm"):
        call("mount", "-t", "tmpfs", "tmpfs", folder)
    PRIVATE.mkdir()
    Path("/run/secrets").mkdir()
    subprocess.run([HERE / "certificates.sh", "/run/secrets/dask"], check=True, capture_output=True)
    call("ip", "link", "set", "lo", "up")
    call("ip", "link", "add", "bridge0", "type", "bridge")
    call("ip", "address", "add", f"{HUB}/24", "dev", "bridge0")
    call("ip", "link", "set", "bridge0", "up")


def start_worker(number: int) -> None:
    name, address = f"worker{number}", f"{HUB.removesuffix('1')}{10 + number}"
    call("ip", "netns", "add", name)
    call("ip", "link", "add", name, "type", "veth", "peer", "name", "eth0", "netns", name)
    call("ip", "link", "set", name, "master", "bridge0", "up")
    call("ip", "-n", name, "address", "add", f"{address}/24", "dev", "eth0")
    for link in ("lo", "eth0"):
        call("ip", "-n", name, "link", "set", link, "up")
    apart = ["ip", "netns", "exec", name, "unshare", "--mount", "--ipc", "sh", "-c", HIDING, "sh"]
    worker = ["worker", SCHEDULER, "--host", address, "--nthreads", 1, "--memory-limit", "2GB", *NO_HTTP]
    start(name, *apart, sys.executable, "-m", "dask", *worker)


def start_s3(rows: int) -> None:
    import boto3

    server = start("s3", sys.executable, "-m", "moto.server", "--host", HUB, "--port", S3_PORT)
    while server.poll() is None:
        with socket.socket() as probe:
            if not probe.connect_ex((HUB, S3_PORT)):
                break
        time.sleep(0.1)
    boto3.client("s3").create_bucket(Bucket="trial")
    generator = np.random.default_rng(0)
    ids, (x, y, noise) = generator.permutation(rows) * 1009, generator.normal(size=(3, rows))
    region = pa.array(REGIONS).take(generator.integers(len(REGIONS), size=rows))
    orders = pa.table({"id": ids, "x": x, "y": y, "region": region})
    payments = pa.table({"id": ids, "amount": 2 * x - y + noise, "note": pa.array(ids).cast(pa.string())})
    for name, table in {"orders": orders, "payments": payments.take(generator.permutation(rows))}.items():
        for part, piece in enumerate(table.to_batches(-(-rows // 8))):
            dalgo.table(pa.table(piece)).write(f"s3://trial/{name}/{part}.parquet")


def run_pipeline(name: str, *options: str) -> None:
    settings = ["--set", f"out=s3://trial/{name}", "--state-dir", PRIVATE / name]
    call(sys.executable, "-m", "dalgo", "run", PRIVATE / "trial.yaml", *settings, *options)


def run_on_cluster(workers: int) -> None:
    from distributed import Client

    start("scheduler", sys.executable, "-m", "dask", "scheduler", "--host", HUB, *NO_HTTP)
    for number in range(workers):
        start_worker(number)
    with Client(SCHEDULER, timeout=120, set_as_default=False) as client:
        client.wait_for_workers(workers, timeout=120)
        for path in (PRIVATE / "trial.yaml", Path("/dev/shm/driver")):
            path.touch()
            require(not any(client.run(os.path.exists, str(path)).values()), f"no worker sees {path}")
        networks = {os.readlink("/proc/self/ns/net"), *client.run(os.readlink, "/proc/self/ns/net").values()}
        require(len(networks) == workers + 1, "each worker has a network namespace of its own")
        run_pipeline("cluster", "--scheduler", SCHEDULER)
        work = client.run(
            lambda dask_worker: (dask_worker.state.executed_count, dask_worker.transfer_outgoing_count_total)
        )
        for address, (tasks, sent) in work.items():
            claim = f"{address} ran {tasks:,} tasks and sent data to its peers {sent:,} times"
            require(address.startswith("tls://") and tasks and sent, claim)


def compare(rows: int) -> None:
    sides = ("s3://trial/threads", "s3://trial/cluster")
    for name in TABLES:
        ours, theirs = (dalgo.read(f"{side}/{name}").to_arrow() for side in sides)
        if name == "paid":  # a Delta table keeps no order
            ours, theirs = ours.sort_by("id"), theirs.sort_by("id")
        expected = len(REGIONS) if name == "regions.parquet" else rows
        require(len(ours) == expected and ours.equals(theirs), f"{name}: the same {expected:,} rows")
    sample = dalgo.read("s3://trial/orders").head(1000)
    for name in MODELS:
        ours, theirs = (dalgo.table(sample).predict(dalgo.load(f"{side}/{name}")) for side in sides)
        require(ours.to_arrow().equals(theirs.to_arrow()), f"{name}: the same predictions")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, default=5_000_000, help="enough that the join is an exchange")
    parser.add_argument("--workers", type=int, default=2, choices=range(2, 17), metavar="N")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.inside:
        isolate()
    build_hub()
    try:
        (PRIVATE / "trial.yaml").write_text((HERE / "trial.yaml").read_text())
        start_s3(options.rows)
        run_pipeline("threads")
        run_on_cluster(options.workers)
        compare(options.rows)
    except Exception, SystemExit:
        for log in sorted(PRIVATE.glob("*.log")):
            print(f"\n{log.name} ends:", *log.read_text().splitlines()[-15:], sep="\n", file=sys.stderr)
        raise


if __name__ == "__main__":
    main()
