"""LiveCluster against a real API server, with faults in between."""

import asyncio
import json
import logging
import math
import time

import pytest

from extender.cluster.informer import Tuning
from extender.cluster.kinds import APP, LEASE, NODE, POD
from extender.cluster.live import connect
from tests.cluster.contract import CHECKS
from tests.cluster.support import binding, eventually, following, pod, status_of

QUICK = {"first_backoff": 0.02, "longest_backoff": 0.2, "absent_recheck": 0.1}
LIST = r"GET /api/v1/pods\?limit"
NOW = r"GET /api/v1/pods\?limit=1$"
WATCH = r"GET /api/v1/pods\?watch"


@pytest.fixture
def proxy(start):
    return start.proxy()


def run(kubeconfig, scenario, **tuning):
    async def main():
        cluster = await connect(kubeconfig, tuning=Tuning(**QUICK | tuning))
        try:
            await scenario(cluster)
        finally:
            await cluster.close()

    asyncio.run(main())


def warnings_in(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.__name__)
def test_contract(api, check):
    run(api.kubeconfig, check)


def test_lists_are_paged_and_start_over_when_the_token_expires(api, proxy):
    api.create_all(pod(f"p{index}") for index in range(7))

    async def scenario(cluster):
        expired = proxy.fail("continue=", 410)
        assert len(await cluster.list(POD)) == 7
        expired.times += 1
        async with following(cluster, POD) as (informer, handler):
            assert (len(handler.objects), handler.lists, informer.problem) == (7, 1, "")
        assert (expired.hits, proxy.count(LIST)) == (2, 10)

    run(proxy.kubeconfig, scenario, page_size=3)


def test_a_pod_that_leaves_the_field_selector_is_removed(api):
    api.create(pod("a"))

    async def scenario(cluster):
        async with following(cluster, POD, "status.phase!=Succeeded") as (_, handler):
            api.patch("Pod", "a", {"status": {"phase": "Succeeded"}}, subresource="status")
            await eventually(lambda: not handler.objects)
            assert handler.events == [("apply", "a"), ("remove", "a")]

    run(api.kubeconfig, scenario)


def test_a_broken_watch_resumes_without_a_list(api, proxy):
    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            api.create(pod("a"))
            await eventually(lambda: "a" in handler.objects)
            proxy.fail("watch=true", 500, times=2)
            proxy.cut_connections()
            api.create(pod("b"))
            await eventually(lambda: "b" in handler.objects and not informer.problem)
            assert (handler.events, handler.lists) == ([("apply", "a"), ("apply", "b")], 1)

    run(proxy.kubeconfig, scenario)


@pytest.mark.parametrize("status", [410, 504])
def test_an_unusable_version_causes_a_list_that_frees_what_vanished(api, proxy, status):
    api.create(pod("a"))
    refused = proxy.hold("watch=true")

    async def scenario(cluster):
        async with following(cluster, POD) as (_, handler):
            await eventually(lambda: refused.hits)
            api.delete("Pod", "a")
            proxy.fail("watch=true", status)
            proxy.cut_connections()
            await eventually(lambda: handler.lists == 2)
            assert (handler.objects, handler.events) == ({}, [("apply", "a")])

    run(proxy.kubeconfig, scenario)


def test_an_outage_is_reported_once_and_what_it_hid_is_found(control_plane, api, proxy, caplog):
    api.create(pod("old"))

    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            control_plane.stop_apiserver()
            await eventually(lambda: not informer.synced and informer.problem)
            assert "check that it is running" in informer.problem
            assert len(warnings_in(caplog)) == 1
            # The restarted server's cache begins after these writes, so it sends 410 as an event.
            held = proxy.hold("watch=true", times=math.inf)
            control_plane.restart_apiserver()
            api.delete("Pod", "old")
            api.create(pod("new"))
            control_plane.restart_apiserver()
            held.release()
            await eventually(
                lambda: set(handler.objects) == {"new"} and informer.synced and not informer.problem
            )
            assert handler.lists > 1

    run(proxy.kubeconfig, scenario, stale=2)


def test_a_silent_watch_goes_stale_and_is_replaced(api, proxy):
    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            proxy.hang_watches()
            api.create(pod("a"))
            await eventually(lambda: not informer.synced and "timed out" in informer.problem)
            assert not handler.objects
            proxy.heal()
            await eventually(lambda: "a" in handler.objects and informer.synced)

    run(proxy.kubeconfig, scenario, watch=1, watch_grace=1, stale=3)


def test_a_quiet_watch_stays_in_touch(proxy):
    async def scenario(cluster):
        async with following(cluster, NODE) as (informer, handler):
            await eventually(lambda: proxy.count("watch=true") > 6)
            assert (informer.synced, handler.lists, handler.events) == (True, 1, [])

    run(proxy.kubeconfig, scenario, watch=1, stale=5)


def test_lists_recur(api):
    async def scenario(cluster):
        async with following(cluster, POD) as (_, handler):
            handler.objects["drift"] = {}
            await eventually(lambda: handler.lists >= 3)
            assert not handler.objects

    run(api.kubeconfig, scenario, relist=0.2)


def test_relist_does_not_settle_for_a_list_under_way(proxy):
    held = proxy.hold(LIST)

    async def scenario(cluster):
        async with following(cluster, POD, wait=False) as (informer, handler):
            await eventually(lambda: held.hits)
            asyncio.get_running_loop().call_soon(held.release)
            await informer.relist()
            assert handler.lists == 2

    run(proxy.kubeconfig, scenario)


def test_catching_up_with_a_long_list_needs_only_the_watch(api, proxy):
    api.create_all(pod(name) for name in "abc")

    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            await eventually(lambda: proxy.count(WATCH))
            watches = proxy.hold(WATCH, times=math.inf)
            await eventually(lambda: watches.hits)
            api.create(pod("late"))
            catching_up = asyncio.create_task(informer.catch_up())
            await eventually(lambda: proxy.count(NOW))
            api.create(pod("later"))
            assert not catching_up.done() and "late" not in handler.objects
            watches.release()
            await catching_up
            assert "late" in handler.objects and handler.lists == 1

    run(proxy.kubeconfig, scenario, page_size=2, short_list=1, watch=1, next_event=60)


def test_catching_up_lists_when_the_watch_shows_no_progress(api, proxy):
    api.create_all(pod(name) for name in "abc")
    proxy.hang_watches()

    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            api.create(pod("late"))
            await informer.catch_up()
            assert "late" in handler.objects and (proxy.count(NOW), handler.lists) == (1, 2)

    run(proxy.kubeconfig, scenario, page_size=2, short_list=1, next_event=0.1)


def test_a_kind_is_found_when_its_definition_arrives_and_missed_when_it_goes(api):
    schema = {"openAPIV3Schema": {"type": "object"}}
    spec = {
        "group": APP.group,
        "scope": "Namespaced",
        "names": {"kind": "App", "plural": "apps"},
        "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"apps.{APP.group}"

    async def scenario(cluster):
        async with following(cluster, APP) as (informer, handler):
            assert (informer.absent, informer.problem) == (True, "")
            api.create({"kind": "CustomResourceDefinition", "metadata": {"name": name}, "spec": spec})
            api.create({"apiVersion": APP.api_version, "kind": "App", "metadata": {"name": "chat"}})
            await eventually(lambda: "chat" in handler.objects and not informer.absent)
            api.delete("CustomResourceDefinition", name)
            await eventually(lambda: informer.absent)
            assert (informer.synced, handler.objects) == (True, {})

    run(api.kubeconfig, scenario)


def test_pods_are_never_taken_for_absent(proxy):
    proxy.fail(LIST, 404, times=math.inf)

    async def scenario(cluster):
        async with following(cluster, POD, wait=False) as (informer, _):
            await eventually(lambda: informer.problem)
            assert (informer.synced, informer.absent) == (False, False)

    run(proxy.kubeconfig, scenario)


def test_a_missing_permission_is_named_once(control_plane, proxy, tmp_path, caplog):
    user = {"token": control_plane.token_for("nobody")}

    async def scenario(cluster):
        async with following(cluster, POD, wait=False) as (informer, _):
            await eventually(lambda: proxy.count(LIST) > 3)
            assert not informer.synced
            assert "grant this account get, list and watch on pods" in informer.problem
            assert warnings_in(caplog) == [informer.problem]

    run(control_plane.write_kubeconfig(tmp_path / "nobody", user, proxy.url), scenario)


def test_a_refused_object_is_logged_once_and_skipped(api, caplog):
    api.create_all([pod("bad", labels={"refuse": ""}), pod("good")])

    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            await informer.relist()
            assert set(handler.objects) == {"good"}
        assert warnings_in(caplog) == ["skipped Pod default/bad: not to my taste"]

    run(api.kubeconfig, scenario)


def test_a_watch_line_of_a_megabyte_arrives_whole(api):
    container = {"name": "main", "image": "pause", "args": ["é" * 500_000]}

    async def scenario(cluster):
        async with following(cluster, POD) as (_, handler):
            api.create(pod("big", {"containers": [container]}))
            await eventually(lambda: handler.objects)
            assert handler.objects["big"]["spec"]["containers"][0]["args"] == container["args"]
            assert handler.lists == 1

    run(api.kubeconfig, scenario)


def test_other_tasks_run_while_a_list_is_delivered(api):
    api.create_all(pod(f"p{index}") for index in range(40))

    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            record, seen = handler.apply, set()

            def slowly(raw):
                time.sleep(0.002)  # stands for work
                record(raw)

            handler.apply = slowly
            listing = asyncio.create_task(informer.relist())
            while not listing.done():
                seen.add(len(handler.events))
                await asyncio.sleep(0)
            assert seen == set(range(40, 81))

    run(api.kubeconfig, scenario)


def test_reads_are_retried_a_few_times(api, proxy):
    api.create(pod("a"))

    async def scenario(cluster):
        proxy.fail("GET", 503)
        proxy.drop_reply("GET")
        proxy.fail("GET", 429, retry_after=1)
        began = time.monotonic()
        assert json.loads(await cluster.get(POD, "default", "a"))["metadata"]["name"] == "a"
        assert time.monotonic() - began >= 1
        endless = proxy.fail("GET", 500, times=math.inf)
        assert (await status_of(cluster.get(POD, "default", "a")), endless.hits) == (500, 4)

    run(proxy.kubeconfig, scenario)


def test_a_write_is_resent_only_when_it_surely_did_not_happen(api, proxy):
    async def scenario(cluster):
        proxy.fail("POST", 429, times=2)
        made = json.loads(await cluster.create(POD, "default", pod("a")))
        proxy.fail("PATCH", 500)
        assert await status_of(cluster.patch(POD, "default", "a", {})) == 500
        proxy.drop_reply("PUT|DELETE", times=2)
        assert await status_of(cluster.replace(POD, "default", "a", made)) == 0
        await cluster.get(POD, "default", "a")  # leaves a connection to be reused
        assert await status_of(cluster.delete(POD, "default", "a")) == 0
        assert [proxy.count(method) for method in ("POST", "PATCH", "PUT", "DELETE")] == [3, 1, 1, 1]
        assert api.get("Pod", "a") is None

    run(proxy.kubeconfig, scenario)


def test_a_binding_can_land_after_its_call_timed_out(api, proxy):
    api.create(pod("a"))
    proxy.delay("binding", 3)

    async def scenario(cluster):
        assert await status_of(cluster.post(POD, "default", "a", "binding", binding("a"))) == 0
        await eventually(lambda: api.get("Pod", "a")["spec"].get("nodeName"))
        assert proxy.count("binding") == 1

    run(proxy.kubeconfig, scenario, call=2)


def test_stuck_binds_starve_neither_informers_nor_leases(api, proxy):
    names = [f"p{index}" for index in range(300)]
    api.create_all(map(pod, names))
    held = proxy.hold("binding", times=math.inf)

    async def scenario(cluster):
        binds = asyncio.gather(
            *(cluster.post(POD, "default", name, "binding", binding(name)) for name in names)
        )
        await eventually(lambda: held.hits >= 64)
        async with following(cluster, POD) as (_, handler):
            await cluster.create(LEASE, "default", {"metadata": {"name": "leader"}})
            assert (len(handler.objects), held.hits) == (300, 64)
            held.release()
            await binds
            await eventually(lambda: all("nodeName" in each["spec"] for each in handler.objects.values()))

    run(proxy.kubeconfig, scenario, call=120)


def test_names_cannot_change_the_path(api, proxy):
    api.create(pod("a"))

    async def scenario(cluster):
        for name in ("", ".", "..", "a/status"):
            assert await status_of(cluster.delete(POD, "default", name)) == 400
            assert await status_of(cluster.get(POD, name, "a")) == 400
        assert proxy.requests == []
        assert await status_of(cluster.get(POD, "default", "a?b#c")) == 404

    run(proxy.kubeconfig, scenario)


def test_a_rotated_token_file_is_reread_after_a_401(control_plane, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired\n")

    async def scenario(cluster):
        assert await status_of(cluster.list(POD)) == 401
        token.write_text(f"{control_plane.token}\n")
        assert json.loads(await cluster.create(POD, "default", pod("a")))["kind"] == "Pod"

    run(control_plane.write_kubeconfig(tmp_path / "rotating", {"tokenFile": "token"}), scenario)


def test_an_untrusted_certificate_is_named(control_plane, tmp_path):
    config = json.loads(control_plane.kubeconfig.read_text())
    del config["clusters"][0]["cluster"]["certificate-authority"]
    (tmp_path / "untrusting").write_text(json.dumps(config))

    async def scenario(cluster):
        async with following(cluster, POD, wait=False) as (informer, _):
            await eventually(lambda: informer.problem)
            assert "certificate is not trusted" in informer.problem

    run(tmp_path / "untrusting", scenario)


def test_a_handler_that_crashes_makes_the_informer_stale_until_a_list_repairs_it(api):
    async def scenario(cluster):
        async with following(cluster, POD) as (informer, handler):
            record, handler.apply = handler.apply, lambda raw: 1 / 0
            api.create(pod("a"))
            await eventually(lambda: "ZeroDivisionError" in informer.problem)
            assert not informer.synced
            handler.apply = record
            await eventually(lambda: informer.synced and "a" in handler.objects)

    run(api.kubeconfig, scenario)
