"""Real child processes, which end at a limit, at a stop, or with their parent."""

import os
import subprocess
import sys
import time

import psutil

from dalgo.pipeline.schedule import host
from dalgo.pipeline.schedule.children import supervise

DEAF = "trap '' TERM; sleep 600 & echo $$ $! >&2; wait"


def until_gone(numbers):
    deadline = time.monotonic() + 60
    for number in map(int, numbers):
        try:
            while psutil.Process(number).status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline
                time.sleep(0.02)
        except psutil.NoSuchProcess:
            pass


def test_a_child_that_ignores_sigterm_is_killed_with_its_own_children():
    lines = []
    ending = supervise(
        ["sh", "-c", DEAF], limit=None, stopping=lambda: bool(lines), relay=lines.append, grace=0.1
    )
    assert (ending.status, ending.timed_out) == (-9, False)
    until_gone(lines[0].split())


def test_children_do_not_outlive_a_killed_parent():
    script = (
        "from dalgo.pipeline.schedule.children import supervise\n"
        f"supervise(['sh', '-c', {DEAF!r}], limit=None, stopping=bool, relay=print, grace=0.1)"
    )
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as parent:
        numbers = parent.stdout.readline().split()
        assert [psutil.pid_exists(int(each)) for each in numbers] == [True, True]
        parent.kill()
    until_gone(numbers)


def test_on_failure_has_a_time_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(host, "HOOK_LIMIT", "0.1s")
    outcome = host.Host(tmp_path / "p.yaml", [], print).alert("sleep 600", {})
    assert outcome == (1, "stopped at the time limit of 0.1s")


def test_on_failure_gets_details_as_text_and_its_output_is_logged_without_secrets(tmp_path):
    lines, error = [], "$(touch made); `touch made` s3://me:hunter2@bucket"
    shell = host.Host(tmp_path / "p.yaml", [], lines.append)
    assert (
        shell.alert('echo "$DALGO_ERROR" | tee told; printf end; exit 7', {"DALGO_ERROR": error}).status == 7
    )
    assert os.listdir(tmp_path) == ["told"]
    assert (tmp_path / "told").read_text() == error + "\n"
    assert lines == ["  $(touch made); `touch made` s3://...@bucket", "  end"]
