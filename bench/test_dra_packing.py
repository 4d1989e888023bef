"""How much GPU is allocated through claims, by kube-scheduler's own allocator and by fastfit."""

import json
import os
import random
import time

from extender.model.decoding import convert
from extender.replay import experiment
from extender.replay.trace import generated_trace
from extender.scheduling.profile import own_config
from extender.settings import Settings
from tests.dra.objects import HAMI, claim, device_class, gpu_node, one_device_a_request, pod, request
from tests.e2e import builders
from tests.e2e.control_plane import DRA_GATES
from tests.e2e.processes import wait_until
from tests.e2e.programs import Programs
from tests.e2e.stack import refusal

# Of the trace's 120 nodes, every fifth is used. DRA_EVERY=1 takes them all.
EVERY = int(os.environ.get("DRA_EVERY", "5"))
SEED = int(os.environ.get("DRA_SEED", "0"))
FASTFIT = {"fastfit allocates": {"dra": {"allocate": True}}, "fastfit steers": {}}
BATCH = 50


def furnish(api, nodes):
    """One card to a slice: once a slice's first shared card is full, 1.34 refuses its others too."""
    objects = [device_class(HAMI)]
    for number, node in enumerate(nodes):
        name = f"node-{number:03}"
        _, *slices = gpu_node(name, HAMI, *[node.card_mib] * node.cards, model=node.model)
        objects += [builders.node(name, cpu=f"{node.millicores}m", memory=f"{node.memory_mib}Mi"), *slices]
    api.create_all(objects)


def start_scheduler(programs, kubeconfig, contender):
    """Return the name that pods give as their scheduler."""
    ours, settings = contender in FASTFIT, FASTFIT.get(contender, {})
    url = programs.fastfit(json.dumps(settings)).url if ours else "http://127.0.0.1:1"
    config = own_config(url, convert(settings, Settings, "settings"), str(kubeconfig), minor=34)
    if not ours:
        config["extenders"] = []
        config["profiles"][0]["pluginConfig"][0]["args"]["scoringStrategy"] = {"type": contender}
    programs.scheduler(json.dumps(config), DRA_GATES)
    return "fastfit-dra" if settings else "fastfit"


def submit(api, pods, scheduler):
    """Pods come in order, a batch at a time; those that are refused are then deleted."""

    def refused():
        time.sleep(0.2)
        waiting = api.list("Pod", "default", fieldSelector="spec.nodeName=")
        return [waiting] if all(map(refusal, waiting)) else None

    wanted = {f"pod-{number}": each for number, each in enumerate(pods)}
    claims = [claim(name, request(HAMI, p.card_mib, 0, p.cards)) for name, p in wanted.items() if p.cards]
    api.create_all(claims if scheduler == "fastfit-dra" else map(one_device_a_request, claims))
    for number, (name, each) in enumerate(wanted.items(), 1):
        manifest = pod(name, name, schedulerName=scheduler)
        resources = manifest["spec"]["containers"][0]["resources"]
        resources["requests"] = {"cpu": f"{each.millicores}m", "memory": f"{each.memory_mib}Mi"}
        if not each.cards:
            del manifest["spec"]["resourceClaims"], resources["claims"]
        api.create(manifest)
        if number % BATCH == 0 or number == len(pods):
            for waiting in wait_until(refused, "a batch to be bound or refused", 600)[0]:
                api.delete("Pod", waiting["metadata"]["name"])
    return [wanted[each["metadata"]["name"]] for each in api.list("Pod", "default")]


def test_packing_through_claims(control_plane, tmp_path_factory, report):
    trace = generated_trace()
    trace = trace._replace(nodes=trace.nodes[::EVERY])
    pods, allocated = experiment.arrivals(trace, random.Random(SEED)), {}
    title = f"packing through claims, {len(trace.nodes)} nodes"
    for contender in ("LeastAllocated", *FASTFIT, "MostAllocated"):
        programs = Programs(control_plane, tmp_path_factory.mktemp("packing"))
        try:
            furnish(control_plane.api, trace.nodes)
            bound = submit(
                control_plane.api, pods, start_scheduler(programs, control_plane.kubeconfig, contender)
            )
        finally:
            programs.close()
        control_plane.wipe()
        allocated[contender] = (
            100 * sum(each.cards * each.card_mib for each in bound) / experiment.capacity(trace)
        )
        report(f"{title}: {contender}", allocated[contender], "%")
    lead = allocated["fastfit allocates"] - allocated["LeastAllocated"]
    report(f"{title}: lead over kube-scheduler's default", lead, "points", at_least=5)
