"""The other end-to-end tests mean nothing unless these hold."""

import json
from contextlib import closing

from tests.cluster.support import pod
from tests.e2e.api import Api
from tests.e2e.processes import wait_until


def test_a_wipe_leaves_nothing(control_plane, api):
    api.create({"kind": "Namespace", "metadata": {"name": "team"}})
    api.create(pod("stuck", {"nodeName": "n"}, namespace="team", finalizers=["example.com/keep"]))
    control_plane.wipe()
    assert (api.list("Pod"), api.get("Namespace", "team")) == ([], None)
    assert api.get("Namespace", "default")


def test_creating_many_objects_outlasts_a_dropped_connection(control_plane, api, start):
    proxy, names = start.proxy(), ["a", "b", "c"]
    url = json.loads(proxy.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
    proxy.drop_reply("POST", times=2)
    with closing(Api(url, control_plane.certificate, control_plane.token, proxy.kubeconfig)) as through:
        made = through.create_all({"kind": "Node", "metadata": {"name": name}} for name in names)
    assert ([each["metadata"]["name"] for each in made], proxy.count("POST")) == (names, 3)
    assert len(api.list("Node")) == 3


def test_the_controllers_and_the_scheduler_place_a_deployment(api, start):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(start.proxy().kubeconfig)},
    }
    start.scheduler(json.dumps(config))
    start.controller_manager("deployment", "replicaset")
    api.create({"kind": "Node", "metadata": {"name": "n"}, "status": {"allocatable": {"pods": "9"}}})
    template = {"metadata": {"labels": {"a": "b"}}, "spec": pod("x")["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": {"a": "b"}}, "template": template}
    api.create({"kind": "Deployment", "metadata": {"name": "d"}, "spec": spec})
    assert wait_until(lambda: len(api.list("Pod", fieldSelector="spec.nodeName=n")) == 2)
