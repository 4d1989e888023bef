"""The manual's recipe for webhooks that answer only the API server, run on a real one."""

import re
import shlex
import subprocess
from textwrap import dedent

import pytest

from tests.chart.helm import webhooks
from tests.e2e.api import ApiFailure
from tests.e2e.builders import namespace, pod
from tests.e2e.processes import ROOT, tool, wait_until
from tests.e2e.replicas import Replicas, metric

RECIPE = (ROOT / "docs/operations.md").read_text().partition("### Closing the webhooks")[2]


def follow_recipe(folder, authority, address: str) -> str:
    """Return the API server's flag."""
    (folder / "ca.crt").write_bytes(authority.certificate)
    (folder / "ca.key").write_bytes(authority.key)
    arguments = re.search(r"openssl (.*)", RECIPE.replace("\\\n", ""))[1]
    subprocess.run([tool("openssl"), *shlex.split(arguments)], cwd=folder, check=True, capture_output=True)
    local = RECIPE.replace("/etc/kubernetes", str(folder)).replace("fastfit.fastfit.svc", address)
    files = dedent(re.search(r"```yaml\n(.*?) *```", local, re.DOTALL)[1]).split("---\n")
    for name, text in zip(("admission.yaml", "webhooks.yaml"), files, strict=True):
        (folder / name).write_text(text)
    return re.search(r"`(--admission.*?)`", local)[1]


def test_only_an_api_server_with_its_certificate_is_answered(control_plane, api, start, tmp_path):
    leader, follower = Replicas(api, start, 600, server={"webhooksNeedCertificate": True}).roles()
    start.webhooks(follower, "Mutating", webhooks("/webhooks/pods"))
    start.webhooks(follower, "Validating", webhooks("/webhooks/workloads"))
    api.create(namespace("strict", {"fastfit.dev/admission": "enforce"}))
    gpu = pod("gpu", 1000, schedulerName="default-scheduler")
    with pytest.raises(ApiFailure, match=r"failed calling webhook .*gpu-pods"):
        api.create(gpu)
    for server in (leader, follower):
        with server.https(control_plane.token) as administrator:
            for path in {each["path"] for each in webhooks()}:
                assert administrator.post(path, json={"request": {"uid": "1"}}).status_code == 401

    address = follower.tls_url.removeprefix("https://")
    control_plane.restart_apiserver(follow_recipe(tmp_path, start.authority, address))
    assert api.create(gpu)["spec"]["schedulerName"] == "fastfit"
    wait_until(lambda: leader.ready() and follower.ready(), "both replicas to be ready")
    with pytest.raises(ApiFailure, match="Cannot install strict/big"):
        api.create(pod("big", 1000, namespace="strict"))
    assert metric(leader, "fastfit_request_duration_seconds_count", route="/webhooks/workloads", code="200")
