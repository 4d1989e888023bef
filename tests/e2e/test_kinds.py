"""The pods of Kubernetes' real controllers take the slots that were kept for their kind."""

import datetime

import pytest

from tests.apps.support import thing, workload
from tests.e2e.builders import pod
from tests.e2e.processes import wait_until
from tests.e2e.test_guarantee import site  # noqa: F401


def replication_controller():
    template = workload("llm", gpus=1)["spec"]["template"]
    return thing("ReplicationController", "llm", spec={"template": template})


def cron_job():
    job = workload("llm", gpus=1, kind="Job")["spec"]
    # Far from now, so that only the missed run below ever starts.
    hour = (datetime.datetime.now(datetime.UTC).hour + 12) % 24
    spec = {"schedule": f"0 {hour} * * *", "timeZone": "Etc/UTC", "jobTemplate": {"spec": job}}
    return thing("CronJob", "llm", "batch/v1", spec=spec)


def gang_job():
    job = workload("llm", gpus=1, kind="Job")
    job["spec"]["template"]["metadata"]["annotations"] = {"fastfit.dev/gang-size": "1"}
    return job


@pytest.mark.parametrize("make", [replication_controller, cron_job, gang_job])
def test_a_reserved_pod_takes_its_slot(site, api, start, make):  # noqa: F811
    manifest = make()
    site.add_nodes("a")
    assert site.admit(manifest)["guaranteed"]
    site.until_refused(pod("later", gpus=1, namespace="other"))
    api.create(manifest)
    if manifest["kind"] == "CronJob":
        yesterday = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
        status = {"status": {"lastScheduleTime": f"{yesterday:%Y-%m-%dT%H:%M:%SZ}"}}
        api.patch("CronJob", "llm", status, subresource="status")
    start.controller_manager("replicationcontroller", "cronjob")

    assert site.until_bound("llm") == "a"
    wait_until(lambda: not api.get("App", "chat")["spec"].get("reservation"), "the reservation to end")
    assert site.holders() == {"a": []}
    again = site.admit(manifest, reserve=False, op="upgrade")
    assert [each["node"] for each in again["placements"]] == ["a"], again
