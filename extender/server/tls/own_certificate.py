"""Without cert-manager: issues and renews the certificate in a Secret, and has the webhooks trust it."""

import asyncio
import logging
from base64 import b64decode, b64encode
from datetime import UTC, datetime
from typing import Any

import msgspec
from cryptography import x509

from extender.cluster.interface import ApiError, Cluster, ignore_not_found
from extender.cluster.kinds import Kind
from extender.model.errors import InvalidInputError
from extender.server.tls.certificates import FILES, Bundle, Certificates, names_in
from extender.server.tls.issuing import CERTIFICATE_LIFE, Authority, issue, new_authority
from extender.settings.server import ServerSettings

log = logging.getLogger(__name__)

SECRET = Kind("v1", "Secret", "secrets")
WEBHOOK_KINDS = [
    Kind("admissionregistration.k8s.io/v1", f"{each}WebhookConfiguration", plural, namespaced=False)
    for each, plural in (
        ("Mutating", "mutatingwebhookconfigurations"),
        ("Validating", "validatingwebhookconfigurations"),
    )
]
_AUTHORITY_KEY = "ca.key"
_RIGHTS = "grant this account get, create and update on that Secret, and get and update on its webhooks"
_LOOK_SECONDS = 5
_RETRY_SECONDS = 1


def renewed(data: dict[str, bytes], names: tuple[str, ...]) -> dict[str, bytes]:
    """Return a Secret's data as it should be: the same while it is sound, with a third of its life left."""
    now = datetime.now(UTC)
    try:
        authority = Authority(data["ca.crt"], data[_AUTHORITY_KEY])
        signer = x509.load_pem_x509_certificate(authority.certificate)
        if signer.not_valid_after_utc - now < CERTIFICATE_LIFE:
            # The old one stays trusted, for a replica that has not seen the new certificate yet.
            fresh = new_authority()
            authority = Authority(fresh.certificate + authority.certificate, fresh.key)
        elif _still_good(data, names, now):
            return data
        bundle = issue(authority, names)
    except (KeyError, ValueError, TypeError):
        authority = new_authority()
        bundle = issue(authority, names)
    return dict(zip(FILES, bundle, strict=True)) | {_AUTHORITY_KEY: authority.key}


def _still_good(data: dict[str, bytes], names: tuple[str, ...], now: datetime) -> bool:
    try:
        leaf = x509.load_pem_x509_certificate(data.get("tls.crt", b""))
    except ValueError:
        return False
    lasts = leaf.not_valid_after_utc - now > CERTIFICATE_LIFE / 3
    return lasts and "tls.key" in data and set(names) <= set(names_in(leaf))


class OwnCertificate:
    """Every replica runs one. The Secret's version settles which of them issues."""

    def __init__(self, cluster: Cluster, settings: ServerSettings, certificates: Certificates) -> None:
        self._cluster = cluster
        self._settings = settings
        self._certificates = certificates
        self._problem = "still reading it"
        self._adopted = False
        # Until then nobody trusts this one, but the kubelet's probes can say what is wrong.
        certificates.adopt(issue(new_authority(), settings.cert_names))

    def why_not_ready(self) -> str:
        return "" if self._adopted else f"fastfit is not ready: it has no certificate: {self._problem}"

    async def run(self) -> None:
        while True:
            try:
                data = await self._read()
                await self._have_trusted(data["ca.crt"])
                self._certificates.adopt(Bundle(*(data[name] for name in FILES)))
                self._adopted, self._problem = True, ""
            except (ApiError, InvalidInputError) as error:
                status = error.status if isinstance(error, ApiError) else None
                problem = f"{error}; {_RIGHTS}" if status == 403 else str(error)
                lost_a_race = status == 409
                if problem != self._problem and not lost_a_race:
                    log.warning("cannot keep the certificate in %s: %s", self._settings.cert_secret, problem)
                self._problem = problem
            await asyncio.sleep(_RETRY_SECONDS if self._problem else _LOOK_SECONDS)

    async def _read(self) -> dict[str, bytes]:
        namespace, name = self._settings.namespace, self._settings.cert_secret
        secret = await self._get(SECRET, namespace, name)
        stored = {key: b64decode(text) for key, text in (secret or {}).get("data", {}).items()}
        data = renewed(stored, self._settings.cert_names)
        if data is not stored:
            encoded = {"data": {key: b64encode(content).decode() for key, content in data.items()}}
            if secret is None:
                await self._cluster.create(SECRET, namespace, {"metadata": {"name": name}} | encoded)
            else:
                await self._cluster.replace(SECRET, namespace, name, secret | encoded)
        return data

    async def _have_trusted(self, authority: bytes) -> None:
        name, wanted = self._settings.webhook_configuration, b64encode(authority).decode()
        if not name:
            return
        for kind in WEBHOOK_KINDS:
            configuration = await self._get(kind, "", name) or {}
            clients = [each["clientConfig"] for each in configuration.get("webhooks", ())]
            if any(client.get("caBundle") != wanted for client in clients):
                for client in clients:
                    client["caBundle"] = wanted
                await self._cluster.replace(kind, "", name, configuration)

    async def _get(self, kind: Kind, namespace: str, name: str) -> dict[str, Any] | None:
        with ignore_not_found():
            return msgspec.json.decode(await self._cluster.get(kind, namespace, name), type=dict[str, Any])
        return None
