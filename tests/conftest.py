import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import dalgo
from dalgo.engine import sizing

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
gc.set_threshold(20_000)  # collections walk every library's objects, and find little

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def known_data():
    """Real data with known answers, which is not shipped."""
    folder = os.environ.get("DALGO_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DALGO_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback. Nothing runs there unless a test asks."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        memory_limit="2GB",
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs="CRITICAL",
    ) as local:
        yield local


@pytest.fixture
def on_cluster(cluster):
    return lambda: dalgo.session(scheduler=cluster.scheduler_address)


@pytest.fixture
def small_blocks(monkeypatch):
    """Small tables then span many blocks and tasks, as large ones do."""
    monkeypatch.setattr(sizing, "block_rows", lambda row_bytes: 97)
    monkeypatch.setattr(sizing, "task_share", lambda total: max(total / 5, 1))


@pytest.fixture(scope="session")
def census(known_data):
    """Adult's training and test rows, with the label `rich`."""

    def part(name, **options):
        frame = dalgo.read(known_data / "tabular" / name, header=False, **options).to_pandas()
        return frame.assign(rich=frame.pop("column_15").str.contains(">"))

    return part("adult.data.gz"), part("adult.test.gz", skip=1)


@pytest.fixture(scope="session")
def houses(known_data):
    """California's training and test rows, with the target `value`."""
    frame = dalgo.read(known_data / "tabular/california_housing.csv").to_pandas().dropna()
    frame = frame.rename(columns={"median_house_value": "value"}).query("ocean_proximity != 'ISLAND'")
    return frame[frame.index % 5 > 0], frame[frame.index % 5 == 0]
