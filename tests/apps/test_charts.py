"""The shapes that the charts of Ollama, vLLM and JupyterHub render to, and the shipped example."""

import json
from pathlib import Path

import yaml

from extender.cluster.snapshot import read_snapshot
from tests.apps.support import World, nodes_of, reasons, thing, warned, workload
from tests.apps.test_trial import new_image
from tests.e2e.builders import node, pod

ROOT = Path(__file__).parents[2]


def hook(manifest, when):
    return manifest | {"metadata": manifest["metadata"] | {"annotations": {"helm.sh/hook": when}}}


def test_a_model_server_with_a_whole_card_a_claim_and_a_test_pod():
    gpu_taint = {"key": "nvidia.com/gpu", "effect": "NoSchedule"}
    spec = {
        "tolerations": [gpu_taint | {"operator": "Exists"}],
        "volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}],
        "affinity": None,
    }
    server = workload("server", gpus=1, pod=spec, spec={"strategy": {"type": "Recreate"}})
    claim = thing("PersistentVolumeClaim", "models", spec={"resources": {"requests": {"storage": "30Gi"}}})
    text = "---\n# Source: x\n---\n" + yaml.safe_dump_all([claim, server, hook(pod("test"), "test")])
    world = World(node("gpu", [24576], taints=[gpu_taint]), node("cpu"))
    answer = world.admit(manifests=text)
    assert nodes_of(answer) == ["gpu"]
    assert warned(answer, "claim models is not bound")
    world.run(server)
    assert world.admit(claim, new_image(server))["admitted"]


def test_an_engine_with_a_router_whose_strategy_surges():
    strategy = {"strategy": {"rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}}}
    engine = workload(
        "engine", gpus=2, cpu="6", memory="16Gi", pod={"runtimeClassName": "nvidia"}, spec=strategy
    )
    router = workload("router", cpu="400m")
    world = World(node("gpu", [24576] * 3), thing("RuntimeClass", "nvidia", "node.k8s.io/v1"))
    assert [len(each["cards"]) for each in world.admit(engine, router)["placements"]] == [2, 0]
    world.run(engine)
    assert reasons(world.admit(new_image(engine), router)) == ["NoSurgeRoom"]


def test_a_hub_with_pullers_hooks_and_placeholders_of_its_own_scheduler():
    placeholder = workload("placeholder", 2, memory="1G", kind="StatefulSet", pod={"schedulerName": "theirs"})
    world = World(node("a"), node("b"))
    answer = world.admit(
        workload("hub"),
        placeholder,
        hook(workload("puller", kind="DaemonSet"), "pre-install,pre-upgrade"),
        hook(workload("awaiter", kind="Job"), "pre-install,pre-upgrade"),
        thing("ConfigMap", "values", data={"limits": "nvidia.com/gpu: 1", "template": "{{ username }}"}),
        thing("PodDisruptionBudget", "hub", "policy/v1", spec={"maxUnavailable": 1}),
        reserve=True,
    )
    assert (len(answer["placements"]), answer["guaranteed"]) == (6, True)
    assert world.create(placeholder)["spec"]["schedulerName"] == "fastfit"


def test_the_example_is_admitted_on_the_demo_cluster():
    world = World(*read_snapshot(ROOT / "extender/runtime/demo.yaml"))
    request = json.loads((ROOT / "manifests/examples/app-admission.json").read_text())
    assert len(world.call("POST", "/v1/apps/admit", request)["placements"]) == 2
