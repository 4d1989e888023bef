"""The metrics that are counted as things happen. Those read from the ledger are in monitoring.py."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

# A filter takes a fraction of a millisecond, and a bind may wait two minutes for its node.
_VERB_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120)
_REQUEST_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10)


class Metrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.verb_seconds = Histogram(
            "fastfit_verb_duration_seconds",
            "Time to answer kube-scheduler, on the replica that decided.",
            ["verb"],
            buckets=_VERB_BUCKETS,
            registry=registry,
        )
        self.request_seconds = Histogram(
            "fastfit_request_duration_seconds",
            "Time to answer any other route.",
            ["route", "code"],
            buckets=_REQUEST_BUCKETS,
            registry=registry,
        )
        self.decisions = Counter(
            "fastfit_decisions",
            "Filter and place calls: Fits, or the reason for which most nodes failed.",
            ["reason"],
            registry=registry,
        )
        self.binds = Counter("fastfit_binds", "Binds: Bound, or why not.", ["reason"], registry=registry)
        self.refusals = Counter(
            "fastfit_refused_requests", "Requests that never reached a route.", ["reason"], registry=registry
        )
        self.forwarded = Counter("fastfit_forwarded_requests", "Passed on to the leader.", registry=registry)
        self.certificate_expiry = Gauge(
            "fastfit_certificate_expiry_timestamp_seconds",
            "When the TLS certificate ends; 0 without one.",
            registry=registry,
        )
