"""The command as a real process."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

import dalgo
from tests.helpers import COMMAND, command, snapshot, wait_for, write_files, write_text

# One block takes minutes, so an interrupted run ends only if its query is stopped too.
SLOW = """
sources: {numbers: data}
tables:
  slow:
    from: numbers
    steps:
      - derive: {h: "list_sum(list_transform(range(n % 2 + 1000), lambda i: length(md5(i || '-' || n))))"}
outputs: {slow: out/slow}
"""


def test_the_example_is_the_same_on_threads_on_workers_and_on_a_scheduler(tmp_path, cluster):
    assert command("example", "flights", "d", cwd=tmp_path).returncode == 0
    published = []
    for where in ([], ["--workers", 2], ["--scheduler", cluster.scheduler_address]):
        result = command("run", "d/pipeline.yaml", *where, cwd=tmp_path)
        assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
        published.append(snapshot(tmp_path / "d/out"))
        scored = dalgo.read(tmp_path / "d/out/scored").to_pandas()
        (tmp_path / "d/out").rename(tmp_path / f"out{len(published)}")
    assert published[0] == published[1] == published[2]
    assert len(scored) == 336_776 - 9430
    assert scored.p_late.mean() == pytest.approx(scored.late.mean(), abs=0.005)


def test_help_loads_no_heavy_library():
    code = "import sys, dalgo.cli.main; print({'numpy', 'pyarrow', 'dask', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_terminal_gets_a_progress_bar(project):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [*COMMAND, "run", "p.yaml"], stdout=theirs, stderr=theirs, env=os.environ | {"TERM": "xterm"}
    ) as process:
        os.close(theirs)
        screen = b""
        with suppress(OSError):
            while data := os.read(ours, 4096):
                screen += data
    os.close(ours)
    assert process.returncode == 0 and "━".encode() in screen and b"demo: done" in screen


@pytest.mark.parametrize(
    ("number", "where"),
    [(signal.SIGINT, []), (signal.SIGINT, ["--workers", "2"]), (signal.SIGTERM, ["--workers", "2"])],
)
def test_an_interrupt_leaves_no_process_and_no_file(tmp_path, number, where):
    write_files(tmp_path / "data", {"n": range(2_000_000)}, row_group_size=250_000)
    write_text(tmp_path / "p.yaml", SLOW)
    (tmp_path / "tmp").mkdir()
    with subprocess.Popen(
        [*COMMAND, "run", "p.yaml", *where],
        cwd=tmp_path,
        env=os.environ | {"TMPDIR": str(tmp_path / "tmp")},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        wait_for(lambda: len(list(tmp_path.glob("out/.slow.staging-*/*"))) > 1)
        children = psutil.Process(process.pid).children(recursive=True)
        assert bool(children) == bool(where)
        if not where:
            assert not psutil.Process(process.pid).net_connections("all")
        listening = [
            c
            for p in (psutil.Process(process.pid), *children)
            for c in p.net_connections()
            if c.status == "LISTEN"
        ]
        assert {connection.laddr.ip for connection in listening} <= {"127.0.0.1"}
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == 128 + number and "Traceback" not in errors, errors
    wait_for(lambda: not any(child.is_running() and child.status() != "zombie" for child in children))
    assert not (tmp_path / "out").exists() and not os.listdir(tmp_path / "tmp")


KILLED_AT = """
import os, sys
import dalgo


def die_at_last(event, arguments):
    global remaining
    if event in ("os.rename", "os.remove", "os.mkdir", "os.chmod", "shutil.rmtree"):
        remaining -= 1
        if not remaining:
            os.kill(os.getpid(), 9)

dalgo.run("p.yaml", {"v": 0})
for step in range(1, 1000):
    child = os.fork()
    if not child:
        remaining = step
        sys.addaudithook(die_at_last)
        dalgo.run("p.yaml", {"v": step})
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    for path in ("out/a", "out/b.csv"):
        rows = dalgo.read(path).to_arrow()
        assert len(rows) == 4 and set(rows["v"].to_pylist()) in ({0}, {step}), (step, path)
    dalgo.run("p.yaml", {"v": 0})
    assert sorted(os.listdir("out")) == ["a", "b.csv"], (step, os.listdir("out"))
    if not status:
        break
print(step)
"""


def test_a_kill_at_any_file_operation_leaves_each_output_whole(tmp_path):
    write_files(tmp_path / "data", {"k": [1, 1, 2, 3]})
    write_text(
        tmp_path / "p.yaml",
        """
        params: {v: 0}
        sources: {rows: data}
        tables:
          a: {from: rows, steps: [{derive: {v: $v}}]}
          b: {from: a}
        outputs: {a: {path: out/a, partition_by: k}, b: out/b.csv}
        """,
    )
    result = subprocess.run(
        [sys.executable, "-c", KILLED_AT], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) > 15
