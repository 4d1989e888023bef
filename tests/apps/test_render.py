import pytest

from extender.model.errors import InvalidInputError
from tests.apps.support import World, nodes_of
from tests.e2e.builders import node

SETTINGS = {
    "overcommit": {"default": {"cpu": 2}, "dev": {"cpu": 10, "memory": 2}, "test": {"cpu": 3, "memory": 3}},
    "render": {"envPrefix": "APP", "clusterInfo": {"STORAGE": "/mnt/data"}, "localStorageClass": "local"},
}


def service(cpu="1", memory="512Mi", gpu=None, **fields):
    return {"image": "postgres:17", "resources": {"cpu": cpu, "memory": memory, "gpu": gpu}} | fields


def group(*services, **fields):
    return {"name": "db", "namespace": "default", "services": services or [service()]} | fields


def rendered(body, settings=SETTINGS):
    return World(**settings).call("POST", "/v1/workloads/render", body)


def pod_spec(body, settings=SETTINGS):
    return rendered(body, settings)["manifests"][0]["spec"]["template"]["spec"]


def test_a_group_becomes_a_stateful_set_that_an_unlabelled_cluster_admits():
    body = group(*[service(cmd="exec postgres", ports=[5432], gpu="4Gi")] * 2, annotations={"a/b": "c"})
    stateful, headless = rendered(body)["manifests"]
    spec, template = stateful["spec"], stateful["spec"]["template"]
    assert (spec["replicas"], spec["revisionHistoryLimit"], spec["serviceName"]) == (2, 3, "db")
    assert (template["spec"]["enableServiceLinks"], template["metadata"]["annotations"]) == (
        False,
        {"a/b": "c"},
    )
    assert template["spec"]["containers"][0]["command"] == ["sh", "-c", "exec postgres"]
    assert (headless["spec"]["clusterIP"], headless["spec"]["selector"]) == (
        "None",
        template["metadata"]["labels"],
    )
    answer = World(node("a", [8192]), node("b", [4096])).admit(stateful, headless)
    assert (nodes_of(answer), answer["warnings"]) == (["a", "b"], [])


@pytest.mark.parametrize(
    ("fields", "cpu", "requests"),
    [
        ({"workspace": "DEV"}, "1", {"cpu": "100m", "memory": "256Mi"}),
        ({"workspace": "test"}, "1", {"cpu": "334m", "memory": "178956970"}),
        ({"workspace": "test"}, 2.1, {"cpu": "700m", "memory": "178956970"}),
        ({"workspace": "staging"}, "1", {"cpu": "500m", "memory": "512Mi"}),
        ({"workspace": "prod"}, "0.1", {"cpu": "50m", "memory": "512Mi"}),
        ({"workspace": "dev", "cpuRatio": 1.4}, "700m", {"cpu": "500m", "memory": "256Mi"}),
    ],
)
def test_requests_are_divided_exactly(fields, cpu, requests):
    resources = pod_spec(group(service(cpu), **fields))["containers"][0]["resources"]
    assert resources["requests"] == requests
    assert resources["limits"]["memory"] == "512Mi"


def test_variables_come_in_a_stable_order():
    members = [service(ports=[80, 81], env={"ROLE": role, "A": 1}) for role in ("primary", "replica")]
    env = pod_spec(group(*members, workspace="dev"))["containers"][0]["env"]
    assert [f"{e['name']}={e.get('value') or e['valueFrom']['fieldRef']['fieldPath']}" for e in env] == [
        *("IS_K8S=true", "SELF_PORT=80", "SELF_PORT0=80", "SELF_PORT1=81", "POD_IP=status.podIP"),
        *(
            "HOST_IP=status.hostIP",
            "SELF_HOST=status.podIP",
            "POD_NAME=metadata.name",
            "POD_UUID=metadata.uid",
        ),
        *("APP_NAMESPACE=default", "APP_CPU_ORIGIN=1", "APP_CPU_REQUEST=0.1", "APP_CPU_LIMIT=1"),
        *("APP_MEM_ORIGIN=512", "APP_MEM_REQUEST=256", "APP_MEM_LIMIT=512"),
        *("A=1", "N0_A=1", "N0_ROLE=primary", "N1_A=1", "N1_ROLE=replica"),
    ]


def binds(*pairs):
    return service(binds=[{"hostPath": host, "containerPath": inside} for host, inside in pairs])


def test_binds_become_host_paths_and_claims():
    body = group(binds(("", "/skipped"), ("{{.STORAGE}}/db", "/data"), ("wal_log", "/wal"), ("/x", "")))
    spec = rendered(body)["manifests"][0]["spec"]
    pod = spec["template"]["spec"]
    assert pod["volumes"] == [{"name": "hostpath-1", "hostPath": {"path": "/mnt/data/db"}}]
    assert [each["name"] for each in pod["containers"][0]["volumeMounts"]] == ["hostpath-1", "wal-log"]
    (claim,) = spec["volumeClaimTemplates"]
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]) == (
        "local",
        {"requests": {"storage": "10Gi"}},
    )


@pytest.mark.parametrize(
    ("check", "handler", "failures"),
    [
        ({}, "tcpSocket", 28),
        ({"exec": "true", "duration": 600}, "exec", 40),
        ({"exec": "true", "http": {"port": 80}}, "httpGet", 28),
    ],
)
def test_probes(check, handler, failures):
    container = pod_spec(group(service(ports=[80], healthCheck=check)))["containers"][0]
    live, ready = container["livenessProbe"], container["readinessProbe"]
    assert live[handler] == ready[handler]
    assert (live["failureThreshold"], live["periodSeconds"], ready["failureThreshold"]) == (failures, 15, 3)
    assert "livenessProbe" not in pod_spec(group())["containers"][0]


def test_node_rules_come_from_the_settings_unless_a_host_is_named():
    settings = {"render": {"nodeAffinity": [{"key": "example.com/{workspace}", "operator": "Exists"}]}}
    world = World(node("a"), node("b", labels={"example.com/dev": ""}))
    assert nodes_of(world.admit(*rendered(group(workspace="Dev"), settings)["manifests"])) == ["b"]
    assert nodes_of(world.admit(*rendered(group(host="a"), settings)["manifests"])) == ["a"]


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (group(service(), service(image="other")), "services[1].image differs"),
        (group(service(), service("2")), "services[1].resources differs"),
        (group(service(), service(cmd="other")), "services[1].cmd differs"),
        (group(service("0.0995")), "under 0.1"),
        (group(service(memory="4GB")), "services[0].resources.memory"),
        (group(service(gpu=1)), "count of cards"),
        (group(service(port=[80])), "port"),
        (group(cpuRatio=0.5), "cpuRatio"),
        (group(services=[]), "services"),
        (group(binds(("{{.NOPE}}/x", "/x"))), "no key 'NOPE'"),
        (group(binds(("{{ printf }}", "/x"))), "binds[0].hostPath"),
        (group(binds(("{{.STORAGE}}/../etc", "/x"))), "'..'"),
        (group(binds(("a_b", "/x"), ("a-b", "/y"))), "binds[1].hostPath"),
    ],
)
def test_a_bad_group_is_refused(body, text):
    answer = rendered(body)
    assert answer["code"] == 422
    assert text in answer["message"]


def test_a_ratio_under_one_is_refused_in_the_settings():
    with pytest.raises(InvalidInputError, match=r"overcommit\.dev\.memory"):
        World(overcommit={"dev": {"memory": 0.5}})
