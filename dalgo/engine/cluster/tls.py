"""The certificates with which to reach a scheduler: those given, and otherwise Dask's configured ones."""

import os
import ssl
from typing import Any, NamedTuple, NoReturn

lazy from distributed import Security

from dalgo.errors import UsageError

File = str | os.PathLike[str] | None

_ENCRYPTED_SCHEMES = ("tls://", "wss://")


class TlsFiles(NamedTuple):
    ca_file: File = None
    cert: File = None
    key: File = None

    @property
    def are_given(self) -> bool:
        return any(file is not None for file in self)


def security_for(address: str, files: TlsFiles) -> Any:
    """A `distributed.Security` whose files are known to load, or None for a plain connection."""
    if not address.startswith(_ENCRYPTED_SCHEMES):
        if files.are_given:
            raise UsageError(f"TLS files were given, so expected a tls:// address, found {address}")
        if Security().require_encryption:
            raise UsageError(
                f"Dask's configuration requires encryption, so expected a tls:// address, found {address}"
            )
        return None
    fields = zip(("tls_ca_file", "tls_client_cert", "tls_client_key"), files, strict=True)
    given = {field: os.path.expanduser(file) for field, file in fields if file is not None}
    security = Security(require_encryption=True, **given)
    if not (security.tls_ca_file and security.tls_client_cert):
        raise UsageError(
            f"{address} needs a CA file, a certificate and its key: give --tls-ca-file, --tls-cert and "
            "--tls-key, or set distributed.comm.tls in Dask's configuration"
        )
    _require_loadable(security.tls_ca_file, security.tls_client_cert, security.tls_client_key)
    return security


def _require_loadable(ca_file: str, cert: str, key: str | None) -> None:
    """OpenSSL's own errors name no file."""
    if any("\n" in text for text in (ca_file, cert, key or "")):
        return  # Dask takes these as the contents themselves, which must not reach a message
    for role, file in (("CA file", ca_file), ("certificate", cert), ("key", key or cert)):
        try:
            open(file, "rb").close()
        except OSError as error:
            raise UsageError(f"cannot read the TLS {role} {file}: {error.strerror}") from None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for role, file in (("CA file", ca_file), ("certificate", cert)):
        try:
            context.load_verify_locations(file)
        except ssl.SSLError:
            raise UsageError(f"the TLS {role} {file} holds no PEM certificate") from None

    def refuse_to_prompt() -> NoReturn:
        raise UsageError(f"the TLS key {key or cert} has a passphrase, which Dask cannot take")

    try:
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except ssl.SSLError:
        if key is None:
            raise UsageError(f"the TLS certificate {cert} holds no key: give --tls-key") from None
        raise UsageError(f"the TLS key {key} is not the PEM key of the certificate {cert}") from None
