"""DRA with the real kube-scheduler and kube-controller-manager. No driver runs: tests write the slices."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from extender.cluster.kinds import RESOURCE_CLAIM
from extender.model.decoding import convert
from extender.model.quantity import parse
from extender.scheduling.profile import own_config
from extender.settings import Settings
from tests.chart import helm
from tests.dra.objects import (
    HAMI,
    NVIDIA,
    allocated,
    claim,
    device_class,
    gpu_node,
    one_device_a_request,
    pod,
    request,
    template,
)
from tests.dra.support import Site
from tests.e2e import builders
from tests.e2e.api import ApiFailure
from tests.e2e.control_plane import DRA_GATES, has_dra
from tests.e2e.processes import wait_until
from tests.e2e.stack import refusal

ALLOCATING = {"dra": {"allocate": True}, "preemption": {"enabled": True}}
POLICIES = [
    None,
    {"default": "2Gi", "validRange": {"min": "2Gi", "max": "12Gi", "step": "1Gi"}},
    {"default": "4Gi", "validValues": ["4Gi", "8Gi"]},
]
SELECTORS = [
    "A.productName.lowerAscii().matches('^nvidia a[0-9]+$')",
    "A.cudaComputeCapability.isGreaterThan(semver('8.0.0-rc.1'))",
    "A.cudaComputeCapability.major() == 7 && A.cudaComputeCapability == semver('7.5.0+build')",
    "C.memory.compareTo(quantity('20G')) >= 0",
    "C.memory == quantity('16Gi')",
    "sign(C.memory.sub(quantity('16Gi'))) > 0 || C.memory.asInteger() < 0",
    "cel.bind(a, A, a.uuid.endsWith('-1'))",
    "['T4', 'L4'].exists(model, A.productName.contains(model))",
    "!has(device.attributes['other.example.com'].speed) && A.?missing.orValue(1) == 1",
]


@pytest.fixture(autouse=True)
def _only_with_dra():
    if not has_dra():
        pytest.skip("this Kubernetes has no resource.k8s.io/v1")


def create(api, *manifests):
    for each in manifests:
        api.create(each)
        if each["kind"] == "ResourceClaim" and "status" in each:
            api.patch(
                "ResourceClaim", each["metadata"]["name"], {"status": each["status"]}, subresource="status"
            )


def start_scheduler(start, kubeconfig, url="", settings=None, sample=False):
    """With no `url`, fastfit has no part in it."""
    settings = convert(settings or {}, Settings, "")
    config = own_config(url or "http://127.0.0.1:1", settings, str(kubeconfig), sample=sample)
    config |= {"podMaxBackoffSeconds": 1} | ({} if url else {"extenders": []})
    start.scheduler(json.dumps(config), DRA_GATES)


def node_of(api, name):
    return wait_until(lambda: api.get("Pod", name)["spec"].get("nodeName"), f"{name} to be bound")


def cards(server):
    nodes = server.http.get("/v1/nodes").raise_for_status().json()["nodes"]
    return {card["id"]: (card["usedMemoryMiB"], card["pods"]) for node in nodes for card in node["cards"]}


def as_the_chart_installs(api, control_plane, folder, settings, withheld=""):
    """Create the chart's account and its rights, but for those of one API group. Return its kubeconfig."""
    api.create(builders.namespace("fastfit"))
    # kube-scheduler's own role would give those rights back.
    values = {"settings": settings, "kubeScheduler": {"enabled": not withheld}}
    for (kind, name), each in helm.objects(values).items():
        if kind == "ClusterRole":
            each["rules"] = [rule for rule in each["rules"] if rule.get("apiGroups") != [withheld or None]]
        if kind in ("ServiceAccount", "ClusterRole", "ClusterRoleBinding") or name == "fastfit-devices":
            api.create(each)
    token = control_plane.token_for("fastfit", "fastfit")
    return control_plane.write_kubeconfig(folder / "account", {"token": token})


def random_case(name, chance):
    """A node whose cards are partly taken, a claim, and last a pod that may go only there."""
    driver = chance.choice((HAMI, HAMI, HAMI, NVIDIA))
    sizes = chance.choices((16384, 24576), k=chance.randint(1, 3))
    model, capability = chance.choice((("NVIDIA T4", "7.5.0"), ("NVIDIA A10", "8.6.0")))
    policy = {"policy": chance.choice((None, *POLICIES))} if driver == HAMI else {}
    made = gpu_node(name, driver, *sizes, model=model, capability=capability, **policy)
    for index in (index for index in range(len(sizes)) if chance.random() < 0.6):
        taken = {"memory": chance.choice(("4Gi", "12Gi")), "cores": chance.choice(("0", "60", "100"))}
        other = claim(f"{name}-{index}", request(driver))
        made.append(allocated(other, name, f"gpu-{index}", driver=driver, **(taken if policy else {})))
    where = [
        each.replace("A.", "A@.")
        .replace("A,", "A@,")
        .replace("C.", "C@.")
        .replace("A@", f"device.attributes['{driver}']")
        .replace("C@", f"device.capacity['{driver}']")
        for each in chance.sample(SELECTORS, chance.choice((0, 1)))
    ]
    mib = chance.choice((None, 1000, 4096, 4097, 12288, 20000))
    cores = chance.choice((None, 0, 0, 40, 41)) if policy else None
    wanted = [request(driver, mib, cores, chance.choice((1, 1, 1, 2)), where)]
    if chance.random() < 0.2:
        wanted.append(wanted[0] | {"name": "second"})
    return [*made, claim(name, *wanted), pod(name, name, nodeSelector={"kubernetes.io/hostname": name})]


def consumption(stored):
    results = stored["status"]["allocation"]["devices"]["results"]
    return {
        each["device"]: {name: parse(size) for name, size in each.get("consumedCapacity", {}).items()}
        for each in results
    }


@pytest.mark.parametrize("count", [60, pytest.param(300, marks=pytest.mark.slow)])
def test_fastfit_and_kube_schedulers_allocator_agree_on_what_fits(api, start, count):
    chance, classes = random.Random(count), [device_class(HAMI), device_class(NVIDIA)]
    cases = {f"n{number}": random_case(f"n{number}", chance) for number in range(count)}
    with ThreadPoolExecutor(8) as pool:
        safe = ([*made, one_device_a_request(wanted), waiting] for *made, wanted, waiting in cases.values())
        list(pool.map(lambda each: create(api, *each), [classes, *safe]))
    start_scheduler(start, api.kubeconfig)
    wait_until(lambda: all(p["spec"].get("nodeName") or refusal(p) for p in api.list("Pod")), "each verdict")
    theirs = {each["metadata"]["name"]: "nodeName" in each["spec"] for each in api.list("Pod")}
    ours = {}
    for name, (*made, waiting) in cases.items():
        waiting["spec"]["schedulerName"] = "fastfit-dra"
        site = Site(*classes, *made, waiting, dra={"allocate": True})
        ours[name] = not site.why_not(waiting)
        if ours[name] and theirs[name]:
            site.bind(name, name)
            written, real = map(
                consumption, (site.stored(RESOURCE_CLAIM, name), api.get("ResourceClaim", name))
            )
            assert all(written[device] == real[device] for device in written.keys() & real.keys()), name
    assert ours == theirs
    assert 0.25 < sum(theirs.values()) / count < 0.75


def test_claims_and_plain_requests_are_steered_and_counted(api, control_plane, start, tmp_path):
    account = as_the_chart_installs(api, control_plane, tmp_path, {})
    server = start.fastfit("gpu: {nodePolicy: binpack}", kubeconfig=account)
    create(api, device_class(HAMI, builders.GPU), *gpu_node("a", HAMI, 16384), *gpu_node("b", HAMI, 16384))
    create(api, *(claim(name, request(mib=4096, cores=0)) for name in "pq"))
    wait_until(lambda: len(cards(server)) == 2, "the cards")
    start_scheduler(start, account, server.url)
    create(api, pod("p", "p"), pod("q", "q"))
    packed = node_of(api, "p")
    assert node_of(api, "q") == packed
    api.create(builders.pod("plain", gpus=1))
    expected = {f"{packed}-0": (8192, ["default/p", "default/q"])}
    expected[f"{node_of(api, 'plain')}-0"] = 16384, ["default/plain"]
    wait_until(lambda: cards(server) == expected, "each claim to be charged")


@pytest.mark.slow
def test_an_account_that_may_not_read_them_works_without_the_cards(api, control_plane, start, tmp_path):
    account = as_the_chart_installs(api, control_plane, tmp_path, {}, withheld="resource.k8s.io")
    create(api, *gpu_node("a", HAMI, 16384), builders.node("b", [16384]))
    server = start.fastfit(kubeconfig=account)
    assert list(cards(server)) == ["GPU-b-0"]
    assert "resourceclaims" not in server.log


def test_fastfit_allocates_for_a_gang_preempts_and_is_the_only_allocator(api, control_plane, start, tmp_path):
    account = as_the_chart_installs(api, control_plane, tmp_path, ALLOCATING)
    create(api, device_class(HAMI), *gpu_node("a", HAMI, 16384, 16384), claim("other", request()))
    create(api, template("half", request(mib=8192, cores=0)), template("all", request()))
    api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100})
    path = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/other"

    def denied(subresource, body):
        try:
            api.request("PATCH", path + subresource, body, dryRun="All")
        except ApiFailure as failure:
            return "only fastfit" in str(failure)
        return False

    theft = {"status": allocated({}, "a", "gpu-0")["status"]}
    wait_until(lambda: denied("/status", theft), "the policy to act")
    assert denied("", {"metadata": {"annotations": {"fastfit.dev/allocated-for": "me"}}})
    server = start.fastfit(json.dumps(ALLOCATING), kubeconfig=account)
    start.controller_manager("resourceclaim-controller")
    start_scheduler(start, account, server.url, ALLOCATING)

    gang = {"labels": {"fastfit.dev/gang": "g"}, "annotations": {"fastfit.dev/gang-size": "2"}}
    create(api, *(pod(name, template="half", schedulerName="fastfit-dra", metadata=gang) for name in "pq"))
    assert node_of(api, "p") == node_of(api, "q") == "a"
    create(api, pod("low", template="all", schedulerName="fastfit-dra"))
    node_of(api, "low")
    create(api, pod("high", template="all", schedulerName="fastfit-dra", priorityClassName="high"))
    wait_until(lambda: "deletionTimestamp" in api.get("Pod", "low")["metadata"], "the victim's eviction")
    api.delete("Pod", "low")
    node_of(api, "high")

    given = {}
    for each in api.list("ResourceClaim"):
        for user in each["status"].get("reservedFor", ()):
            [given[user["name"]]] = consumption(each)
    assert given.keys() == {"p", "q", "high"} and given["p"] == given["q"] != given["high"]
    assert not any("deletionTimestamp" in each["metadata"] for each in api.list("Pod"))
    assert "missing permission" not in server.log
    # The API server reloads policies once a second, so the next test could still meet this one.
    api.delete("ValidatingAdmissionPolicyBinding", "fastfit-devices")
    wait_until(lambda: not denied("/status", theft), "the policy to end")


@pytest.mark.slow
@pytest.mark.parametrize("scheduler", ["fastfit", "fastfit-dra"])
def test_the_few_nodes_with_devices_are_found_when_kube_scheduler_samples(api, start, scheduler):
    settings = ALLOCATING if scheduler == "fastfit-dra" else {}
    api.create_all(builders.node(f"cpu-{number}") for number in range(300))
    create(
        api, device_class(HAMI, builders.GPU), *(o for name in "abcd" for o in gpu_node(name, HAMI, 16384))
    )
    create(api, *(claim(name, request()) for name in "pqrs"))
    server = start.fastfit(json.dumps(settings))
    start_scheduler(start, api.kubeconfig, server.url, settings, sample=True)
    gang = {"labels": {"fastfit.dev/gang": "g"}, "annotations": {"fastfit.dev/gang-size": "2"}}
    create(api, *(pod(name, name, schedulerName=scheduler, metadata=gang) for name in "pq"))
    taken = [node_of(api, name) for name in "pq"]
    create(
        api, pod("r", "r", schedulerName=scheduler), builders.pod("plain", gpus=1, schedulerName=scheduler)
    )
    assert sorted(taken + [node_of(api, name) for name in ("r", "plain")]) == list("abcd")
    create(api, pod("s", "s", schedulerName=scheduler))
    wait_until(lambda: refusal(api.get("Pod", "s")), "the fifth pod's refusal")
    start.controller_manager("resourceclaim-controller")
    freed = node_of(api, "r")
    api.delete("Pod", "r")
    assert node_of(api, "s") == freed
