"""Where the API server is, and how to prove who we are, kept fresh."""

import asyncio
import logging
import math
import os
import re
import ssl
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec import field

from extender.files.documents import read_documents, read_file
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata, Shaped

log = logging.getLogger(__name__)

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REREAD_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_PLUGIN_SECONDS = 60.0
_ALTERNATIVES = "pass --kubeconfig PATH, or try fastfit without a cluster: --demo, --snapshot PATH"


class _Context(Shaped, frozen=True):
    name: str = ""
    context: Metadata = field(default_factory=Metadata)


class Credentials:
    """Wraps a loader from `kubernetes.aio.config`, which neither refreshes nor reports failure."""

    def __init__(self, loader: Any, origin: str, has_plugin: bool = False) -> None:
        self.server = ""
        self.authorization = ""
        self.tls: ssl.SSLContext | bool = True
        self.tls_server_name: str | None = None
        self.proxy: str | None = None
        # Counts attempts to load, so that many calls refused at once cause one reload.
        self.generation = 0
        self._loader = loader
        self._origin = origin
        self._has_plugin = has_plugin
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
        return math.inf if self._has_plugin else _REREAD_SECONDS


async def load_credentials(kubeconfig: Path | None, context: str | None = None) -> Credentials:
    paths = _kubeconfigs(kubeconfig, context)
    credentials = _from_service_account() if paths is None else _from_files(paths, context)
    await credentials.load()
    return credentials


def context_namespace(kubeconfig: Path | None, context: str | None) -> str:
    """The namespace that kubectl would use, or "". Runs no credential plugin."""
    paths = _kubeconfigs(kubeconfig, context)
    if paths is None:
        return (SERVICE_ACCOUNT / "namespace").read_text().strip()
    files = _read_kubeconfigs(paths).values()
    context = context or _current_context(files)
    contexts = [
        each for file in files for each in convert(file.get("contexts") or [], list[_Context], "kubeconfig")
    ]
    return next((each.context.namespace for each in contexts if each.name == context), "")


def _kubeconfigs(given: Path | None, context: str | None) -> list[Path] | None:
    """With none given: $KUBECONFIG, then the pod's service account, which is None, then ~/.kube/config."""
    if given is not None:
        return [given]
    if listed := os.environ.get("KUBECONFIG"):
        return [Path(each) for each in listed.split(os.pathsep) if each]
    if os.environ.get("KUBERNETES_SERVICE_HOST") and context is None:
        return None
    return [Path("~/.kube/config")]


def _from_service_account() -> Credentials:
    from kubernetes.aio.config.incluster_config import InClusterConfigLoader

    make: Any = InClusterConfigLoader
    loader = make(str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt"), try_refresh_token=False)
    return Credentials(loader, f"the pod's service account ({SERVICE_ACCOUNT})")


def _from_files(paths: list[Path], context: str | None) -> Credentials:
    origin = f"kubeconfig {os.pathsep.join(map(str, paths))}"
    files = _read_kubeconfigs(paths)
    if not files:
        raise InvalidInputError(f"{origin} does not exist; {_ALTERNATIVES}")
    context = context or _current_context(files.values())
    if not context:
        raise InvalidInputError(f"{origin} has no current-context; set one with `kubectl config use-context`")

    from kubernetes.aio.config import kube_config

    library: Any = kube_config
    try:
        merged = library.KubeConfigMerger(os.pathsep.join(str(path) for path in files if files[path]))
        loader = library.KubeConfigLoader(merged.config, active_context=context, config_base_path=None)
        name = loader.current_context["context"].get("user")
        user = name and merged.config["users"].get_with_name(name, safe=True)
        has_plugin = bool(user) and "exec" in (user["user"] or ())
    except Exception as error:  # as in Credentials.load
        raise InvalidInputError(f"{origin}: {_describe(error)}") from None
    return Credentials(loader, origin, has_plugin)


def _read_kubeconfigs(paths: list[Path]) -> dict[Path, dict[str, Any]]:
    files = {}
    for path in filter(Path.exists, map(Path.expanduser, paths)):
        documents = read_documents(read_file(path), f"kubeconfig {path}") or [{}]
        if len(documents) > 1 or not isinstance(documents[0], dict):
            raise InvalidInputError(
                f"{path} is not a kubeconfig: expected one mapping with clusters and users"
            )
        files[path] = documents[0]
    return files


def _current_context(files: Iterable[dict[str, Any]]) -> str | None:
    """For kubectl the first file that names one wins; for the loader, the last."""
    return next((str(each["current-context"]) for each in files if each.get("current-context")), None)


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
    if isinstance(error, InvalidInputError | OSError):
        return str(error)
    if isinstance(error, ConfigException):
        return re.sub(r"/\{.*\}", "", str(error), flags=re.DOTALL)
    return "it is malformed; check the context's cluster and user with `kubectl config view --minify`"
