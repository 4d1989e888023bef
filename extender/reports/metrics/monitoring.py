"""Counts the scheduler's decisions, and writes a scrape."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator
from importlib.metadata import version
from itertools import chain

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from extender.cluster.pacing import Pacer
from extender.core.core import Core
from extender.devices.sources import NVIDIA_METER
from extender.ledger.ledger import Ledger
from extender.ledger.quotas import NO_LIMIT
from extender.reports.metrics.cards import CardMetrics
from extender.reports.metrics.instruments import Metrics
from extender.scheduling.scheduler import Decision

_SLICE_SECONDS = 0.0003
_SAMPLES_PER_CHUNK = 40


class Monitoring:
    def __init__(self, core: Core) -> None:
        self.metrics = Metrics(core.registry)
        self._core = core
        self._cards = CardMetrics(core.ledger, core.settings.server.hami_metrics)
        self._fits = self.metrics.decisions.labels("Fits")
        core.scheduler.on_decision.append(self._decided)
        core.binder.on_outcome.append(lambda reason: self.metrics.binds.labels(reason).inc())

    async def scrape(self, leading: bool, terms: int) -> AsyncIterator[bytes]:
        """Prometheus's text format, in pieces, with the event loop free between them."""
        pacer = Pacer(seconds=_SLICE_SECONDS)
        process = ProcessCollector(registry=None)
        for family in chain(self._core.registry.collect(), process.collect(), self._state(leading, terms)):
            for chunk in _written(family):
                yield chunk
                await pacer.breathe()
        # Both replicas are scraped, and a dashboard's sums must count each card once.
        if leading:
            for source in (*self._core.sliced_metrics, self._cards.chunks, self._quotas):
                async for chunk in source():
                    yield chunk
                    await pacer.breathe()

    def _decided(self, decision: Decision) -> None:
        if decision.verdicts.fitting:
            self._fits.inc()
            return
        tally = (decision.sample or decision.verdicts).tally()
        commonest = decision.question.reason(max(tally, key=tally.__getitem__)).name if tally else "NoNodes"
        self.metrics.decisions.labels(commonest).inc()

    def _state(self, leading: bool, terms: int) -> Iterator[Metric]:
        core = self._core
        yield _gauges("fastfit_build_info", "The version.", "version", [(version("kube-fastfit"), 1)])
        yield GaugeMetricFamily("fastfit_leader", "This replica may grant capacity.", int(leading))
        yield CounterMetricFamily("fastfit_leader_terms", "Times that this replica took the lead.", terms)
        yield GaugeMetricFamily("fastfit_ready", "The ledger is whole.", int(not core.gate.why_not_ready()))
        yield GaugeMetricFamily("fastfit_nodes", "Nodes in the ledger.", len(core.ledger.nodes))
        yield GaugeMetricFamily("fastfit_pods", "Unfinished pods in the ledger.", len(core.ledger.pods))
        yield GaugeMetricFamily("fastfit_pending_pods", "Those with no node.", len(core.ledger.pending))
        held = Counter(dict.fromkeys(("provisional", "binding", "reserved"), 0))
        held.update(hold.kind for hold in core.ledger.holds)
        yield _gauges("fastfit_holds", "Promised, and not yet visible in the cluster.", "kind", held.items())
        lags: dict[str, float] = {}
        drifts: Counter[str] = Counter()
        for kind, informer in core.expected_informers():
            lags[kind.name] = max(lags.get(kind.name, 0), informer.lag)
            drifts[kind.name] += informer.drift
        yield _gauges(
            "fastfit_watch_lag_seconds", "Since a watch was last known to be current.", "kind", lags.items()
        )
        drift = CounterMetricFamily("fastfit_drift", "Objects that a relist corrected.", labels=["kind"])
        for kind in core.handlers:
            drift.add_metric([kind.name], drifts[kind.name])
        yield drift

    async def _quotas(self) -> AsyncIterator[bytes]:
        if self._core.settings.server.hami_metrics == "none":
            return
        ledger, labels, pacer = self._core.ledger, ["zone", "namespace", "quota_name"], Pacer()
        used = GaugeMetricFamily("hami_resource_quota_used", "MiB or cores.", labels=[*labels, "limit"])
        limits = GaugeMetricFamily("hami_resource_quota_limit", "MiB or cores.", labels=labels)
        with_quota = (namespace for namespace, _ in ledger.quotas.keys())  # noqa: SIM118 (not a dict)
        for namespace in {*ledger.gpu_namespaces(), *with_quota}:
            for resource, amount, limit in _quota_figures(ledger, namespace):
                used.add_metric(["vGPU", namespace, resource, str(limit or 0)], amount)
                if limit is not None:
                    limits.add_metric(["vGPU", namespace, resource], limit)
            await pacer.breathe()
        for chunk in chain(_written(used), _written(limits)):
            yield chunk


class _Only(Collector):
    def __init__(self, family: Metric) -> None:
        self._family = family

    def collect(self) -> Iterable[Metric]:
        return [self._family]


def _written(family: Metric) -> Iterator[bytes]:
    samples = [each for each in family.samples if not each.name.endswith("_created")]
    for start in range(0, len(samples), _SAMPLES_PER_CHUNK):
        part = Metric(family.name, family.documentation, family.type)
        part.samples = samples[start : start + _SAMPLES_PER_CHUNK]
        text = generate_latest(_Only(part))
        # The HELP and TYPE lines may come only once.
        yield text.split(b"\n", 2)[2] if start else text


def _gauges(name: str, text: str, label: str, values: Iterable[tuple[str, float]]) -> Metric:
    family = GaugeMetricFamily(name, text, labels=[label])
    for key, value in values:
        family.add_metric([key], value)
    return family


def _quota_figures(ledger: Ledger, namespace: str) -> Iterator[tuple[str, int, int | None]]:
    """Each resource with its use and limit. Another vendor's are left out while they have neither."""
    for meter, terms in ledger.sources.meters.items():
        used, limit = ledger.gpu_used(namespace, meter), ledger.quotas.limit(namespace, meter)
        if meter == NVIDIA_METER or any(used) or limit != NO_LIMIT:
            yield from (row for row in zip((terms.memory, terms.cores), used, limit, strict=True) if row[0])
