import copy

import pytest

from tests.apps.support import World, apart, workload
from tests.e2e.builders import node, quota

CONTAINER = ("spec", "template", "spec", "containers", 0)


def changed(manifest, path, value):
    result = holder = copy.deepcopy(manifest)
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return result


def web(*path_and_value):
    return {"manifests": [changed(workload("web"), path_and_value[:-1], path_and_value[-1])]}


@pytest.mark.parametrize(
    ("fields", "code", "text"),
    [
        ({}, 422, "`requirement`, `manifests` or both"),
        ({"requirement": {"memory": "4GB"}}, 422, "requirement.memory: '4GB' is not a quantity"),
        ({"requirement": {"cpu": -1}}, 422, "requirement.cpu: -1 is negative"),
        ({"requirement": {"cpu": ""}}, 422, "requirement.cpu"),
        ({"requirement": {"memroy": "4Gi"}}, 422, "memroy"),
        ({"requirements": {"cpu": 1}}, 422, "requirements"),
        ({"requirement": {"gpu": 4}}, 422, "count of cards"),
        ({"requirement": {"gpu": "1Pi"}}, 422, "requirement.gpu"),
        ({"requirement": {"gpu": "1Gi", "gpuType": "cpu"}}, 422, "requirement.gpuType"),
        ({"requirement": {"disk": "{{ .Values.disk }}"}}, 422, "requirement.disk"),
        ({"requirement": {}, "op": "remove"}, 422, "$.op"),
        ({"requirement": {}, "sharedServer": {"namespace": "default"}}, 422, "sharedServer.namespace"),
        ({"requirement": {}, "name": "../x"}, 422, "$.name"),
        ({"requirement": {}, "namespace": "a\n"}, 422, "$.namespace"),
        ({"manifests": [{"spec": {}}]}, 422, "manifests[0] has no `kind`"),
        ({"manifests": "kind: Pod\nspec: {{ toYaml .Values }}"}, 422, "line 2"),
        ({"manifests": "---\n# Source: empty.yaml\n"}, 422, "holds no objects"),
        (web("metadata", "namespace", "Team A"), 422, "metadata.namespace"),
        ({"manifests": [workload("web")] * 2}, 422, "Deployment/web is given twice"),
        ({"manifests": [{"kind": "Secret"}] * 5001}, 413, "5000 objects"),
        (web("kind", "deployment"), 422, "`kind: Deployment`"),
        (web("kind", "Deploymnet"), 422, "holds a pod template"),
        (web("apiVersion", "v1"), 422, "apiVersion: apps/v1"),
        (web("metadata", "name", "{{ .Release.Name }}"), 422, "unrendered template"),
        (web("spec", "replicas", 1_000_000), 413, "Deployment/web has 1000000 replicas"),
        (web("spec", "replicas", -1), 422, "spec.replicas"),
        (web("spec", "replicas", "{{ .Values.n }}"), 422, "spec.replicas"),
        (web("spec", "replica", 3), 422, "did you mean replicas?"),
        (web("spec", "selector", {"matchLabels": {"a": "b"}}), 422, "spec.selector"),
        (web("spec", "strategy", {"rollingUpdate": {"maxSurge": "some"}}), 422, "rollingUpdate"),
        (web(*CONTAINER, "image", "{{ .Values.image }}"), 422, "containers[0].image"),
        (web(*CONTAINER, "resource", {}), 422, "did you mean resources?"),
        (web(*CONTAINER, "limits", {"cpu": 1}), 422, "indented wrongly"),
        (web(*CONTAINER, "resources", {"limts": {}}), 422, "did you mean limits?"),
        (web(*CONTAINER, "resources", {"limits": {"memroy": 1}}), 422, "limits.memroy is not a resource"),
        (web(*CONTAINER, "resources", {"limits": {"memory": "4GB"}}), 422, "containers[0].resources.limits"),
        (web(*CONTAINER, "resources", {"limits": {"nvidia.com/gpumem": "4Gi"}}), 422, "its unit is MiB"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(fields, code, text):
    world = World(node("a", [8000]))
    answer = world.call("POST", "/v1/apps/admit", {"name": "chat", "reserve": True} | fields)
    assert answer["code"] == code
    assert text in answer["message"]
    assert (world.slots(), world.stored()) == ([], [])


def paths(value, prefix=()):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*prefix, key)
        if isinstance(inner, dict | list):
            yield from paths(inner, (*prefix, key))


def test_no_field_of_the_wrong_type_breaks_the_server():
    pod = apart("db") | {
        "runtimeClassName": "vm",
        "tolerations": [{"key": "k"}],
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "c"}}],
    }
    claims = [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}]
    sound = workload(
        "db", 1, 1000, cpu="1", kind="StatefulSet", pod=pod, spec={"volumeClaimTemplates": claims}
    )
    world = World(node("a", [8000]), quota("q", {"pods": "5"}), sound)
    for path in paths(sound):
        for value in (None, "x", 10**30, [None], {"x": []}):
            answer = world.admit(changed(sound, path, value), reserve=True)
            assert answer["code"] in (200, 400, 413, 422), (path, value)
