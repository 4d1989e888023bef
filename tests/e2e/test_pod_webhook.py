"""The pod webhook, as the real API server calls it."""

import json

import pytest

from tests.chart.helm import webhooks
from tests.e2e.api import ApiFailure
from tests.e2e.builders import ASSIGNED_NODE, GPU, GPU_MEMORY, allocation, container, namespace, node, pod
from tests.e2e.processes import wait_until
from tests.e2e.stack import scheduler_config

SETTINGS = {"webhook": {"otherSchedulers": ["hub-scheduler"], "hideCards": True}}


def stock(name, scheduler="default-scheduler", **options):
    return pod(name, schedulerName=scheduler, **options)


def test_pods_are_mutated_and_while_it_is_down_only_gpu_pods_are_refused(api, control_plane, start, plugin):
    server = start.fastfit(json.dumps(SETTINGS), tls=True)
    start.webhooks(server, "Mutating", webhooks("/webhooks/pods", settings=SETTINGS))
    start.scheduler(scheduler_config(server.url, control_plane.kubeconfig))
    api.create(node("n1", [16384]))
    api.create(namespace("charts", annotations={"fastfit.dev/default-gpu-memory": "4Gi"}))
    api.create(namespace("left-alone", labels={"hami.io/webhook": "ignore"}))

    copied = {"annotations": allocation("n9", "GPU-x,NVIDIA,1,0:;"), "labels": {ASSIGNED_NODE: "n9"}}
    made = [
        api.create(stock("chart", gpus=1, namespace="charts")),
        api.create(stock("notebook", "hub-scheduler", gpus=1, namespace="charts")),
        api.create(stock("old", "hami-scheduler", limits={GPU_MEMORY: 4096})),
        api.create(stock("copy", gpumem=4096, **copied)),
    ]
    for each in made:
        assert each["spec"]["schedulerName"] == "fastfit"
        assert each["spec"]["containers"][0]["resources"]["requests"] == {GPU: "1", GPU_MEMORY: "4096"}
        assert not each["metadata"].get("annotations") and not each["metadata"].get("labels")
    wait_until(lambda: len(plugin.started) == 4, "the four to share the card")
    assert {given["main"][0][:3] for given in plugin.given.values()} == {("GPU-n1-0", "NVIDIA", 4096)}

    plain = api.create(stock("plain"))["spec"]
    assert plain["schedulerName"] == "default-scheduler"
    assert plain["containers"][0]["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "none"}]
    with pytest.raises(ApiFailure, match="write 16384, with no suffix"):
        api.create(stock("wrong-unit", limits={GPU_MEMORY: "16Gi"}))

    server.kill()
    for refused in (
        stock("a", gpus=1),
        stock("b", limits={GPU_MEMORY: 1}),
        stock("c", "hub-scheduler", limits={"amd.com/gpu": 1}),
        stock("static", limits={"nvidia.com/mig-1g.5gb": 1}),
        stock("d", initContainers=[container("init", gpus=1)]),
    ):
        with pytest.raises(ApiFailure, match=r"failed calling webhook .*gpu-pods"):
            api.create(refused)
    for allowed in (
        stock("e", cpu="1"),
        stock("f", containers=[{"name": "bare", "image": "app"}]),
        stock("g", gpus=0),
        stock("h", "volcano", gpus=1),
        stock("i", gpus=1, labels={"fastfit.dev/webhook": "ignore"}),
        stock("j", gpus=1, namespace="left-alone"),
    ):
        assert api.create(allowed)["spec"]["schedulerName"] == allowed["spec"]["schedulerName"]
