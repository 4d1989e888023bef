"""The kinds that are known to make no pods. Any other might, so a yes says that it was left out."""

# Whole API groups: Kubernetes' own that have no workloads, and the add-ons that charts most often use.
_GROUPS = frozenset(
    (
        *("admissionregistration.k8s.io", "apiextensions.k8s.io", "apiregistration.k8s.io", "policy"),
        *("certificates.k8s.io", "coordination.k8s.io", "discovery.k8s.io", "flowcontrol.apiserver.k8s.io"),
        *("networking.k8s.io", "node.k8s.io", "rbac.authorization.k8s.io", "resource.k8s.io"),
        *("scheduling.k8s.io", "snapshot.storage.k8s.io", "storage.k8s.io", "fastfit.dev"),
        *("cert-manager.io", "external-secrets.io", "networking.istio.io", "security.istio.io"),
        *("traefik.containo.us", "traefik.io", "route.openshift.io", "kueue.x-k8s.io"),
        *("scheduling.run.ai", "scheduling.volcano.sh", "scheduling.x-k8s.io"),
    )
)
_KINDS = {
    "": (
        *("ConfigMap", "Endpoints", "Event", "Namespace", "Node", "PersistentVolume", "PodTemplate"),
        *("Secret", "Service", "ServiceAccount"),
    ),
    "apps": ("ControllerRevision",),
    "bitnami.com": ("SealedSecret",),
    # A Gateway gets pods of its own from some controllers.
    "gateway.networking.k8s.io": (
        "GatewayClass",
        "GRPCRoute",
        "HTTPRoute",
        "ReferenceGrant",
        "TCPRoute",
        "TLSRoute",
    ),
    "monitoring.coreos.com": ("PodMonitor", "Probe", "PrometheusRule", "ServiceMonitor"),
    # Olares: a database on a server that exists, and an entry in a directory.
    "apr.bytetrade.io": ("MiddlewareRequest",),
    "sys.bytetrade.io": ("ProviderRegistry",),
}


def makes_no_pods(group: str, kind: str) -> bool:
    return group in _GROUPS or kind in _KINDS.get(group, ())
