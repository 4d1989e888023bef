"""Keys that a ResourceQuota accepts, but that cap nobody."""

from collections.abc import Iterable
from difflib import get_close_matches
from functools import lru_cache
from itertools import islice

from extender.devices.misspellings import meant_resource
from extender.devices.sources import device_sources
from extender.ledger.ledger import Ledger
from extender.model.lending import ALL_CARDS
from extender.pools.terms import is_quota_key
from extender.settings.gpu import GpuSettings

# Comparing spellings is slow, and a request may have any number of keys.
_KEYS_CHECKED = 100
_LONGEST_KEY = 100
_USUAL_KEYS = (
    *(f"{side}.{name}" for side in ("requests", "limits") for name in ("cpu", "memory", "ephemeral-storage")),
    "requests.storage",
    "pods",
)
# Kubernetes, or a distribution of it, counts these under their bare names.
_OWN_DOMAINS = ("count", "k8s.io", "kubernetes.io", "openshift.io")
_DEFAULT_SETTINGS = GpuSettings()


def unenforced(keys: Iterable[str], ledger: Ledger | None) -> dict[str, str]:
    """For each such key, a warning that names the key to use."""
    settings = ledger.settings if ledger else _DEFAULT_SETTINGS
    warnings = {}
    for key in islice(keys, _KEYS_CHECKED):
        if warning := _warning(key[:_LONGEST_KEY], settings, advertised=False):
            # A name that is close to a known one is no mistake if a node has it.
            resource = _resource(key[:_LONGEST_KEY])
            if ledger and any(resource in node.allocatable for node in ledger.nodes.values()):
                warning = _warning(key[:_LONGEST_KEY], settings, advertised=True)
        if warning:
            warnings[key] = warning
    return warnings


@lru_cache(maxsize=1024)
def _warning(key: str, settings: GpuSettings, advertised: bool) -> str:
    names = settings.resources
    if not is_quota_key(key) and "/" not in key:
        near = get_close_matches(key, _USUAL_KEYS, 1, 0.8)
        if "gpu" in key.lower():
            near = [_key_for(names.memory if "mem" in key.lower() else names.count, settings)]
        return f"a ResourceQuota has no key {key}; write {near[0] if near else 'it like requests.cpu'}"
    domain, slash, _ = key.partition("/")
    if not slash or any(domain == own or domain.endswith(f".{own}") for own in _OWN_DOMAINS):
        return ""
    resource = _resource(key)
    if resource == ALL_CARDS:
        return f"only a pool with sharing.enabled enforces {key}, and only as requests.{ALL_CARDS}"
    if not advertised and (meant := meant_resource(resource, settings)):
        return f"{key} looks misspelt, and then nothing enforces it; write {_key_for(meant, settings)}"
    right = _key_for(resource, settings)
    if key == right:
        return ""
    if right in device_sources(settings).quota_keys:
        return f"the scheduler enforces {right}, not {key}"
    return f"neither Kubernetes nor fastfit enforces {key}; write {right}"


def _resource(key: str) -> str:
    """Without `requests.` or `limits.`, however they are spelt."""
    side, _, rest = key.partition(".")
    return rest if "/" in rest and get_close_matches(side.lower(), ("requests", "limits"), 1, 0.75) else key


def _key_for(resource: str, settings: GpuSettings) -> str:
    names = settings.resources
    key = f"limits.{names.memory if resource == names.memory_percentage else resource}"
    return key if key in device_sources(settings).quota_keys else f"requests.{resource}"
