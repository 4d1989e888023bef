"""Where the API server is, and how to prove who we are, kept fresh."""

import asyncio
import base64
import logging
import math
import os
import re
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec
from yarl import URL

from extender.cluster.exec_plugin import run_plugin
from extender.cluster.kubeconfig import (
    Access,
    User,
    current_context,
    find_context,
    impersonation_headers,
    read_access,
    read_kubeconfigs,
)
from extender.cluster.proxies import proxy_for
from extender.model.errors import InvalidInputError

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_PROVIDER_SECONDS = 60.0
_ALTERNATIVES = "pass --kubeconfig PATH, or try fastfit without a cluster: --demo, --snapshot PATH"


class Credentials:
    """Those of a kubeconfig, or with no `access` those of the pod's service account."""

    def __init__(self, origin: str, access: Access | None = None) -> None:
        self.impersonation = impersonation_headers(access.user) if access else []
        self.server = ""
        self.authorization = ""
        self.tls: ssl.SSLContext | bool = True
        self.tls_server_name: str | None = None
        self.proxy: URL | None = None
        # Counts attempts to load, so that many calls refused at once cause one reload.
        self.generation = 0
        self._access = access
        self._origin = origin
        self._due = 0.0
        self._tls_material: object = None
        self._lock = asyncio.Lock()
        self._failure = ""

    async def keep_fresh(self) -> None:
        # While one call reloads, the others go on with a token that is still good.
        if time.monotonic() >= self._due and not self._lock.locked():
            await self.reload(self.generation)

    async def reload(self, generation: int) -> None:
        """Load again, unless that has happened since `generation`. On failure the old ones stay."""
        async with self._lock:
            if generation != self.generation:
                return
            try:
                await self.load()
            except InvalidInputError as error:
                if str(error) != self._failure:
                    log.warning("cannot refresh credentials: %s", error)
                self._failure, self._due = str(error), time.monotonic() + _RETRY_SECONDS
            self.generation += 1

    async def load(self) -> None:
        from kubernetes.aio.client import Configuration

        found = Configuration()
        found.host = ""
        try:
            if self._access is None:
                lifetime = _load_service_account(found)
            else:
                lifetime = await _load_access(self._access, found)
            self._adopt(found)
        except Exception as error:  # the library raises whatever a malformed file trips over
            raise InvalidInputError(f"{self._origin}: {_describe(error)}") from None
        self._failure, self._due = "", time.monotonic() + lifetime

    def _adopt(self, found: Any) -> None:
        address = urlsplit(found.host)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InvalidInputError("the cluster's `server` must be a URL such as https://HOST:6443")
        authorization = found.api_key.get("BearerToken", "").strip()
        if not authorization.isprintable():
            raise InvalidInputError("the token has more than one line")
        proxy = proxy_for(found.host, self._access.cluster.proxy_url if self._access else "", os.environ)
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        material = [file and Path(file).read_bytes() for file in files]
        # A new context means new connections, so it is made only for new certificates.
        if address.scheme == "https" and material != self._tls_material:
            self.tls, self._tls_material = _tls_context(found), material
        self.server, self.authorization = found.host, authorization
        self.tls_server_name, self.proxy = found.tls_server_name, proxy


async def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    paths = _kubeconfigs(kubeconfig, context)
    if paths is None:
        credentials = Credentials(f"the pod's service account ({SERVICE_ACCOUNT})")
    else:
        credentials = _from_files(paths, context)
    await credentials.load()
    return credentials


def context_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """The namespace that kubectl would use, or "". Runs no credential plugin."""
    paths = _kubeconfigs(kubeconfig, context)
    if paths is None:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    files = read_kubeconfigs(paths)
    found = find_context(files, context or current_context(files))
    return found.namespace if found else ""


def _kubeconfigs(given: Path | None, context: str | None) -> list[Path] | None:
    """With none given: $KUBECONFIG, then the pod's service account, which is None, then ~/.kube/config."""
    if given is not None:
        return [given]
    if listed := os.environ.get("KUBECONFIG"):
        return [Path(each) for each in listed.split(os.pathsep) if each]
    if os.environ.get("KUBERNETES_SERVICE_HOST") and context is None:
        return None
    return [Path("~/.kube/config")]


def _from_files(paths: list[Path], context: str | None) -> Credentials:
    origin = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    files = read_kubeconfigs(paths)
    if not files:
        raise InvalidInputError(f"{origin} does not exist; {_ALTERNATIVES}")
    context = context or current_context(files)
    if not context:
        raise InvalidInputError(f"{origin} has no current-context; set one with `kubectl config use-context`")
    try:
        return Credentials(origin, read_access(files, context))
    except InvalidInputError as error:
        raise InvalidInputError(f"{origin}: {error}") from None


def _load_service_account(found: Any) -> float:
    """Like `_load_access`, it fills in `found` and returns the seconds until it is due again."""
    from kubernetes.aio.config.incluster_config import InClusterConfigLoader

    make: Any = InClusterConfigLoader
    loader = make(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"), try_refresh_token=False)
    loader.load_and_set(found)
    return _REREAD_SECONDS


async def _load_access(access: Access, found: Any) -> float:
    from kubernetes.aio.config.kube_config import KubeConfigLoader

    user, lifetime = await _user_entry(access)
    config = {
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": msgspec.to_builtins(access.cluster)}],
        "users": [{"name": "c", "user": user}],
    }
    make: Any = KubeConfigLoader
    async with asyncio.timeout(_PROVIDER_SECONDS):
        await make(config, active_context="c").load_and_set(found)
    return lifetime


async def _user_entry(access: Access) -> tuple[dict[str, Any], float]:
    """The user as the library must see it to act like kubectl, and the seconds for which that holds."""
    user = access.user
    if user.plugin:
        issued = await run_plugin(user.plugin, access.cluster)
        entry: dict[str, Any] = {
            "token": issued.token,
            "client-certificate-data": base64.b64encode(issued.client_certificate_data.encode()),
            "client-key-data": base64.b64encode(issued.client_key_data.encode()),
        }
        # Without an expiry they are good until the server refuses them.
        if issued.expiration_timestamp is None:
            return entry, math.inf
        left = issued.expiration_timestamp.timestamp() - time.time()
        return entry, max(left - _REREAD_SECONDS, left / 2, 1.0)
    return _stored_entry(user), _REREAD_SECONDS


def _stored_entry(user: User) -> dict[str, Any]:
    entry: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(user, exec=None))
    # The file is the one that gets renewed.
    if user.token_file and Path(user.token_file).exists():
        entry.pop("token", None)
    if user.username:
        entry["password"] = user.password
    # The library keeps a refreshed token in this very mapping.
    if user.auth_provider:
        entry["auth-provider"] = user.auth_provider
    return entry


def _tls_context(found: Any) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=found.ssl_ca_cert)
    # Many clusters' authorities lack extensions that Python 3.13 began to demand and Go does not.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if found.cert_file:
        context.load_cert_chain(found.cert_file, found.key_file)
    if not found.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def _describe(error: Exception) -> str:
    """The loader's messages can quote a whole entry, token included."""
    from kubernetes.aio.config import ConfigException

    if isinstance(error, ssl.SSLError):
        return f"a certificate or key cannot be read: {error}"
    if isinstance(error, TimeoutError):
        return f"the `auth-provider` gave no answer in {_PROVIDER_SECONDS:.0f} s"
    if isinstance(error, InvalidInputError | OSError):
        return str(error)
    if isinstance(error, ConfigException):
        return re.sub(r"/\{.*\}", "", str(error), flags=re.DOTALL)
    return "it is malformed; check the context's cluster and user with `kubectl config view --minify`"
