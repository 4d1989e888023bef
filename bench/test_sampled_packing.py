"""What packing loses when kube-scheduler offers 100 nodes for each pod, and not all."""

import random
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import fmean

from bench.test_packing import traces  # noqa: F401
from extender.replay import experiment
from extender.replay.manifests import node_manifest, pod_manifest
from extender.runtime.api import Fastfit
from extender.scheduling.sampling import SMALLEST_SAMPLE


def sampled_replay(trace, seed):
    """Return the percent of GPU allocated, and the percent of placed pods that fitted outside their sample.

    Like kube-scheduler, it takes the next nodes that have the CPU and memory, going on where it left off.
    """
    nodes = [node_manifest(number, node) for number, node in enumerate(trace.nodes)]
    names = [each["metadata"]["name"] for each in nodes]
    free = {name: [node.millicores, node.memory_mib] for name, node in zip(names, trace.nodes, strict=True)}
    sizes = {name: node.card_mib for name, node in zip(names, trace.nodes, strict=True)}
    fit = Fastfit.load(nodes, clock=lambda: 0)
    at = allocated = placed = sent_on = 0
    for number, pod in enumerate(experiment.arrivals(trace, random.Random(seed))):
        sample = []
        for _ in names:
            at = (at + 1) % len(names)
            if free[names[at]][0] >= pod.millicores and free[names[at]][1] >= pod.memory_mib:
                sample.append(names[at])
                if len(sample) == SMALLEST_SAMPLE:
                    break
        manifest = pod_manifest(number, pod)
        if (node := fit.place(manifest, sample) or fit.place(manifest)) is None:
            continue
        fit.bind(manifest, node)
        free[node] = [free[node][0] - pod.millicores, free[node][1] - pod.memory_mib]
        allocated += pod.cards * (pod.card_mib or sizes[node])
        placed += 1
        if node not in sample:
            sent_on += 1
    return 100 * allocated / experiment.capacity(trace), 100 * sent_on / placed


def test_published_lists(traces, report):  # noqa: F811
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        whole = [pool.submit(experiment.replay, trace, "fragmentation", 0) for trace in traces.values()]
        sampled = [pool.submit(sampled_replay, trace, 0) for trace in traces.values()]
        allocated, sent_on = zip(*(job.result() for job in sampled), strict=True)
        losses = [job.result().allocated - each for job, each in zip(whole, allocated, strict=True)]
    report("packing under sampling: mean loss", fmean(losses), "points", at_most=0.2)
    report("packing under sampling: greatest loss", max(losses), "points")
    report("packing under sampling: pods sent on, mean", fmean(sent_on), "%")
    report("packing under sampling: pods sent on, most", max(sent_on), "%")
