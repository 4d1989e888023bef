import copy

import pytest

from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata
from extender.scheduling.mutation import DEFAULT_SHARE, mutate
from extender.settings import Settings
from tests.e2e.builders import ASSIGNED_NODE, GPU, GPU_CORES, GPU_MEMORY, allocation, container, pod

PERCENT = "nvidia.com/gpumem-percentage"
PRIVILEGED = container("tools", securityContext={"privileged": True})


def mutated(manifest, namespace=None, claimed=False, **settings):
    before = copy.deepcopy(manifest)
    context = Metadata(name="team", **namespace or {}), convert(settings, Settings, "settings"), claimed
    result = mutate(manifest, *context).pod
    assert manifest == before
    assert mutate(result, *context).pod == result
    return result


def limits(manifest):
    return manifest["spec"]["containers"][0]["resources"]["limits"]


def variables(block):
    return [(each["name"], each["value"]) for each in block.get("env", ())]


@pytest.mark.parametrize(
    ("asked", "named", "routed"),
    [
        ({GPU: 1}, "default-scheduler", "fastfit"),
        ({GPU: 1}, "", "fastfit"),
        ({GPU: 1}, "hub-scheduler", "fastfit"),
        ({GPU: 1}, "volcano", "volcano"),
        ({"amd.com/gpu": 1}, "default-scheduler", "fastfit"),
        ({GPU: 0}, "default-scheduler", "default-scheduler"),
        ({}, "hub-scheduler", "hub-scheduler"),
        ({}, "hami-scheduler", "fastfit"),
    ],
)
def test_routing(asked, named, routed):
    result = mutated(
        pod("p", limits=asked, schedulerName=named), webhook={"otherSchedulers": ["hub-scheduler"]}
    )
    assert result["spec"]["schedulerName"] == routed


def test_a_claimed_pod_and_one_with_a_gpu_only_in_an_init_container_are_routed():
    assert mutated(pod("p", schedulerName="volcano"), claimed=True)["spec"]["schedulerName"] == "fastfit"
    early = pod("p", schedulerName="", initContainers=[container("init", limits={GPU_MEMORY: 100})])
    result = mutated(early)["spec"]
    assert (result["schedulerName"], result["initContainers"][0]["resources"]["limits"][GPU]) == (
        "fastfit",
        "1",
    )


@pytest.mark.parametrize("share", [GPU_MEMORY, PERCENT, GPU_CORES])
def test_a_share_gets_the_default_count(share):
    assert limits(mutated(pod("p", limits={share: 50}), gpu={"defaultCount": 2})) == {share: "50", GPU: "2"}


def test_exclusive_use_is_not_written_down():
    assert mutated(pod("p", gpus=1)) == pod("p", gpus=1)


@pytest.mark.parametrize(
    ("own", "asked", "factor", "added"),
    [
        (None, {}, 1, {GPU_MEMORY: "8192"}),
        (None, {}, 1000, {GPU_MEMORY: "9"}),
        ("25%", {}, 1, {PERCENT: "25"}),
        ("1Gi", {GPU_MEMORY: "500"}, 1, {}),
        (None, {PERCENT: "100"}, 1, {}),
    ],
)
def test_the_default_share(own, asked, factor, added):
    manifest = pod("p", gpus=1, limits=asked, annotations=own and {DEFAULT_SHARE: own})
    result = mutated(manifest, {"annotations": {DEFAULT_SHARE: "8Gi"}}, gpu={"memoryFactor": factor})
    assert limits(result) == {GPU: "1"} | asked | added


def test_variables_and_the_runtime_class():
    sees_all = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}]
    containers = [
        container("gpu", 100, limits={"nvidia.com/priority": 1}),
        container("cpu", env=sees_all),
        container("slice", limits={"nvidia.com/mig-1g.5gb": 1}),
    ]
    webhook = {"runtimeClassName": "nvidia", "corePolicy": "force", "hideCards": True}
    spec = mutated(pod("p", containers=containers), webhook=webhook)["spec"]
    assert spec["runtimeClassName"] == "nvidia"
    assert list(map(variables, spec["containers"])) == [
        [("CUDA_TASK_PRIORITY", "1"), ("GPU_CORE_UTILIZATION_POLICY", "force")],
        [("NVIDIA_VISIBLE_DEVICES", "none")],
        [],
    ]
    assert (
        mutated(pod("p", 100, runtimeClassName="own"), webhook=webhook)["spec"]["runtimeClassName"] == "own"
    )
    assert "runtimeClassName" not in mutated(pod("p"), webhook=webhook)["spec"]
    assert variables(mutated(pod("p"))["spec"]["containers"][0]) == []


@pytest.mark.parametrize("scheduler", ["fastfit", "volcano"])
def test_a_copied_allocation_is_stripped(scheduler):
    written = allocation("n1", "GPU-a,NVIDIA,1,0:;") | {"note": "kept"}
    copied = pod("p", 100, annotations=written, labels={ASSIGNED_NODE: "n1"}, schedulerName=scheduler)
    assert mutated(copied) == pod("p", 100, annotations={"note": "kept"}, schedulerName=scheduler)


@pytest.mark.parametrize("key", ["hami.io/webhook", "fastfit.dev/webhook"])
def test_the_opt_out_label(key):
    manifest = pod("p", 100, schedulerName="", nodeName="n1")
    assert mutated(manifest, {"labels": {key: "ignore"}}) == manifest
    manifest["metadata"]["labels"] = {key: "ignore"}
    assert mutated(manifest, claimed=True) == manifest


@pytest.mark.parametrize(
    "manifest",
    [
        pod("static", 100, nodeName="n1", annotations={"kubernetes.io/config.mirror": "x"}),
        pod("rocm", nodeName="n1", containers=[PRIVILEGED, container(limits={"amd.com/gpu": 1})]),
        pod("no-gpu", containers=[PRIVILEGED], annotations={DEFAULT_SHARE: "nonsense"}),
    ],
)
def test_pods_that_hamis_plugin_never_serves_are_not_refused(manifest):
    assert mutated(manifest) == manifest


@pytest.mark.parametrize(
    ("manifest", "fix"),
    [
        (pod("p", limits={GPU_MEMORY: "16Gi"}), "write 16384, with no suffix"),
        (pod("p", limits={PERCENT: 101}), "is over 100"),
        (pod("p", 100, nodeName="n1"), "nodeSelector on kubernetes.io/hostname"),
        (pod("p", 100, initContainers=[PRIVILEGED]), "'tools' is privileged"),
        (pod("p", gpus=1, annotations={DEFAULT_SHARE: "8192"}), "write it like 8Gi"),
        (pod("p", gpus=1, annotations={DEFAULT_SHARE: "8GB"}), "did you mean 8Gi"),
        (pod("p", gpus=1, annotations={DEFAULT_SHARE: "150%"}), "from 1% to 100%"),
        (pod("p", gpus=1, annotations={"fastfit.dev/min-card-memory": "24"}), "write it like 24Gi"),
        (pod("p", containers=[]), "no containers"),
        (pod("p", containers=[container(env="x")]), "container 'main'"),
        ({"spec": []}, "pod: Expected `object`"),
    ],
)
def test_refusals(manifest, fix):
    with pytest.raises(InvalidInputError, match=fix):
        mutated(manifest)
