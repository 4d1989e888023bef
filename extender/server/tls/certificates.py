"""The TLS certificate that a replica serves, and shows to its peers. A renewal needs no restart."""

import asyncio
import logging
import ssl
import tempfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cryptography import x509

from extender.files.documents import read_file
from extender.model.errors import InvalidInputError

log = logging.getLogger(__name__)

# The names in a kubernetes.io/tls Secret, in the order of Bundle's fields.
FILES = ("tls.crt", "tls.key", "ca.crt")
_REREAD_SECONDS = 1

# Who a verified client certificate belongs to.
Client = Literal["", "peer", "scheduler", "apiserver"]
_BY_COMMON_NAME: dict[str, Client] = {"system:kube-scheduler": "scheduler", "kube-apiserver": "apiserver"}


class Bundle(NamedTuple):
    certificate: bytes
    key: bytes
    # May be empty. No client certificate is trusted then.
    authority: bytes

    def write(self, folder: Path) -> None:
        for name, content in zip(FILES, self, strict=True):
            (folder / name).write_bytes(content)


class Certificates:
    def __init__(self) -> None:
        self.bundle: Bundle | None = None
        self.names: list[str] = []
        self.expires = 0.0
        # For calls to a peer.
        self.client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        # A listener keeps its context for life, so this one hands each handshake to the newest.
        self.server = self._newest = _server_context()
        self.server.sni_callback = self._choose

    def adopt(self, bundle: Bundle) -> None:
        """Raise InvalidInputError, and keep the old one, if it cannot be used."""
        if bundle == self.bundle:
            return
        server, client = _server_context(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            leaf = x509.load_pem_x509_certificate(bundle.certificate)
            # OpenSSL reads a key only from a file.
            with tempfile.TemporaryDirectory() as folder:
                bundle.write(Path(folder))
                for context in (server, client):
                    context.load_cert_chain(Path(folder, FILES[0]), Path(folder, FILES[1]), password="")
                    if bundle.authority:
                        context.load_verify_locations(Path(folder, FILES[2]))
        except (ValueError, OSError) as error:
            raise InvalidInputError(f"the TLS certificate and key cannot be used: {error}") from None
        self.bundle, self._newest, self.client = bundle, server, client
        self.names, self.expires = names_in(leaf), leaf.not_valid_after_utc.timestamp()
        log.info("serving a certificate that is valid until %s", leaf.not_valid_after_utc)

    def read(self, folder: Path) -> None:
        certificate, key, authority = (folder / name for name in FILES)
        pair = read_file(certificate), read_file(key)
        self.adopt(Bundle(*pair, read_file(authority) if authority.exists() else b""))

    async def follow(self, folder: Path) -> None:
        complaint = ""
        while True:
            await asyncio.sleep(_REREAD_SECONDS)
            try:
                self.read(folder)
                complaint = ""
            except InvalidInputError as error:
                if str(error) != complaint:
                    log.warning("keeping the old certificate: %s", error)
                complaint = str(error)

    def whose(self, verified: dict[str, Any] | None) -> Client:
        """An authority may sign for others too, so its signature alone gives no rights."""
        if not verified:
            return ""
        if any(name in self.names for _, name in verified.get("subjectAltName", ())):
            return "peer"
        subject = dict(pair for part in verified.get("subject", ()) for pair in part)
        return _BY_COMMON_NAME.get(subject.get("commonName", ""), "")

    def _choose(self, connection: Any, name: str | None, context: object) -> None:
        connection.context = self._newest


def names_in(certificate: x509.Certificate) -> list[str]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return []
    return [*names.get_values_for_type(x509.DNSName), *map(str, names.get_values_for_type(x509.IPAddress))]


def _server_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_OPTIONAL
    # A resumed session would outlive the authority that admitted it.
    context.num_tickets = 0
    context.options |= ssl.OP_NO_TICKET
    return context
