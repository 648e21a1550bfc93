import http.client
import socket
from urllib.parse import urlsplit

import dask
import psutil
import pytest
from dask.utils import key_split

import dalgo
from dalgo.engine import schedulers
from dalgo.engine.cluster import local
from dalgo.engine.partitions import Partitions
from dalgo.pipeline.results import RunObserver
from tests.cluster.processes import certificate


def enter(**options):
    with dalgo.session(**options):
        return Partitions.from_readers([lambda: [1, 2], lambda: [3]]).total()


def test_tls_from_arguments_or_from_dasks_configuration(encrypted):
    assert enter(scheduler=encrypted.address, **encrypted.tls) == 6
    ca_file, cert, key = encrypted.tls.values()
    with dask.config.set({"distributed.comm.tls.ca-file": ca_file, "distributed.comm.tls.client.cert": cert}):
        assert enter(scheduler=encrypted.address, tls_key=key) == 6
        with dask.config.set({"distributed.comm.tls.client.key": key}):
            assert enter(scheduler=encrypted.address) == 6


def test_mistakes_in_tls_name_their_cause(encrypted, tmp_path):
    other, locked = certificate(tmp_path, "other"), certificate(tmp_path, "locked", b"secret")
    plain, none = encrypted.address.replace("tls", "tcp"), dict.fromkeys(other)
    for change, message in [
        ({"scheduler": plain}, "expected a tls:// address"),
        ({"scheduler": None}, "expected a scheduler with a tls:// address"),
        ({"scheduler": plain, **none}, "If it uses TLS, give a tls:// address"),
        (none, "needs a CA file, a certificate and its key"),
        ({"tls_cert": tmp_path / "absent"}, "cannot read the TLS certificate .*absent: No such file"),
        ({"tls_ca_file": other["tls_key"]}, "CA file .*other.key holds no PEM certificate"),
        ({"tls_key": other["tls_key"]}, "other.key is not the PEM key of the certificate"),
        ({"tls_key": None}, "holds no key"),
        (locked, "has a passphrase"),
        (other, "CA file does not vouch for its certificate"),
        (other | {"tls_ca_file": encrypted.tls["tls_ca_file"]}, "does not accept this certificate"),
    ]:
        with pytest.raises(dalgo.DalgoError, match=message):
            enter(**{"scheduler": encrypted.address, **encrypted.tls, **change})


def test_a_scheduler_that_is_absent_or_silent():
    with socket.socket() as held, dask.config.set({"dalgo.timeouts.connect": "200ms"}):
        held.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(dalgo.DalgoError, match="nothing is listening there.*TIMEOUTS__CONNECT"):
            enter(scheduler=address)
        held.listen()
        with pytest.raises(dalgo.DalgoError, match="does not answer"):
            enter(scheduler=address)
        with (
            dask.config.set({"dalgo.timeouts.connect": "soon"}),
            pytest.raises(dalgo.UsageError, match="30s"),
        ):
            enter(scheduler=address)


def test_the_dashboard_is_served_on_loopback():
    pytest.importorskip("bokeh")
    with dalgo.session(dashboard=0) as session:
        link = urlsplit(session.dashboard_link)
        page = http.client.HTTPConnection(link.hostname, link.port)
        page.request("GET", link.path)
        assert b"Bokeh" in page.getresponse().read()
        page.close()
        listening = {each.laddr for each in psutil.Process().net_connections() if each.status == "LISTEN"}
        assert {address.ip for address in listening if address.port == link.port} == {"127.0.0.1"}


def test_mistakes_in_the_dashboard(monkeypatch):
    with pytest.raises(dalgo.UsageError, match="serves its own dashboard"):
        enter(scheduler="tcp://127.0.0.1:0", dashboard=0)
    with pytest.raises(dalgo.UsageError, match="expected a port"):
        enter(dashboard=70_000)
    monkeypatch.setattr(local, "find_spec", lambda name: name)
    with socket.create_server(("127.0.0.1", 0)) as held, pytest.raises(dalgo.DalgoError, match="in use"):
        enter(dashboard=held.getsockname()[1])
    monkeypatch.setattr(local, "find_spec", lambda name: None)
    with pytest.raises(dalgo.UsageError, match=r"install dalgo\[dashboard\]"):
        enter(dashboard=0)


@pytest.mark.parametrize("node", ["sales", "by_day", "top-10", "2013,q1", "_x", "<b>", "a-deadbeef", "größe"])
def test_dask_shows_every_task_under_its_nodes_name(node, monkeypatch):
    shown, run, observer = set(), schedulers.Threads.run, RunObserver()
    monkeypatch.setattr(
        schedulers.Threads,
        "run",
        lambda self, work: shown.update(map(key_split, work.graph)) or run(self, work),
    )
    observer.started(node, "")
    with dalgo.session(observer=observer):
        blocks = Partitions.from_readers([lambda: [memoryview(b"ab")]] * 3)
        blocks.hold().fold(lambda state, block: state + len(block), 0)
        blocks.reduce_scanned(len, 0, lambda pair: pair[0])
    assert len(shown) > 8
    assert all(f"{node}: " in name.replace("\N{HYPHEN}", "-") for name in shown)
