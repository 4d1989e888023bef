"""Objects whose pods an operator makes: counting them, saying what was left out, and reserving for them."""

from collections import Counter
from pathlib import Path

import pytest

from extender.apps.manifests.catalogue import api_kind, descriptions
from extender.apps.messages import AdmitApp
from extender.cluster.pacing import run_now
from extender.files.documents import read_objects
from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.settings import Settings
from tests.apps.support import World, reasons, thing, warned, workload
from tests.e2e.builders import container, node

DATA = Path(__file__).parents[1] / "data" / "kinds"
TRAINER, KSERVE = "trainer.kubeflow.org/v1alpha1", "serving.kserve.io/v1beta1"


def sample(name):
    return read_objects((DATA / f"{name}.yaml").read_bytes(), name)[0]


def template(cpu="1", name="main", **labels):
    return {"metadata": {"labels": labels}, "spec": {"containers": [container(name, cpu=cpu, memory="1Gi")]}}


def counts(answer):
    assert answer.get("admitted"), answer
    return Counter(each["workload"].split("/", 1)[1] for each in answer["placements"])


def big_world(**settings):
    return World(*(node(f"n{at}", [81920] * 8, cpu="128", memory="1Ti") for at in range(6)), **settings)


def ray(**group):
    workers = {"groupName": "gpu", "replicas": 2, "template": template("2")} | group
    return {"headGroupSpec": {"template": template()}, "workerGroupSpecs": [workers]}


def knative(cpu="1", **annotations):
    pod = template(cpu) | {"metadata": {"annotations": annotations}}
    return thing("Service", "x", "serving.knative.dev/v1", spec={"template": pod})


def train_job(**trainer):
    return thing("TrainJob", "x", TRAINER, spec={"runtimeRef": {"name": "torch"}, "trainer": trainer})


def training_runtime(cpu="1"):
    step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
    job = {"name": "node", "template": {"metadata": step, "spec": {"template": template(cpu, "node")}}}
    spec = {"mlPolicy": {"numNodes": 2}, "template": {"spec": {"replicatedJobs": [job]}}}
    return thing("ClusterTrainingRuntime", "torch", TRAINER, spec=spec)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (sample("pytorchjob"), {"llama/master": 1, "llama/worker": 3}),
        (sample("cron"), {"nightly": 1}),
        (sample("lws"), {"ds/leader": 2, "ds/worker": 2}),
        (thing("ReplicationController", "x", spec={"replicas": 3, "template": template(a="b")}), {"x": 3}),
        (
            thing("RayCluster", "x", "ray.io/v1", spec=ray(minReplicas=3, numOfHosts=2)),
            {"x/headgroup": 1, "x/gpu": 6},
        ),
        (
            thing("RayService", "x", "ray.io/v1", spec={"rayClusterConfig": ray(maxReplicas=1)}),
            {"x/headgroup": 1, "x/gpu": 1},
        ),
        (
            thing("RayJob", "x", "ray.io/v1", spec={"rayClusterSpec": ray()}),
            {"x/headgroup": 1, "x/gpu": 2, "x/submitter": 1},
        ),
        (knative(**{"autoscaling.knative.dev/min-scale": "4"}), {"x": 4}),
    ],
)
def test_each_kind_makes_the_pods_that_its_operator_would(manifest, expected):
    assert counts(big_world().admit(manifest, dryRun=True)) == expected


def test_what_cannot_fit_is_refused():
    assert "SystemCPUPressure" in reasons(big_world().admit(sample("jobset")))
    assert "SystemCPUPressure" in reasons(World(node("a")).admit(sample("model-server")))


def test_a_runtime_comes_from_the_manifests_or_else_the_cluster_or_is_missed_aloud():
    world = big_world()
    missed = world.admit(train_job(numNodes=3), reserve=True)
    assert (counts(missed), missed["guaranteed"]) == ({"x/node": 3}, False)
    assert warned(missed, "names ClusterTrainingRuntime/torch, which is not among")
    world.add(training_runtime("200"))
    assert "Unschedulable" in reasons(world.admit(train_job(), dryRun=True))
    assert counts(
        world.admit(train_job(resourcesPerNode={"limits": {"cpu": 1}, "requests": {"cpu": 1}}), dryRun=True)
    )
    found = world.admit(train_job(), training_runtime(), reserve=True)
    assert (counts(found), found["guaranteed"]) == ({"x/node": 2}, True)


def test_an_inference_service_takes_its_resources_from_the_runtime_for_its_format():
    spec = template("200", "kserve-container")["spec"] | {
        "supportedModelFormats": [{"name": "sklearn", "autoSelect": True}]
    }
    runtime = thing("ClusterServingRuntime", "big", "serving.kserve.io/v1alpha1", spec=spec)
    service = thing("InferenceService", "x", KSERVE, spec={"predictor": {"sklearn": {}}})
    assert warned(big_world().admit(service), "needs the serving runtime for sklearn")
    assert "Unschedulable" in reasons(big_world().admit(service, runtime))


def test_a_yes_names_unknown_kinds_and_workloads_without_pods():
    world, database = World(node("a")), thing("Database", "db", "example.com/v1", spec={"instances": 3})
    answer = world.admit(workload("web"), workload("idle", 0), database, reserve=True)
    assert not answer["guaranteed"]
    assert warned(answer, "Database/db (example.com/v1) is of a kind that fastfit does not know")
    assert warned(answer, "Deployment/idle makes no pods at present")
    assert warned(
        world.admit(thing("ConfigMap", "c"), name="empty"), "nothing that fastfit knows to make pods"
    )
    assert run_now(world.apps.count_copies(AdmitApp("none", manifests=[database]))) == 0


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        (ray(replicas=-1), "spec.workerGroupSpecs[0].replicas: -1 is not a whole number"),
        (ray(replicas=None, replica=9), "replica is not a field; did you mean replicas?"),
        (ray(template=None), "spec.workerGroupSpecs[0].template is missing"),
        (ray() | {"workerGroupSpecs": "many"}, "neither a list nor a map"),
        (ray() | {"workerGroups": [{"template": template()}]}, "a pod template that fastfit does not expect"),
    ],
)
def test_a_malformed_object_gets_an_error_that_says_where(spec, complaint):
    answer = big_world().admit(thing("RayCluster", "x", "ray.io/v1", spec=spec))
    assert (answer["code"], complaint in answer["message"]) == (422, True), answer


def test_a_pod_that_the_webhook_would_refuse_gets_its_reason():
    answer = big_world().admit(workload("lab", 1, 1000, securityContext={"privileged": True}))
    assert answer["code"] == 422
    assert "Deployment/lab: container 'main' is privileged" in answer["message"]


def arrive(world, name, owner, labels, cpu="1"):
    """A pod as an operator makes it. Return whether it was routed to fastfit and took a slot."""
    pod, before = template(cpu, **labels), len(world.slots())
    pod["metadata"]["ownerReferences"] = [{"kind": owner[0], "name": owner[1], "controller": True}]
    made = world.create(thing("Made", name, spec={"template": pod}), name)
    routed = made["spec"].get("schedulerName") == "fastfit"
    assert world.schedule(made)
    assert len(world.slots()) == before - routed
    return routed


def test_a_ray_jobs_pods_take_their_slots_and_a_namesakes_do_not():
    world = World(node("a"))
    job = thing("RayJob", "x", "ray.io/v1", spec={"rayClusterSpec": ray(replicas=1)})
    assert world.admit(job, reserve=True)["guaranteed"]
    world.restart()
    head = {"ray.io/node-type": "head", "ray.io/group": "headgroup"}
    assert not arrive(world, "p0", ("RayCluster", "x-large"), head | {"ray.io/cluster": "x-large"})
    own, owner = {"ray.io/cluster": "x-b7k2p"}, ("RayCluster", "x-b7k2p")
    assert arrive(world, "p1", owner, own | head)
    assert arrive(world, "p2", owner, own | {"ray.io/node-type": "worker", "ray.io/group": "gpu"}, "2")
    assert arrive(world, "p3", ("Job", "x"), {"job-name": "x"}, "500m")
    assert world.slots() == []
    stop = world.act("stop")
    assert not stop["complete"]
    assert [each.partition(":")[0] for each in stop["notStopped"]] == ["RayJob/x"]


def test_a_worker_is_known_before_its_operators_webhook_has_numbered_it():
    world, name = World(node("a")), {"leaderworkerset.sigs.k8s.io/name": "x"}
    spec = {"leaderWorkerTemplate": {"size": 2, "workerTemplate": template()}}
    assert world.admit(thing("LeaderWorkerSet", "x", "leaderworkerset.x-k8s.io/v1", spec=spec), reserve=True)[
        "guaranteed"
    ]
    assert arrive(world, "x-0-1", ("StatefulSet", "x-0"), name)
    (held,) = world.apps._context.reservations.active()
    assert [(group.workload.name, len(slots)) for group, slots in held.open_groups()] == [
        ("x/leader", 1),
        ("x/worker", 0),
    ]
    assert arrive(
        world, "x-0", ("StatefulSet", "x"), name | {"leaderworkerset.sigs.k8s.io/worker-index": "0"}
    )


def test_a_changed_knative_service_needs_room_for_both_revisions():
    world, service = World(node("a", cpu="10")), knative("6")
    assert world.admit(service, reserve=True)["admitted"]
    assert arrive(
        world, "p", ("ReplicaSet", "x-00001-deployment-5d"), {"serving.knative.dev/service": "x"}, "6"
    )
    assert warned(world.admit(knative("7"), dryRun=True), "room for both was not checked")
    kind = api_kind(descriptions()["serving.knative.dev/v1", "Service"])
    run_now(world.cluster.create(kind, "default", service))
    assert world.admit(knative("6000m"), dryRun=True)["admitted"]
    assert "K8sRequestCPUPressure" in reasons(world.admit(knative("7"), dryRun=True))


def test_an_upgrade_with_amounts_spelt_differently_is_no_change():
    def web(cpu, gpumem, size, policy):
        volumes = [{"name": "v", "emptyDir": {"sizeLimit": size}}]
        return workload("web", 1, gpumem, cpu=cpu, pod={"volumes": volumes}, imagePullPolicy=policy)

    world, live = World(node("a", [16000])), web("500m", 12000, "1Gi", "Always")
    live["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"] = "12k"
    live["spec"]["template"]["metadata"]["annotations"] = {"kubectl.kubernetes.io/restartedAt": "noon"}
    world.run(live)
    assert world.admit(web("0.5", 12000, "1024Mi", ""), op="upgrade", dryRun=True)["admitted"]
    assert reasons(world.admit(web("0.6", 12000, "1Gi", ""), op="upgrade", dryRun=True)) == ["NoSurgeRoom"]


TASKS = {
    "each": "spec.tasks",
    "template": "template",
    "count": [{"path": "replicas"}],
    "labels": {"volcano.sh/job-name": "{name}", "volcano.sh/task-spec": "{set}"},
}
VOLCANO = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "podSets": [TASKS]}


def test_the_settings_add_a_kind():
    job = thing(
        "Job",
        "x",
        VOLCANO["apiVersion"],
        spec={"tasks": [{"name": "w", "replicas": 2, "template": template()}]},
    )
    answer = big_world(apps={"kinds": [VOLCANO]}).admit(job, reserve=True)
    assert [each["workload"] for each in answer["placements"]] == ["Job.batch.volcano.sh/x/w"] * 2
    assert answer["guaranteed"]


@pytest.mark.parametrize(
    ("kinds", "complaint"),
    [
        ([VOLCANO, VOLCANO], "twice"),
        ([VOLCANO | {"apiVersion": "batch/v1"}], "need no description"),
        ([VOLCANO | {"podSets": [TASKS | {"labels": {"a": "{name}"}}]}], "needs a label with {set}"),
        ([VOLCANO | {"podSets": [TASKS | {"template": "spec..x"}]}], "a path such as spec.template"),
        ([VOLCANO | {"podSets": [TASKS | {"counts": []}]}], "did you mean count?"),
    ],
)
def test_a_bad_description_is_refused(kinds, complaint):
    with pytest.raises(InvalidInputError) as caught:
        convert({"apps": {"kinds": kinds}}, Settings, "settings")
    assert complaint in str(caught.value)


def test_a_ray_cron_job_is_counted_as_one_run():
    cron = thing("RayCronJob", "x", "ray.io/v1", spec={"jobTemplate": {"rayClusterSpec": ray()}})
    answer = big_world().admit(cron)
    assert counts(answer) == {"x/headgroup": 1, "x/gpu": 2, "x/submitter": 1}
    assert warned(answer, "one run")


def test_a_cron_job_between_runs_is_idle_once_it_exists():
    world = big_world()
    cron = thing("CronJob", "x", "batch/v1", spec={"jobTemplate": {"spec": {"template": template()}}})
    assert world.admit(cron)["admitted"]
    assert world.status()["state"] == "Starting"
    world.add(cron)
    assert (world.status()["state"], world.status()["reason"]) == ("Running", "Idle")


def test_a_deployment_of_a_removed_version_is_told_the_present_one():
    old = workload("w") | {"apiVersion": "extensions/v1beta1"}
    assert "write `apiVersion: apps/v1`" in big_world().admit(old)["message"]
