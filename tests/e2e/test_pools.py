"""Capsule's scenarios and the public reports, with the quota controller and the garbage collector running.

One fastfit serves all of them. Each test has a pool and namespaces of its own.
"""

import asyncio
import contextlib
import re
import subprocess

import pytest
import yaml

from extender.cluster.live import connect
from extender.core.core import Core, until
from extender.pools.service import Pools
from extender.settings import Settings
from tests.apps.support import workload
from tests.chart.helm import webhooks
from tests.e2e.api import ApiFailure
from tests.e2e.builders import namespace, node, placed_pod, pod
from tests.e2e.pool_site import Site
from tests.e2e.processes import ROOT, TIMEOUT, tool, wait_until
from tests.e2e.programs import Programs
from tests.pools import support
from tests.pools.support import CPU, CPU_LIMIT, GPUMEM, MEMORY, MEMORY_LIMIT, RELEASE, condition

USUAL = {CPU: "2", CPU_LIMIT: "2", MEMORY: "2Gi", MEMORY_LIMIT: "2Gi"}
# The webhooks skip objects with this label, as they skip all while they are down.
UNGUARDED = {"unguarded": "true"}
ALLOCATED, SHORT, QUEUED = "NoExhaustions", "PoolExhausted", "QueueExhausted"
WRITES = r"^(POST|PUT|PATCH|DELETE) .*/(resourcepool|resourcequota)"


@pytest.fixture(scope="module")
def rig(_shared_control_plane, tmp_path_factory):
    programs, api = (
        Programs(_shared_control_plane, tmp_path_factory.mktemp("pools")),
        _shared_control_plane.api,
    )
    try:
        programs.api, programs.faults = api, programs.proxy()
        server = programs.server = programs.fastfit(kubeconfig=programs.faults.kubeconfig, tls=True)
        wait_until(lambda: "pools are idle" in server.log, "fastfit to miss the CRDs")
        for name in ("resourcepools", "resourcepoolclaims", "apps"):
            api.create(yaml.safe_load((ROOT / f"manifests/crds/{name}.yaml").read_text()))
        programs.controller_manager("resourcequota", "garbagecollector")
        skip = {"objectSelector": {"matchExpressions": [{"key": "unguarded", "operator": "DoesNotExist"}]}}
        shipped = webhooks("/webhooks/resourcepools", "/webhooks/resourcepoolclaims")
        hooks = [each | skip | {"failurePolicy": "Fail"} for each in shipped]
        programs.webhooks(server, "Validating", hooks)
        yield programs
    finally:
        programs.close()
        _shared_control_plane.wipe()


def refused(words):
    return pytest.raises(ApiFailure, match=re.escape(words))


def test_without_the_crds_it_says_so_once(rig):
    Site(rig, USUAL).until_used(CPU, "0")
    assert rig.server.log.count("pools are idle") == 1


def test_a_claim_under_a_reservation_is_in_use(rig):
    site = Site(rig, USUAL)
    site.claim("a/x", {CPU: "1"}, ALLOCATED)
    site.until_quota("a", {CPU: "1"})
    rig.api.create(node("for-a-reservation"))
    body = {
        "name": "chat",
        "namespace": site.at("a"),
        "reserve": True,
        "manifests": [workload("web", cpu="1")],
    }
    wait_until(lambda: rig.server.http.post("/v1/apps/admit", json=body).is_success, "the reservation")
    with refused("in use by a reservation"):
        site.delete("a/x")
    assert rig.server.http.delete(f"/v1/apps/{site.at('a')}/chat").is_success
    site.delete("a/x")
    rig.api.delete("Node", "for-a-reservation")


def test_scenarios_1_to_3_claims_defaults_and_a_namespace_that_leaves(rig):
    site = Site(rig, USUAL)
    site.claim("a/x", {MEMORY_LIMIT: "128Mi"}, ALLOCATED)
    site.claim("b/y", {MEMORY_LIMIT: "512Mi"}, ALLOCATED)
    site.claim("c/z", {MEMORY_LIMIT: "10Gi"}, SHORT)
    allocation = site.pool()["status"]["allocation"]
    assert (allocation["used"][MEMORY_LIMIT], allocation["available"][MEMORY_LIMIT]) == ("640Mi", "1408Mi")
    assert rig.server.http.get(f"/v1/pools/{site.name}").json()["allocation"] == allocation
    wait_until(lambda: "Allocated" in [each["reason"] for each in rig.api.list("Event", site.at("a"))])

    site.edit_pool(defaults={MEMORY_LIMIT: "1Gi"})
    for team, size in zip("abc", ("1152Mi", "1536Mi", "1Gi"), strict=True):
        site.until_quota(team, {MEMORY_LIMIT: size})
    site.until_used(MEMORY_LIMIT, "640Mi")

    rig.api.patch("Namespace", site.at("b"), {"metadata": {"labels": {"pool": None}}})
    wait_until(lambda: site.quota("b") is None, "the quota to go")
    site.until_used(MEMORY_LIMIT, "128Mi")
    assert "does not select" in site.until("b/y", "Failed", "Ready")["message"]


def test_scenario_4_defaults_zero_and_a_quota_that_is_edited_or_deleted(rig):
    site, zeros = Site(rig, USUAL, defaultsZero=True), dict.fromkeys(USUAL, "0")
    site.until_quota("a", zeros)
    name, right = f"fastfit-pool-{site.name}", site.quota("a")["metadata"]
    edit = {"metadata": {"labels": None, "ownerReferences": None}, "spec": {"hard": {CPU: "9", "pods": "1"}}}
    rig.api.patch("ResourceQuota", name, edit, site.at("a"))
    site.until_quota("a", zeros)
    assert site.quota("a")["metadata"]["ownerReferences"] == right["ownerReferences"]
    rig.api.delete("ResourceQuota", name, site.at("a"))
    site.until_quota("a", zeros)


def test_scenario_5_and_report_9_an_unordered_pool_reaches_every_waiter(rig):
    site = Site(rig, USUAL)
    site.claim("a/c1", {CPU: "4"}, SHORT)
    site.claim("b/c2", {CPU: "2", MEMORY: "1Gi"}, ALLOCATED)
    assert site.pool()["status"]["exhaustions"] == {CPU: {"available": "0", "requesting": "4"}}
    for name in ("a/c3", "a/c4", "a/c5"):
        site.claim(name, {MEMORY: "2Gi"}, SHORT)
    site.claim("c/c6", {MEMORY: "1Gi"}, ALLOCATED)


def test_scenario_6_and_report_8_an_ordered_pool_queues_by_resource(rig):
    """Capsule's amounts on top of a claim of 2, so that A and B are not larger than the whole pool."""
    site = Site(rig, USUAL | {CPU: "4", CPU_LIMIT: "4"}, orderedQueue=True)
    site.claim("a/c0", {CPU: "2", CPU_LIMIT: "2"}, ALLOCATED)
    site.claim("a/c1", {CPU: "4"}, SHORT)
    site.claim("b/c2", {CPU_LIMIT: "4"}, SHORT)
    site.claim("c/c3", {CPU: "2", CPU_LIMIT: "2"}, QUEUED)
    assert site.get("c/c3")["status"]["position"] == 3
    site.claim("c/c4", {MEMORY: "1Gi"}, ALLOCATED)
    site.edit_pool(quota={"hard": {CPU: "6", CPU_LIMIT: "6"}})
    for name, reason in ("a/c1", ALLOCATED), ("b/c2", ALLOCATED), ("c/c3", SHORT):
        site.until(name, reason)


def test_scenario_6_as_written_lets_the_third_claim_past_two_that_exceed_the_pool(rig):
    site = Site(rig, USUAL, orderedQueue=True)
    site.claim("a/c1", {CPU: "4"}, SHORT)
    site.claim("b/c2", {CPU_LIMIT: "4"}, SHORT)
    site.claim("c/c3", {CPU: "2", CPU_LIMIT: "2"}, ALLOCATED)
    assert "larger than the whole pool" in site.until("a/c1", "Failed", "Ready")["message"]


def test_scenario_7_and_report_2_growing_keeps_what_it_has(rig):
    site = Site(rig, {CPU: "10"})
    site.claim("a/x", {CPU: "5"}, ALLOCATED)
    for size, reason in ("8", ALLOCATED), ("55", SHORT), ("8", ALLOCATED):
        site.resize("a/x", {CPU: size})
        site.until("a/x", reason)
        assert site.pool()["status"]["allocation"]["available"] == {CPU: "2"}
    site.use("a/x", "100m")
    site.resize("a/x", {CPU: "9"})
    site.until_used(CPU, "9")
    with refused("cannot be shrunk: its requests.cpu=9 is in use by pod web"):
        site.resize("a/x", {CPU: "8"})
    with refused("cannot be moved"):
        site.edit("a/x", {"spec": {"pool": "other"}})


def test_scenario_8_a_pool_cannot_shrink_below_its_claims(rig):
    site = Site(rig, USUAL)
    site.claim("a/x", {MEMORY: "1Gi"}, ALLOCATED)
    site.edit_pool(quota={"hard": {MEMORY: "1Gi", CPU: None}})
    for size in ("10Mi", "0", None):
        with refused("below what is claimed: requests.memory=1Gi"):
            site.edit_pool(quota={"hard": {MEMORY: size}})
    with refused("'cpus' is not a resource"):
        site.edit_pool(quota={"hard": {"cpus": "1"}})


@pytest.mark.parametrize("delete_bound", [False, True])
def test_scenario_9_deleting_a_pool(rig, delete_bound):
    site = Site(rig, USUAL, deleteBoundResources=delete_bound)
    site.claim("a/x", {CPU: "2"}, ALLOCATED)
    site.claim("b/y", {CPU: "2"}, SHORT)
    site.use("a/x", "1")
    rig.api.delete("ResourcePool", site.name)
    wait_until(lambda: site.pool() is None, "the pool to go")
    assert [site.quota(team) for team in "abc"] == [None] * 3
    assert site.until("b/y", "Failed", "Ready")["message"] == f"there is no pool {site.name}"
    assert (site.get("a/x") is None) == delete_bound


def test_scenario_10_a_pool_is_chosen(rig):
    site = Site(rig, {CPU: "2"})
    memory = support.pool({MEMORY: "2Gi"}, site.name)
    rig.api.create(memory | {"metadata": {"name": "memory"}})
    for name, wants in (
        ("a/cpu", {CPU: 1}),
        ("a/memory", {MEMORY: "1Gi"}),
        ("a/disk", {"requests.storage": 1}),
    ):
        rig.api.create(support.claim(site.at(name), wants, ""))
    for name, chosen in ("a/cpu", site.name), ("a/memory", "memory"):
        site.until(name, ALLOCATED)
        assert site.get(name)["spec"]["pool"] == chosen
    assert "requests.storage" in site.until("a/disk", "Failed", "Ready")["message"]
    assert "pool" not in site.get("a/disk")["spec"]


def test_report_1_what_is_consumed_is_not_spent_twice(rig):
    site = Site(rig, {CPU: "4"})
    site.claim("a/x", {CPU: "4"}, ALLOCATED)
    site.use("a/x", "3")
    with refused("cannot be deleted: its requests.cpu=4 is in use by pod web"):
        site.delete("a/x")
    site.edit("a/x", {"metadata": {"labels": UNGUARDED}})
    site.delete("a/x")
    site.until_used(CPU, "3")
    site.claim("b/y", {CPU: "4"}, SHORT)
    site.until_quota("a", {CPU: "0"})
    rig.api.delete("Pod", "web", site.at("a"))
    site.until("b/y", ALLOCATED)


def test_report_3_a_release_is_honoured_or_explained(rig):
    site = Site(rig, {CPU: "4"})
    site.claim("a/x", {CPU: "4"}, ALLOCATED)
    site.claim("b/y", {CPU: "4"}, SHORT)
    site.use("a/x", "1")
    with refused("cannot be released: its requests.cpu=4 is in use by pod web"):
        site.edit("a/x", {"metadata": {"annotations": {"projectcapsule.dev/release": "True"}}})
    site.edit("a/x", {"metadata": {"labels": UNGUARDED}})
    site.edit("a/x", {"metadata": {"annotations": RELEASE}})
    assert "in use by pod web" in site.until("a/x", "Failed", "Ready")["message"]
    rig.api.delete("Pod", "web", site.at("a"))
    site.until("b/y", ALLOCATED)
    site.until("a/x", SHORT)
    assert "annotations" not in site.get("a/x")["metadata"]


def test_report_4_namespaces_that_race_share_one_limit(rig):
    site = Site(rig, {"pods": "10"}, defaultsZero=True)
    sizes = {"a": 6, "b": 3, "c": 3}
    rig.api.create_all(
        support.claim(site.at(f"{team}/x"), {"pods": n}, site.name) for team, n in sizes.items()
    )
    wait_until(lambda: site.pool().get("status", {}).get("waitingCount") == 1, "one claim to wait")
    granted = site.pool()["status"]["claims"]
    for team, size in sizes.items():
        size *= site.at(team) in granted
        site.until_quota(team, {"pods": str(size)})
        wait_until(lambda team=team, size=size: bool(site.refusal(team, None)) != bool(size), "admission")
        for number in range(size):
            site.run(team, f"p{number}", None)
        with refused("exceeded quota"):
            site.run(team, "extra", None)
    assert sum(len(rig.api.list("Pod", site.at(team))) for team in sizes) in (6, 9)


def test_scopes_change_without_a_gap(rig):
    site = Site(rig, {CPU: "4"}, defaultsZero=True)
    site.until_quota("a", {CPU: "0"})
    # With the new quota not made yet and the old one gone, only the stand-in can refuse a pod.
    creations = f"POST /api/v1/namespaces/{site.at('a')}/resourcequotas"
    deletion = rig.faults.hold(f"DELETE /api/v1/namespaces/{site.at('a')}/resourcequotas/fastfit-pool")
    site.edit_pool(quota={"scopes": ["NotTerminating"]})
    wait_until(lambda: deletion.hits, "the old quota's turn")
    creation = rig.faults.hold(creations)
    deletion.release()
    wait_until(lambda: creation.hits, "the new quota's turn")
    assert site.quota("a") is None
    assert "exceeded quota" in site.refusal("a", "1")
    site.claim("b/y", {CPU: "1"}, ALLOCATED)
    creation.release()

    def quotas():
        return [
            (q["metadata"]["name"], q["spec"].get("scopes"))
            for q in rig.api.list("ResourceQuota", site.at("a"))
        ]

    wait_until(lambda: quotas() == [(f"fastfit-pool-{site.name}", ["NotTerminating"])], "the new quota alone")


def test_a_quota_follows_its_claims_while_the_api_server_refuses_new_scopes(rig):
    site = Site(rig, {CPU: 4})
    site.claim("a/x", {CPU: 3}, ALLOCATED)
    site.until_quota("a", {CPU: "3"})
    site.edit_pool(quota={"scopes": ["BestEffort"]})
    site.until("a/x", "Failed", "Ready")
    site.resize("a/x", {CPU: 1})
    site.until_quota("a", {CPU: "1"})
    site.until_used(CPU, "1")
    site.edit_pool(quota={"scopes": None})
    site.until("a/x", "Succeeded", "Ready")


def test_gpu_memory_is_enforced_and_measured_by_fastfit(rig):
    site = Site(rig, {GPUMEM: "16384"})
    wait_until(lambda: condition(site.pool(), "Overcommitted").get("status") == "True", "the condition")
    rig.api.create(node("gpu", [16384]))
    wait_until(lambda: condition(site.pool(), "Overcommitted")["status"] == "False", "the node to count")
    site.claim("a/x", {GPUMEM: "8000"}, ALLOCATED)
    rig.api.create(placed_pod("model", "gpu", "GPU-gpu-0", 6000, namespace=site.at("a")))
    site.until("a/x", "InUse", "Bound")

    def fits(mib):
        body = {"Pod": pod("next", mib, namespace=site.at("a")), "NodeNames": ["gpu"]}
        return rig.server.http.post("/filter", json=body).json()["NodeNames"] == ["gpu"]

    assert (fits(2000), fits(2001)) == (True, False)


def test_the_schemas_refuse_a_negative_amount_and_kubectl_shows_the_queue(rig):
    site = Site(rig, {CPU: 2})
    for size in (-1, "-1", "4GB"):
        with refused("spec.claim.requests.cpu"):
            site.claim("a/x", {CPU: size}, ALLOCATED, labels=UNGUARDED)
    site.claim("a/x", {CPU: 2}, ALLOCATED)
    site.claim("a/y", {CPU: 1}, SHORT)
    kubectl = [tool("kubectl"), "--kubeconfig", rig.api.kubeconfig]
    run = {"check": True, "capture_output": True, "text": True}
    table = subprocess.run(
        [*kubectl, "get", "resourcepoolclaims,quotapool", "-n", site.at("a")], **run
    ).stdout
    assert re.search(rf"/y +{site.name} +True +PoolExhausted +1 +False +requested: ", table)
    assert re.search(rf'/{site.name} +3 +1 +1 +True +\w+ +{{"requests.cpu":"0"}}', table)
    for example in ("pool.yaml", "pool-claims.yaml"):
        subprocess.run([*kubectl, "apply", "-f", ROOT / "manifests/examples" / example], **run)
    wait_until(lambda: rig.api.get("ResourcePool", "research").get("status", {}).get("waitingCount") == 1)


def test_a_new_leader_does_not_act_on_a_stale_view(rig):
    site, faults, obstacle = Site(rig, {CPU: "4"}), rig.proxy(), ["a follower"]

    async def take_over():
        cluster = await connect(faults.kubeconfig)
        core = Core(cluster, Settings())
        core.gate.granting_when.append(lambda: "".join(obstacle))
        pools = Pools(core)
        running = asyncio.create_task(core.run())
        try:
            await until(lambda: faults.count("resourcepoolclaims.*watch") and not core.gate.why_not_ready())
            faults.hang_watches("resourcepoolclaims")
            await asyncio.to_thread(site.claim, "a/x", {CPU: "4"}, ALLOCATED)
            await until(lambda: pools.store.pools[site.name].status.claim_count)
            # It sees the grant but not the claim, which therefore looks deleted.
            assert site.name not in pools.store.claims
            obstacle.clear()
            await until(lambda: site.name in pools.store.claims)
        finally:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running
            await cluster.close()

    asyncio.run(asyncio.wait_for(take_over(), TIMEOUT))
    assert faults.count(f"PUT .*/{site.name}/status") == 0


def test_a_kill_and_failed_lists_take_nothing_away_and_settled_pools_cause_no_writes(rig):
    site, faults = Site(rig, {CPU: "4"}), rig.faults
    site.claim("b/y", {CPU: "1"}, ALLOCATED)
    # The grant lands, and the process dies before it can write the quota.
    faults.fail(f"PATCH /api/v1/namespaces/{site.at('a')}/resourcequotas", 500, times=1000)
    rig.api.create(support.claim(site.at("a/z"), {CPU: "3"}, site.name))
    wait_until(lambda: site.at("a") in condition(site.pool(), "Ready")["message"], "the failure to show")
    rig.server.kill()
    faults.heal()
    rig.api.create(support.claim(site.at("c/w"), {CPU: "3"}, site.name, labels=UNGUARDED))
    writes = faults.count(WRITES)
    lists = faults.fail(r"GET /apis/fastfit.dev/v1alpha1/resourcepoolclaims\?", 403, times=1000)
    rig.server.restart()
    wait_until(lambda: lists.hits >= 3, "the list to fail a few times")
    assert faults.count(WRITES) == writes
    assert rig.server.http.get("/v1/pools").status_code == 503
    lists.release()
    site.until("c/w", SHORT)
    site.until_quota("a", {CPU: "3"})
    site.until("a/z", "Succeeded", "Ready")
    wait_until(lambda: condition(site.pool(), "Ready")["status"] == "True", "the failure to clear")

    # A new namespace makes the controller look at the whole pool, and only its own quota is missing.
    seen = len(faults.requests)
    rig.api.create(namespace(site.at("d"), {"pool": site.name}))
    site.until_quota("d", {})
    site.claim("d/v", {}, ALLOCATED)
    others = [line for line in faults.requests[seen:] if re.search(WRITES, line) and site.name in line]
    assert [line for line in others if not re.search(f"{site.at('d')}/|/{site.name}/status", line)] == []
