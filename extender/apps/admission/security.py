"""Pod Security: what a namespace's `enforce` level forbids. The rules follow the Pod Security Standards."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from msgspec import field

from extender.apps.manifests.workloads import Object
from extender.model.decoding import convert
from extender.model.errors import quoted
from extender.model.objects import Metadata, Port, Present, Shaped

LEVEL_LABEL = "pod-security.kubernetes.io/enforce"
VERSION_LABEL = f"{LEVEL_LABEL}-version"

# `latest` is the API server's own version: one of these minors, as far as the rules differ.
_LATEST = (30, 31, 32, 34, 35, 37)
_CAPABILITIES = frozenset(
    (
        *("AUDIT_WRITE", "CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "MKNOD", "NET_BIND_SERVICE"),
        *("SETFCAP", "SETGID", "SETPCAP", "SETUID", "SYS_CHROOT"),
    )
)
# These two give the minor version from which each is allowed.
_SYSCTLS = {
    "kernel.shm_rmid_forced": 0,
    "net.ipv4.ip_local_port_range": 0,
    "net.ipv4.ip_unprivileged_port_start": 0,
    "net.ipv4.ping_group_range": 0,
    "net.ipv4.tcp_syncookies": 0,
    "net.ipv4.ip_local_reserved_ports": 27,
    "net.ipv4.tcp_fin_timeout": 29,
    "net.ipv4.tcp_keepalive_intvl": 29,
    "net.ipv4.tcp_keepalive_probes": 29,
    "net.ipv4.tcp_keepalive_time": 29,
    "net.ipv4.tcp_rmem": 32,
    "net.ipv4.tcp_wmem": 32,
    "net.ipv4.tcp_notsent_lowat": 37,
    "net.ipv4.tcp_slow_start_after_idle": 37,
}
_SELINUX_TYPES = {
    "": 0,
    "container_t": 0,
    "container_init_t": 0,
    "container_kvm_t": 0,
    "container_engine_t": 31,
}
_VOLUME_FIELDS = frozenset(
    (
        *("name", "configMap", "csi", "downwardAPI", "emptyDir", "ephemeral", "image"),
        *("persistentVolumeClaim", "projected", "secret"),
    )
)
_PROFILES = ("RuntimeDefault", "Localhost")
_APPARMOR = "container.apparmor.security.beta.kubernetes.io/"
_POD_SECCOMP = "seccomp.security.alpha.kubernetes.io/pod"
_CONTAINER_SECCOMP = "container.seccomp.security.alpha.kubernetes.io/"


class _Profile(Shaped, frozen=True):
    type: str = ""


class _SeLinux(Shaped, frozen=True):
    type: str = ""
    user: str = ""
    role: str = ""


class _Capabilities(Shaped, frozen=True):
    add: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()


class _Windows(Shaped, frozen=True):
    host_process: bool = False


class _Security(Shaped, frozen=True):
    """A pod's or a container's."""

    privileged: bool = False
    allow_privilege_escalation: bool = True
    run_as_non_root: bool | None = None
    run_as_user: int | None = None
    proc_mount: str = "Default"
    capabilities: _Capabilities = _Capabilities()
    seccomp_profile: _Profile | None = None
    app_armor_profile: _Profile | None = None
    se_linux_options: _SeLinux = _SeLinux()
    windows_options: _Windows = _Windows()
    sysctls: tuple[Present, ...] = ()


class _Target(Shaped, frozen=True):
    host: str = ""


class _Handler(Shaped, frozen=True):
    http_get: _Target = _Target()
    tcp_socket: _Target = _Target()


class _Lifecycle(Shaped, frozen=True):
    post_start: _Handler = _Handler()
    pre_stop: _Handler = _Handler()


class _Container(Shaped, frozen=True):
    name: str = ""
    security_context: _Security = _Security()
    ports: tuple[Port, ...] = ()
    liveness_probe: _Handler = _Handler()
    readiness_probe: _Handler = _Handler()
    startup_probe: _Handler = _Handler()
    lifecycle: _Lifecycle = _Lifecycle()

    @property
    def handlers(self) -> tuple[_Handler, ...]:
        probes = self.liveness_probe, self.readiness_probe, self.startup_probe
        return *probes, self.lifecycle.post_start, self.lifecycle.pre_stop


class _Spec(Shaped, frozen=True):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    security_context: _Security = _Security()
    volumes: tuple[dict[str, Any], ...] = ()
    host_network: bool = False
    host_pid: bool = field(default=False, name="hostPID")
    host_ipc: bool = field(default=False, name="hostIPC")
    host_users: bool = True
    os: Present = Present()


class _Pod(Shaped, frozen=True):
    metadata: Metadata = field(default_factory=Metadata)
    spec: _Spec = _Spec()


class Violations(NamedTuple):
    # Such as "restricted:latest".
    policy: str = ""
    found: tuple[str, ...] = ()
    # False if some versions of the API server would let the pod in.
    certain: bool = False


def violations(template: Object, labels: Mapping[str, str]) -> Violations:
    """`labels` are the namespace's. As for the API server, one that makes no sense means the strictest."""
    level = labels.get(LEVEL_LABEL, "privileged")
    if level == "privileged":
        return Violations()
    pod, restricted = convert(template, _Pod, "pod"), level != "baseline"
    pinned = re.fullmatch(r"v1\.(0|[1-9][0-9]{0,3})", labels.get(VERSION_LABEL, ""))
    by_version = []
    for minor in [int(pinned[1])] if pinned else _LATEST:
        found = list(_baseline(pod, minor))
        if restricted:
            found += _restricted(pod.spec, minor)
        by_version.append(tuple(dict.fromkeys(found)))
    policy = f"{'restricted' if restricted else 'baseline'}:{pinned[0] if pinned else 'latest'}"
    if all(by_version):
        return Violations(policy, min(by_version, key=len), certain=True)
    return Violations(policy, max(by_version, key=len))


def _containers(spec: _Spec) -> list[tuple[str, _Container]]:
    return [(f"container {quoted(each.name)}", each) for each in spec.init_containers + spec.containers]


def _contexts(spec: _Spec) -> list[tuple[str, _Security]]:
    own = [(who, each.security_context) for who, each in _containers(spec)]
    return [("the pod", spec.security_context), *own]


def _in_user_namespace(spec: _Spec, minor: int) -> bool:
    return minor >= 35 and not spec.host_users


def _baseline(pod: _Pod, minor: int) -> Iterator[str]:
    spec = pod.spec
    shared = {"hostNetwork": spec.host_network, "hostPID": spec.host_pid, "hostIPC": spec.host_ipc}
    yield from (f"the pod sets {name}" for name, value in shared.items() if value)
    yield from (
        f"volume {quoted(each.get('name'))} is a hostPath" for each in spec.volumes if "hostPath" in each
    )
    for sysctl in spec.security_context.sysctls:
        if _SYSCTLS.get(sysctl.name, minor + 1) > minor:
            yield f"the pod sets the sysctl {quoted(sysctl.name)}"
    for who, container in _containers(spec):
        security = container.security_context
        if security.privileged:
            yield f"{who} is privileged"
        if added := sorted(set(security.capabilities.add) - _CAPABILITIES):
            yield f"{who} adds the capability {quoted(added[0])}"
        if any(port.host_port for port in container.ports):
            yield f"{who} uses a hostPort"
        if security.proc_mount != "Default" and not _in_user_namespace(spec, minor):
            yield f"{who} sets procMount"
        if minor >= 34 and any(each.http_get.host or each.tcp_socket.host for each in container.handlers):
            yield f"{who} names a host in a probe or a lifecycle hook"
    for who, security in _contexts(spec):
        selinux = security.se_linux_options
        if selinux.user or selinux.role or _SELINUX_TYPES.get(selinux.type, minor + 1) > minor:
            yield f"{who} sets its own seLinuxOptions"
        if security.windows_options.host_process:
            yield f"{who} sets hostProcess"
        if security.app_armor_profile and security.app_armor_profile.type not in _PROFILES:
            yield f"{who} needs an appArmorProfile of type RuntimeDefault or Localhost"
        if minor >= 19 and security.seccomp_profile and security.seccomp_profile.type not in _PROFILES:
            yield f"{who} needs a seccompProfile of type RuntimeDefault or Localhost"
    yield from (f"the annotation {quoted(key, 120)} lifts a profile" for key in _lifting(pod, minor))


def _lifting(pod: _Pod, minor: int) -> Iterator[str]:
    """The annotations that came before the fields for AppArmor and seccomp."""
    seccomp = {_POD_SECCOMP, *(_CONTAINER_SECCOMP + each.name for _, each in _containers(pod.spec))}
    for key, value in pod.metadata.annotations.items():
        if value == "runtime/default" or value.startswith("localhost/"):
            continue
        if key.startswith(_APPARMOR) and value:
            yield key
        if minor < 19 and key in seccomp and value != "docker/default":
            yield key


def _restricted(spec: _Spec, minor: int) -> Iterator[str]:
    for volume in spec.volumes:
        if other := sorted(volume.keys() - _VOLUME_FIELDS):
            yield f"volume {quoted(volume.get('name'))} is a {other[0][:60]}"
    if not _in_user_namespace(spec, minor):
        yield from _as_root(spec, minor)
    for who, container in _containers(spec):
        security = container.security_context
        if security.proc_mount != "Default":
            yield f"{who} sets procMount"
        if minor >= 25 and spec.os.name == "windows":
            continue
        if minor >= 8 and security.allow_privilege_escalation:
            yield f"{who} must set allowPrivilegeEscalation: false"
        if minor >= 19 and not (security.seccomp_profile or spec.security_context.seccomp_profile):
            yield f"{who} needs a seccompProfile of type RuntimeDefault or Localhost"
        if minor >= 22 and "ALL" not in security.capabilities.drop:
            yield f"{who} must drop ALL capabilities"
        if minor >= 22 and (added := sorted(set(security.capabilities.add) - {"NET_BIND_SERVICE"})):
            yield f"{who} adds the capability {quoted(added[0])}"


def _as_root(spec: _Spec, minor: int) -> Iterator[str]:
    for who, security in _contexts(spec):
        if security.run_as_non_root is False:
            yield f"{who} must set runAsNonRoot: true"
        if minor >= 23 and security.run_as_user == 0:
            yield f"{who} sets runAsUser: 0"
    for who, container in _containers(spec):
        if not (container.security_context.run_as_non_root or spec.security_context.run_as_non_root):
            yield f"{who} must set runAsNonRoot: true"
