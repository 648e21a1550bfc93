import dask
import pytest

from tests.cluster.processes import Processes, certificate


@pytest.fixture(autouse=True)
def patient():
    """A busy machine may be slow to start a process."""
    with dask.config.set({"dalgo.timeouts.workers": "2m", "dalgo.timeouts.connect": "1m"}):
        yield


@pytest.fixture
def empty(tmp_path_factory):
    """A scheduler with no workers yet."""
    with Processes(tmp_path_factory.mktemp("cluster")) as processes:
        yield processes


@pytest.fixture(scope="session")
def encrypted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encrypted")
    with Processes(folder, certificate(folder, "cluster")) as processes:
        processes.start_worker()
        yield processes
