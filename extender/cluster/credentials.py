"""Where the API server is, and how to prove who we are, kept fresh."""

import asyncio
import logging
import math
import os
import re
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from extender.files.documents import read_documents
from extender.model.errors import InvalidInputError

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_PLUGIN_SECONDS = 60.0
_ALTERNATIVES = "pass --kubeconfig PATH, or try fastfit without a cluster: --demo, --snapshot PATH"


class Credentials:
    """Wraps a loader from `kubernetes.aio.config`, which neither refreshes nor reports failure."""

    def __init__(self, loader: Any, origin: str) -> None:
        self.server = ""
        self.authorization = ""
        self.tls: ssl.SSLContext | bool = True
        self.tls_server_name: str | None = None
        self.proxy: str | None = None
        # Counts attempts to load, so that many calls refused at once cause one reload.
        self.generation = 0
        self._loader = loader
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
        # The loader would keep a token that the server has just refused.
        vars(self._loader).pop("exec_plugin_expiry", None)
        try:
            await self._run_loader(found)
            self._adopt(found)
        except Exception as error:  # the loader raises whatever a malformed file trips over
            raise InvalidInputError(f"{self._origin}: {_describe(error)}") from None
        self._failure, self._due = "", time.monotonic() + self._lifetime()

    async def _run_loader(self, found: Any) -> None:
        complaints: list[str] = []
        task = asyncio.current_task()

        def capture(record: logging.LogRecord) -> bool:
            if record.levelno < logging.ERROR or asyncio.current_task() is not task:
                return True
            complaints.append(record.getMessage())
            return False

        # A failing plugin is only logged, after which the loader goes on anonymously.
        logger = logging.getLogger(type(self._loader).__module__)
        logger.addFilter(capture)
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                if loading := self._loader.load_and_set(found):  # None from the in-cluster loader
                    await loading
        except TimeoutError:
            complaints.append(f"no answer in {_PLUGIN_SECONDS:.0f} s")
        finally:
            logger.removeFilter(capture)
        if complaints:
            raise InvalidInputError(
                f"the credential plugin failed: {complaints[0][:500]}; check that it is installed "
                "and that you are logged in"
            )

    def _adopt(self, found: Any) -> None:
        address = urlsplit(found.host)
        if address.scheme not in ("http", "https") or not address.hostname:
            raise InvalidInputError("the cluster's `server` must be a URL such as https://HOST:6443")
        authorization = found.api_key.get("BearerToken", "").strip()
        if not authorization.isprintable():
            raise InvalidInputError("the token has more than one line")
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        material = [file and Path(file).read_bytes() for file in files]
        # A new context means new connections, so it is made only for new certificates.
        if address.scheme == "https" and material != self._tls_material:
            self.tls, self._tls_material = _tls_context(found), material
        self.server, self.authorization = found.host, authorization
        self.tls_server_name, self.proxy = found.tls_server_name, found.proxy

    def _lifetime(self) -> float:
        if expiry := getattr(self._loader, "exec_plugin_expiry", None):
            left: float = expiry.timestamp() - time.time()
            return max(left - _REREAD_SECONDS, left / 2, 1.0)
        # A plugin's token without an expiry is good until the server refuses it.
        return math.inf if "exec" in (getattr(self._loader, "_user", None) or ()) else _REREAD_SECONDS


async def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    """With no path: $KUBECONFIG, then the pod's service account, then ~/.kube/config."""
    if kubeconfig is not None:
        credentials = _from_files([kubeconfig], context)
    elif listed := os.environ.get("KUBECONFIG"):
        credentials = _from_files([Path(each) for each in listed.split(os.pathsep) if each], context)
    elif os.environ.get("KUBERNETES_SERVICE_HOST") and context is None:
        credentials = _from_service_account()
    else:
        credentials = _from_files([Path("~/.kube/config")], context)
    await credentials.load()
    return credentials


def _from_service_account() -> Credentials:
    from kubernetes.aio.config.incluster_config import InClusterConfigLoader

    make: Any = InClusterConfigLoader
    loader = make(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"), try_refresh_token=False)
    return Credentials(loader, f"the pod's service account ({SERVICE_ACCOUNT})")


def _from_files(paths: list[Path], context: str | None) -> Credentials:
    origin = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    files = {path: _read_kubeconfig(path) for each in paths if (path := each.expanduser()).exists()}
    if not files:
        raise InvalidInputError(f"{origin} does not exist; {_ALTERNATIVES}")
    # For kubectl the first file that names a context wins; for the loader, the last.
    context = context or next(filter(None, (each.get("current-context") for each in files.values())), None)
    if not context:
        raise InvalidInputError(f"{origin} has no current-context; set one with `kubectl config use-context`")

    from kubernetes.aio.config import kube_config

    library: Any = kube_config
    try:
        merged = library.KubeConfigMerger(os.pathsep.join(str(path) for path in files if files[path]))
        loader = library.KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
    except Exception as error:  # as in Credentials.load
        raise InvalidInputError(f"{origin}: {_describe(error)}") from None
    return Credentials(loader, origin)


def _read_kubeconfig(path: Path) -> dict[str, Any]:
    try:
        documents = read_documents(path.read_bytes(), f"kubeconfig {path}") or [{}]
    except OSError as error:
        raise InvalidInputError(f"cannot read kubeconfig {path}: {error.strerror}") from None
    if len(documents) > 1 or not isinstance(documents[0], dict):
        raise InvalidInputError(f"{path} is not a kubeconfig: expected one mapping with clusters and users")
    return documents[0]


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
    if isinstance(error, ssl.SSLError):
        return f"a certificate or key cannot be read: {error}"
    if isinstance(error, InvalidInputError | OSError):
        return str(error)
    if type(error).__name__ == "ConfigException":
        return re.sub(r"/\{.*\}", "", str(error), flags=re.DOTALL)
    return "it is malformed; check the context's cluster and user with `kubectl config view --minify`"
