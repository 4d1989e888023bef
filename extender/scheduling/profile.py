"""The KubeSchedulerConfiguration that sends pods through fastfit."""

import re
from collections.abc import Iterable
from copy import deepcopy
from typing import Any
from urllib.parse import urlsplit

from extender.devices import static_mig
from extender.devices.sources import device_sources
from extender.model.errors import InvalidInputError, quoted
from extender.settings import Settings

Config = dict[str, Any]

_API_VERSION = "kubescheduler.config.k8s.io/v1"
_KIND = "KubeSchedulerConfiguration"
# High enough that fastfit's ranking outweighs all built-in scores together.
_WEIGHT = 100
_DECIDING = {
    "filterVerb": "place",
    "prioritizeVerb": "prioritize",
    "preemptVerb": "preempt",
    "weight": _WEIGHT,
}
# Any bind wakes every waiting pod, and a try on all nodes is slow. One that is backing off is tried only when
# no other is ready, so a backoff that outlasts one try of them all keeps them out of the way. Older versions
# would wait it out.
_LONG_BACKOFF = {"podInitialBackoffSeconds": 20, "podMaxBackoffSeconds": 40}
_LONG_BACKOFF_SINCE = 34
OLDEST_MINOR = 30
# After a filter verb, this tells fastfit that an offer may be a sample.
SAMPLE_QUERY = "sample=true"
# The least that kube-scheduler accepts: 100 nodes, up to a cluster of 10,000.
_SAMPLE_PERCENT = 1


def minor_version(text: str) -> int:
    if found := re.fullmatch(r"v?1\.([0-9]{1,3})([-+.].*)?", text):
        return int(found[1])
    raise InvalidInputError(f"{quoted(text)} is not a Kubernetes version like 1.34")


def own_config(
    url: str,
    settings: Settings,
    kubeconfig: str | None = None,
    minor: int = OLDEST_MINOR,
    sample: bool = False,
) -> Config:
    """For a kube-scheduler that runs beside the cluster's own, and sends all of its pods to fastfit."""
    connection: Config = {"qps": 200, "burst": 400} | ({"kubeconfig": kubeconfig} if kubeconfig else {})
    deciding = _DECIDING | {"filterVerb": f"place?{SAMPLE_QUERY}"} if sample else _DECIDING
    return {
        "apiVersion": _API_VERSION,
        "kind": _KIND,
        "clientConnection": connection,
        "leaderElection": {"leaderElect": True, "resourceName": f"{settings.scheduler_name}-scheduler"},
        "percentageOfNodesToScore": _SAMPLE_PERCENT if sample else 100,
        **(_LONG_BACKOFF if minor >= _LONG_BACKOFF_SINCE and not sample else {}),
        "profiles": [_profile(name, settings) for name in settings.scheduler_names],
        # Bind has an entry of its own, because only it may wait long.
        "extenders": [_entry(url) | deciding | {"httpTimeout": "10s"}, _entry(url) | _binding(settings)],
    }


def overwritten_resources(config: Config) -> list[str]:
    """Return the resources that a merged configuration's profiles ask to ignore, in vain.

    Once an extender sets `ignoredByScheduler`, kube-scheduler replaces each profile's list with that one.
    """
    kept = {
        str(each.get("name"))
        for extender in config["extenders"]
        for each in _blocks(extender, "managedResources")
        if each.get("ignoredByScheduler")
    }
    lost = [
        name
        for profile in config["profiles"]
        for plugin in _blocks(profile, "pluginConfig")
        if plugin.get("name") == "NodeResourcesFit" and isinstance(plugin.get("args"), dict)
        for name in _names(plugin["args"], "ignoredResources")
        if name not in kept
    ]
    return list(dict.fromkeys(lost))


def merged_config(
    theirs: object, url: str, settings: Settings, kubeconfig: str | None = None, mig: Iterable[str] = ()
) -> Config:
    """Add fastfit to a user's configuration. Merging again changes nothing.

    `mig` are resources of static MIG, which kube-scheduler cannot match by a prefix.
    """
    config = _checked(theirs)
    if settings.dra.allocate:
        raise InvalidInputError(
            "dra.allocate needs a kube-scheduler of fastfit's own: a merged configuration sends it only pods "
            "with GPU limits, so pods with claims would be bound without their devices"
        )
    if kubeconfig:
        config["clientConnection"] = config.get("clientConnection", {}) | {"kubeconfig": kubeconfig}
    prefix = _entry(url)["urlPrefix"]
    others = [
        each for each in config.get("extenders", []) if str(each.get("urlPrefix")).rstrip("/") != prefix
    ]
    # An extender applies to every profile, so without this list all pods would stop when fastfit does.
    sources = device_sources(settings.gpu)
    taken = [each.get("name") for other in others for each in _blocks(other, "managedResources")]
    # A vendor that has an extender of its own stays with it.
    ceded = {
        name
        for vendor in sources.vendors.values()
        if any(name in taken for name in vendor.row.resources)
        for name in vendor.row.resources
    }
    ours_to_manage = [
        name for name in (*sources.count_resources, *sources.share_resources) if name not in ceded
    ]
    ours_to_manage += sorted({*mig, *_managed_instances(config, prefix)})
    managed = [{"name": name, "ignoredByScheduler": name in sources.optional} for name in ours_to_manage]
    # One entry serves all verbs here, since kube-scheduler lets only one manage a resource.
    ours = _entry(url) | _DECIDING | _binding(settings) | {"managedResources": managed}
    for each in others:
        if each.get("bindVerb"):
            raise InvalidInputError(
                f"the extender at {quoted(each.get('urlPrefix'))} already has a bindVerb; kube-scheduler "
                "allows one binder, and fastfit must be it, so remove that extender or its bindVerb"
            )
        for resource in _blocks(each, "managedResources"):
            if resource.get("name") in ours_to_manage:
                raise InvalidInputError(
                    f"the extender at {quoted(each.get('urlPrefix'))} manages {resource['name']}; "
                    "kube-scheduler allows one extender for each resource, so take it off that one's list"
                )
    # With no profile listed, kube-scheduler runs the default one; and a lone profile may leave out its name.
    profiles = config.get("profiles") or [{}]
    for profile in profiles:
        profile.setdefault("schedulerName", "default-scheduler")
    for name in settings.scheduler_names:
        if all(profile["schedulerName"] != name for profile in profiles):
            # A copy, because all profiles must sort their queue with the same plugin and arguments.
            profiles.append(deepcopy(profiles[0]) | {"schedulerName": name, "percentageOfNodesToScore": 100})
    config.setdefault("percentageOfNodesToScore", 100)
    return config | {"profiles": profiles, "extenders": [*others, ours]}


def _managed_instances(config: Config, prefix: str) -> list[str]:
    """The resources of static MIG that an earlier merge listed."""
    ours = [each for each in config.get("extenders", []) if str(each.get("urlPrefix")).rstrip("/") == prefix]
    names = [str(each.get("name")) for entry in ours for each in _blocks(entry, "managedResources")]
    return [name for name in names if static_mig.is_instance(name)]


def _profile(name: str, settings: Settings) -> Config:
    ignored = {"ignoredResources": list(device_sources(settings.gpu).unadvertised)}
    profile: Config = {"schedulerName": name, "pluginConfig": [{"name": "NodeResourcesFit", "args": ignored}]}
    if name == settings.dra_profile:
        profile["plugins"] = {"multiPoint": {"disabled": [{"name": "DynamicResources"}]}}
    return profile


def checked_url(url: str) -> str:
    """Return it as a prefix to which kube-scheduler can add a verb."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        sound = False
    if not sound or any(mark in "?#" or mark.isspace() for mark in url):
        raise InvalidInputError(f"--url: {quoted(url)} is not a URL like http://127.0.0.1:8888")
    return url.rstrip("/")


def _entry(url: str) -> Config:
    return {"urlPrefix": checked_url(url), "nodeCacheCapable": True, "ignorable": False}


def _binding(settings: Settings) -> Config:
    return {"bindVerb": "bind", "httpTimeout": f"{settings.scheduling.bind_timeout_seconds}s"}


def _checked(theirs: object) -> Config:
    if not isinstance(theirs, dict) or (theirs.get("apiVersion"), theirs.get("kind")) != (
        _API_VERSION,
        _KIND,
    ):
        raise InvalidInputError(f"expected one {_KIND} of {_API_VERSION}")
    config: Config = _without_nulls(theirs)
    _blocks(config, "profiles")
    _blocks(config, "extenders")
    if not isinstance(config.get("clientConnection", {}), dict):
        raise InvalidInputError("`clientConnection` must be a block of fields")
    return config


def _blocks(holder: Config, key: str) -> list[Config]:
    blocks = holder.get(key, [])
    if not isinstance(blocks, list) or not all(isinstance(each, dict) for each in blocks):
        raise InvalidInputError(f"`{key}` must be a list of blocks")
    return blocks


def _names(holder: Config, key: str) -> list[str]:
    names = holder.get(key, [])
    if not isinstance(names, list) or not all(isinstance(each, str) for each in names):
        raise InvalidInputError(f"`{key}` must be a list of names")
    return names


def _without_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _without_nulls(value) for key, value in data.items() if value is not None}
    return [_without_nulls(each) for each in data] if isinstance(data, list) else data
