"""`fastfit check`, on a live cluster and on a snapshot."""

import json
import sys

import pytest

from extender.cli.main import main
from tests.e2e.builders import node, pod

SLICED = pod("sliced", limits={"aliyun.com/gpu-mem": 1})


@pytest.fixture
def check(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fastfit", "check", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, *capsys.readouterr()

    return run


def test_a_live_cluster_is_only_read(api, start, check):
    proxy = start.proxy()
    api.create_all([node("n1", [16384]), pod("sound", 1024)])
    assert check("--kubeconfig", proxy.kubeconfig)[:2] == (
        0,
        "Checked nodes: 1, pods: 1. Cannot be served: 0.\n",
    )
    nightly = {"template": {"spec": SLICED["spec"] | {"restartPolicy": "Never"}}}
    spec = {"schedule": "0 0 * * *", "jobTemplate": {"spec": nightly}}
    api.create({"kind": "CronJob", "metadata": {"name": "nightly"}, "spec": spec})
    code, out, _ = check("--kubeconfig", proxy.kubeconfig)
    assert (code, "CronJob default/nightly: OtherVendor" in out) == (1, True)
    assert all(line.startswith("GET ") for line in proxy.requests)
    proxy.fail("/pods", 403)
    assert check("--kubeconfig", proxy.kubeconfig) == (
        2,
        "",
        "fastfit: cannot read the cluster: injected fault; this account needs `list` on them\n",
    )


def test_a_snapshot_is_checked_and_one_with_nothing_in_it_is_no_pass(check, tmp_path):
    path = tmp_path / "snapshot.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": [SLICED]}))
    code, out, _ = check("--snapshot", path, "-o", "json")
    assert (code, [each["subject"] for each in json.loads(out)["findings"]]) == (1, ["Pod default/sliced"])
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "other"}}))
    code, _, err = check("--snapshot", path)
    assert (code, "no nodes, pods or workloads" in err) == (2, True)
