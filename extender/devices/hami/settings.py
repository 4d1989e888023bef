"""fastfit's settings for a cluster that HAMi's scheduler served until now."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

from extender.devices.vendors.importing import VENDOR_BLOCKS, imported_vendors, vendor_notes
from extender.files.documents import read_documents
from extender.model.decoding import convert, decode
from extender.model.errors import InvalidInputError, quoted
from extender.model.objects import Shaped
from extender.settings import Settings
from extender.settings.gpu import CardPolicyName, PolicyName

_FILE = "device-config.yaml"
_PLUGIN_FILE = "config.json"
# From a key of HAMi's `nvidia` block to its place in the settings.
_PLACES = {
    "resourceCountName": ("gpu", "resources", "count"),
    "resourceMemoryName": ("gpu", "resources", "memory"),
    "resourceMemoryPercentageName": ("gpu", "resources", "memoryPercentage"),
    "resourceCoreName": ("gpu", "resources", "cores"),
    "resourcePriorityName": ("gpu", "resources", "priority"),
    "defaultMemory": ("gpu", "defaultMemory"),
    "defaultCores": ("gpu", "defaultCores"),
    "defaultGPUNum": ("gpu", "defaultCount"),
    "memoryFactor": ("gpu", "memoryFactor"),
    "overwriteEnv": ("webhook", "hideCards"),
    "gpuCorePolicy": ("webhook", "corePolicy"),
    "runtimeClassName": ("webhook", "runtimeClassName"),
}
# The policies are flags of HAMi's scheduler, with these defaults.
_POLICIES = {
    "nodePolicy": ("--node-scheduler-policy", "binpack", get_args(PolicyName)),
    "cardPolicy": ("--gpu-scheduler-policy", "spread", get_args(CardPolicyName)),
}


class Imported(NamedTuple):
    # The content of a settings file.
    settings: dict[str, Any]
    # What does not carry over.
    notes: list[str]


class _Container(Shaped, frozen=True):
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


class _Spec(Shaped, frozen=True):
    containers: tuple[_Container, ...] = ()


class _Template(Shaped, frozen=True):
    spec: _Spec = _Spec()


class _DeploymentSpec(Shaped, frozen=True):
    template: _Template = _Template()


class _Deployment(Shaped, frozen=True):
    spec: _DeploymentSpec = _DeploymentSpec()


class _NodeSettings(Shaped, frozen=True):
    enablegetpreferredallocation: bool = False


class _PluginSettings(Shaped, frozen=True):
    nodeconfig: tuple[_NodeSettings, ...] | None = None


def import_settings(documents: Sequence[Any]) -> Imported:
    """From HAMi's device ConfigMap, or the file in it, and if given its Deployment and plugin's ConfigMap."""
    objects = list(_flattened(documents))
    config = _device_config(objects)
    nvidia = config.get("nvidia", {})
    settings: dict[str, Any] = {"gpu": {}}
    notes = list(vendor_notes(config))
    for key, (*blocks, name) in _PLACES.items():
        # To HAMi, as to fastfit, a zero value is the same as none.
        if nvidia.get(key):
            holder = settings
            for block in blocks:
                holder = holder.setdefault(block, {})
            holder[name] = nvidia[key]
    if vendors := imported_vendors(config):
        settings["gpu"]["vendors"] = vendors
    if nvidia and not nvidia.get("defaultGPUNum"):
        notes.append(
            "defaultGPUNum is 0, but fastfit gives one card to a pod that names only memory or cores"
        )
    if any(node.enablegetpreferredallocation for node in _node_settings(objects)):
        settings["gpu"]["preferredAllocation"] = True
    flags = _flags(objects)
    for name, (flag, default, supported) in _POLICIES.items():
        known = [each for each in flags.get(flag, "").split(",") if each in supported]
        chosen = settings["gpu"][name] = known[0] if known else default
        if flag not in flags:
            notes.append(f"no Deployment with {flag} was given, so gpu.{name} is HAMi's default, {chosen}")
        elif flags[flag] != chosen:
            notes.append(f"{flag}={quoted(flags[flag])} is not supported, so gpu.{name} is {chosen}")
    convert(settings, Settings, "HAMi's settings do not carry over")
    return Imported(settings, notes)


def _flattened(documents: Sequence[Any]) -> Iterator[dict[str, Any]]:
    for each in documents:
        if isinstance(each, dict) and isinstance(each.get("items"), list):
            yield from (item for item in each["items"] if isinstance(item, dict))
        elif isinstance(each, dict):
            yield each


def _device_config(objects: list[dict[str, Any]]) -> dict[str, Any]:
    files = [each for each in objects if "kind" not in each]
    for each in objects:
        data = each.get("data")
        if isinstance(data, dict) and isinstance(data.get(_FILE), str):
            files += _flattened(read_documents(data[_FILE].encode(), _FILE))
    blocks = [each for each in files if _configures_devices(each)]
    if len(blocks) != 1:
        raise InvalidInputError(
            f"expected one {_FILE} with an `nvidia` block or another vendor's, found {len(blocks)}; "
            "give the output of "
            "`kubectl get -n kube-system configmap/hami-scheduler-device deployment/hami-scheduler -o yaml`"
        )
    return blocks[0]


def _configures_devices(file: dict[str, Any]) -> bool:
    if "nvidia" in file:
        return isinstance(file["nvidia"], dict)
    return not VENDOR_BLOCKS.isdisjoint(file)


def _node_settings(objects: list[dict[str, Any]]) -> Iterator[_NodeSettings]:
    for each in objects:
        data = each.get("data")
        # A whole namespace may be given, and other programs use that file name too.
        if isinstance(data, dict) and '"nodeconfig"' in (text := str(data.get(_PLUGIN_FILE))):
            yield from decode(text.encode(), _PluginSettings, _PLUGIN_FILE).nodeconfig or ()


def _flags(objects: list[dict[str, Any]]) -> dict[str, str]:
    flags = {}
    for each in objects:
        if each.get("kind") == "Deployment":
            for container in convert(each, _Deployment, "Deployment").spec.template.spec.containers:
                words = container.command + container.args
                for word, following in zip(words, (*words[1:], ""), strict=False):
                    name, equals, value = word.partition("=")
                    flags[name] = value if equals else following
    return flags
