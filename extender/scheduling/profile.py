"""The KubeSchedulerConfiguration that sends pods through fastfit."""

from typing import Any
from urllib.parse import urlsplit

from extender.gpu.asks import share_resources
from extender.gpu.counted import OTHER_RESOURCES
from extender.model.decoding import tidy
from extender.model.errors import InvalidInputError, quoted
from extender.settings import Settings

Config = dict[str, Any]

_API_VERSION = "kubescheduler.config.k8s.io/v1"
_KIND = "KubeSchedulerConfiguration"
# High enough that fastfit's ranking outweighs all built-in scores together.
_WEIGHT = 100


def own_config(url: str, settings: Settings, kubeconfig: str | None = None) -> Config:
    """For a kube-scheduler that runs beside the cluster's own, and sends all of its pods to fastfit."""
    connection: Config = {"qps": 200, "burst": 400} | ({"kubeconfig": kubeconfig} if kubeconfig else {})
    return {
        "apiVersion": _API_VERSION,
        "kind": _KIND,
        "clientConnection": connection,
        "leaderElection": {"leaderElect": True, "resourceName": f"{settings.scheduler_name}-scheduler"},
        "percentageOfNodesToScore": 100,
        "profiles": [_profile(name, settings) for name in settings.scheduler_names],
        "extenders": _extenders(url, settings, {}),
    }


def overwritten_resources(config: Config) -> list[str]:
    """Return the resources that a merged configuration's profiles ask to ignore, in vain.

    Once an extender sets `ignoredByScheduler`, kube-scheduler replaces each profile's list with that one.
    """
    kept = {
        each.get("name")
        for extender in config["extenders"]
        for each in _blocks(extender, "managedResources")
        if each.get("ignoredByScheduler")
    }
    return [
        name
        for profile in config["profiles"]
        for plugin in _blocks(profile, "pluginConfig")
        if plugin.get("name") == "NodeResourcesFit" and isinstance(plugin.get("args"), dict)
        for name in plugin["args"].get("ignoredResources", ())
        if name not in kept
    ]


def merged_config(theirs: object, url: str, settings: Settings, kubeconfig: str | None = None) -> Config:
    """Add fastfit to a user's configuration. Merging again changes nothing."""
    config = _checked(theirs)
    if kubeconfig:
        config["clientConnection"] = config.get("clientConnection", {}) | {"kubeconfig": kubeconfig}
    # An extender applies to every profile, so without this list all pods would stop when fastfit does.
    counted = dict.fromkeys((settings.gpu.resources.count, *OTHER_RESOURCES))
    shares = share_resources(settings.gpu)
    managed = [{"name": name, "ignoredByScheduler": name in shares} for name in (*counted, *shares)]
    ours = _extenders(url, settings, {"managedResources": managed})
    prefix = ours[0]["urlPrefix"]
    others = [
        each for each in config.get("extenders", []) if str(each.get("urlPrefix")).rstrip("/") != prefix
    ]
    for each in others:
        if each.get("bindVerb"):
            raise InvalidInputError(
                f"the extender at {quoted(each.get('urlPrefix'))} already has a bindVerb; kube-scheduler "
                "allows one binder, and fastfit must be it, so remove that extender or its bindVerb"
            )
    # With no profile listed, kube-scheduler runs the default one; and a lone profile may leave out its name.
    profiles = config.get("profiles") or [{}]
    for profile in profiles:
        profile.setdefault("schedulerName", "default-scheduler")
    if all(profile["schedulerName"] != settings.scheduler_name for profile in profiles):
        profiles.append({"schedulerName": settings.scheduler_name, "percentageOfNodesToScore": 100})
    config.setdefault("percentageOfNodesToScore", 100)
    return config | {"profiles": profiles, "extenders": others + ours}


def _profile(name: str, settings: Settings) -> Config:
    ignored = {"ignoredResources": list(share_resources(settings.gpu))}
    return {"schedulerName": name, "pluginConfig": [{"name": "NodeResourcesFit", "args": ignored}]}


def _extenders(url: str, settings: Settings, scope: Config) -> list[Config]:
    """Bind has an entry of its own, because only it may wait long."""
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        sound = False
    if not sound:
        raise InvalidInputError(f"--url: {quoted(url)} is not a URL like http://127.0.0.1:8888")
    common = {"urlPrefix": url.rstrip("/"), "nodeCacheCapable": True, "ignorable": False}
    deciding = {"filterVerb": "place", "prioritizeVerb": "prioritize", "preemptVerb": "preempt"}
    timeout = f"{settings.scheduling.bind_timeout_seconds}s"
    return [
        common | deciding | {"weight": _WEIGHT, "httpTimeout": "10s"} | scope,
        common | {"bindVerb": "bind", "httpTimeout": timeout} | scope,
    ]


def _checked(theirs: object) -> Config:
    if not isinstance(theirs, dict) or (theirs.get("apiVersion"), theirs.get("kind")) != (
        _API_VERSION,
        _KIND,
    ):
        raise InvalidInputError(f"expected one {_KIND} of {_API_VERSION}")
    config: Config = tidy(theirs)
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
