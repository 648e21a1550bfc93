"""The runs of a schedule and of a backfill go to the cluster that their command names."""

from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from dalgo.cli.main import app
from tests.helpers import write_files, write_text

PIPELINE = """
schedule: {cron: '@yearly', catch_up: latest, lookback: 100, retries: 0}
sources: {rows: data}
tables:
  part:
    from: rows
    steps:
      - filter: t >= $start AND t < $end
      - python: {function: 'where:note', adds: {process: integer}}
outputs:
  part: {path: out, replace_where: t >= $start AND t < $end}
"""
STEP = "import os\n\ndef note(rows):\n    return rows.assign(process=os.getpid())\n"


@pytest.mark.parametrize(
    "command",
    [["schedule", "--once"], ["backfill", "--from=2013-01-01", "--to=2014-01-01"]],
    ids=lambda c: c[0],
)
def test_a_period_runs_on_a_cluster_with_tls(encrypted, tmp_path, monkeypatch, command):
    monkeypatch.setenv("DASK_DALGO__TIMEOUTS__WORKERS", "2m")
    monkeypatch.setenv("DASK_DALGO__TIMEOUTS__CONNECT", "1m")
    write_files(tmp_path / "data", {"t": [datetime(2013, 3, 8, tzinfo=UTC) + timedelta(n) for n in range(5)]})
    write_text(tmp_path / "where.py", STEP)
    flags = [f"--{name.replace('_', '-')}={file}" for name, file in encrypted.tls.items()]
    file = str(write_text(tmp_path / "p.yaml", PIPELINE))
    result = CliRunner().invoke(app, [*command, file, f"--scheduler={encrypted.address}", *flags])
    assert result.exit_code == 0, result.stderr
    assert pq.read_table(tmp_path / "out")["process"].to_pylist() == [encrypted.workers[0].pid] * 5
