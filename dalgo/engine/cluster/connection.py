"""Reaching a scheduler, and saying why it cannot be reached."""

import asyncio
import logging
import socket
import ssl
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import dask.base
lazy from distributed import Client
lazy from distributed.comm import connect, get_address_host_port

from dalgo.engine.cluster.timeouts import CONNECT
from dalgo.engine.cluster.tls import TlsFiles, security_for
from dalgo.errors import DalgoError, UsageError


def active_client() -> Any:
    """The user's own `distributed.Client`, if Dask would compute on one."""
    if "distributed" not in sys.modules:
        return None
    owner = getattr(dask.base.get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


@contextmanager
def connected(address: str, files: TlsFiles, seconds: float) -> Iterator[Any]:
    client, log = (
        _connect(address, security_for(address, files), seconds),
        logging.getLogger("distributed.client"),
    )

    def is_connected(_: logging.LogRecord) -> bool:
        """A lost scheduler is reported once, as an error, and not by a traceback for each retry."""
        return client.status == "running"

    log.addFilter(is_connected)
    try:
        yield client
    finally:
        with suppress(TimeoutError):  # a silent scheduler must not hide the error that it caused
            client.close()
        log.removeFilter(is_connected)


def _connect(address: str, security: Any, seconds: float) -> Any:
    try:
        with ThreadPoolExecutor(1) as thread:  # this one may have an event loop already, as in a notebook
            thread.submit(asyncio.run, _knock(address, security, seconds)).result()
        return Client(address, timeout=seconds, security=security, set_as_default=False)
    except ValueError as error:
        raise UsageError(
            f"expected a scheduler address such as tcp://host:8786, found {address!r}"
        ) from error
    except (OSError, ImportError) as error:
        cause = _cause(error, is_encrypted=security is not None)
        raise DalgoError(f"cannot reach the Dask scheduler at {address}: {cause}") from error


async def _knock(address: str, security: Any, seconds: float) -> None:
    """Dask's timeout does not cover a port that accepts a connection and then says nothing."""
    options = security.get_connection_args("client") if security else {}
    try:
        comm = await asyncio.wait_for(connect(address, seconds, **options), seconds + 0.5)
    except OSError as error:
        if isinstance(error.__cause__, TimeoutError):  # Dask's last try had no time left to learn the cause
            socket.create_connection(get_address_host_port(address), 0.5).close()
        raise
    comm.abort()


def _cause(error: BaseException, is_encrypted: bool) -> str:
    chain = [error]
    while earlier := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(earlier)
    text = " ".join(f"{type(each).__name__} {each}" for each in chain)
    if "CERTIFICATE_VERIFY_FAILED" in text:
        reasons = [each.verify_message for each in chain if isinstance(each, ssl.SSLCertVerificationError)]
        return (
            f"the TLS CA file does not vouch for its certificate ({', '.join(reasons[:1]) or 'unverified'})"
        )
    if "ConnectionRefusedError" in text:
        return f"nothing is listening there. {CONNECT.advice}"
    if "gaierror" in text:
        return "there is no such host"
    if any(sign in text for sign in ("SSL", "CommClosedError", "StreamClosedError")):
        if is_encrypted:
            return "it ended the TLS handshake. It does not use TLS, or does not accept this certificate"
        return "it closed the connection. If it uses TLS, give a tls:// address"
    if "TimeoutError" in text:
        other = "tcp://" if is_encrypted else "tls://"
        return f"it does not answer. Should the address start with {other}? {CONNECT.advice}"
    return str(chain[-1])
