import pytest

from extender.cluster.kinds import DEPLOYMENT
from tests.apps.support import INSTANCE, World, reasons, workload
from tests.e2e.builders import node, placed_pod, pod

LLM = workload("llm", 2, 4000, pod={"schedulerName": "fastfit"})


def verdict(world):
    status = world.status()
    return status["state"], status["reason"]


def admitted(**fields):
    world = World(node("a", [8000]))
    assert world.admit(LLM, **fields)["admitted"]
    return world


def test_running_needs_every_pod_and_no_false_condition():
    world = admitted()
    assert verdict(world) == ("Starting", "PodsMissing")
    first, second = world.run(LLM)
    assert verdict(world) == ("Running", "PodsRunning")
    assert [each["name"] for each in world.status()["pods"]] == [first, second]
    unready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    world.add(world.get("Pod", first) | {"status": unready})
    world.now += 3600
    assert verdict(world) == ("Starting", "PodStarting")
    world.delete(first)
    assert verdict(world) == ("Starting", "PodsMissing")
    assert world.status("other")["code"] == 404


def test_unschedulable_waits_for_nothing_but_what_is_passing_through():
    world, hog = admitted(), placed_pod("hog", "a", "GPU-a-0", 8000)
    world.place(pod("passing", 8000))
    waiting = world.create(LLM)
    assert world.schedule(waiting) is None
    assert verdict(world) == ("Starting", "PodStarting")
    world.now += 31
    world.add(hog)
    assert verdict(world) == ("Unschedulable", "PodUnschedulable")
    assert "too little free GPU memory" in world.status()["message"]
    hog["metadata"]["deletionTimestamp"] = "2027-01-15T08:00:00Z"
    world.add(hog)
    assert verdict(world) == ("Starting", "PodStarting")


@pytest.mark.parametrize("fate", ["finished", "terminating", "replaced"])
def test_only_present_pods_are_judged(fate):
    world = admitted()
    world.run(LLM)
    assert world.schedule(world.create(LLM, "extra")) is None
    assert verdict(world)[0] == "Unschedulable"
    extra = world.get("Pod", "extra")
    if fate == "finished":
        extra["status"]["phase"] = "Failed"
    elif fate == "terminating":
        extra["metadata"]["deletionTimestamp"] = "2027-01-15T08:00:00Z"
    else:
        extra = pod("extra", labels={"app": "llm"}, nodeName="a") | {"status": {"phase": "Running"}}
        extra["metadata"]["uid"] = "another"
    world.add(extra)
    assert verdict(world)[0] == "Running"


def test_other_causes_take_ten_minutes():
    world, huge = World(node("a")), workload("web", cpu="100", labels={INSTANCE: "chat"})
    world.turn_away(world.create(huge))
    world.now += 599
    assert verdict(world) == ("Starting", "PodStarting")
    world.now += 1
    assert verdict(world) == ("Unschedulable", "PodPendingTooLong")


def test_a_pending_server_is_told_from_a_pending_client():
    world = admitted(sharedServer={"namespace": "shared", "selector": {"app": "server"}})
    world.run(LLM)
    assert verdict(world) == ("Starting", "ServerMissing")
    world.schedule(world.create(workload("server", 1, 4000), namespace="shared"))
    assert verdict(world) == ("Unschedulable", "ServerUnschedulable")


def test_stop_remembers_across_a_restart_and_names_what_it_cannot_stop():
    world, job, agent = (
        World(node("a", [8000])),
        workload("job", kind="Job"),
        workload("agent", kind="DaemonSet"),
    )
    world.admit(LLM, job, agent, pod("bare"))
    pods = world.run(LLM)
    world.add(job, agent, pod("bare", nodeName="a"))
    assert world.act("resume")["code"] == 409
    stopped = world.act("stop")
    assert stopped["stopped"] == ["Deployment/llm", "Job/job"]
    assert [each.partition(":")[0] for each in stopped["notStopped"]] == ["DaemonSet/agent", "Pod/bare"]
    assert (
        world.get("Deployment", "llm")["spec"]["replicas"],
        world.get("Job", "job")["spec"]["suspend"],
    ) == (0, True)
    world.delete(*pods)
    world.act("stop")
    world.restart()
    assert verdict(world) == ("Stopped", "Stopped")
    assert len(world.act("resume")["placements"]) == len(world.slots()) == 3
    assert (
        world.get("Deployment", "llm")["spec"]["replicas"],
        world.get("Job", "job")["spec"]["suspend"],
    ) == (2, False)
    assert verdict(world)[0] == "Starting"


def test_a_refused_resume_changes_nothing():
    world = admitted(requirement={"memory": "400Gi"})
    pods = world.run(LLM)
    world.act("stop")
    world.delete(*pods)
    world.add(placed_pod("hog", "a", "GPU-a-0", 5000, memory="100Gi"))
    before = world.stored(), world.get("Deployment", "llm")
    refused = world.act("resume")
    assert reasons(refused) == ["SystemMemoryPressure", "SystemGPUPressure"]
    assert refused["message"].startswith("Cannot resume")
    assert (world.stored(), world.get("Deployment", "llm")) == before


def test_a_resume_counts_on_the_room_of_pods_that_are_still_going():
    world = admitted()
    world.run(LLM)
    world.act("stop")
    assert world.act("resume")["admitted"]


def test_a_stop_that_is_undone_is_reported_and_not_fought():
    world = admitted()
    world.run(LLM)
    world.act("stop")
    world.add(LLM)
    world.tend()
    assert verdict(world) == ("Stopped", "StopUndone")
    assert world.get("App", "chat")["status"]["reason"] == "StopUndone"
    assert world.get("Deployment", "llm")["spec"]["replicas"] == 2


def test_an_app_known_by_its_label_stops_with_or_without_its_server():
    world = World(node("a"))
    world.admit(requirement={"cpu": 1}, sharedServer={"namespace": "shared"})
    world.run(workload("web", labels={INSTANCE: "chat"}))
    world.run(workload("unrelated"))
    world.run(workload("server"), "shared")
    assert verdict(world)[0] == "Running"
    assert world.act("stop")["stopped"] == ["Deployment/web"]
    assert world.act("stop", server=True)["stopped"] == ["Deployment/server in shared"]
    assert world.act("resume")["admitted"]
    assert world.get("Deployment", "server", "shared")["spec"]["replicas"] == 1


@pytest.mark.parametrize("wish", [True, False])
def test_an_app_can_ask_to_be_stopped_when_it_is_unschedulable(wish):
    world = admitted(stopWhenUnschedulable=wish)
    world.add(LLM, placed_pod("hog", "a", "GPU-a-0", 8000))
    world.schedule(world.create(LLM))
    world.tend()
    assert verdict(world) == ("Stopped" if wish else "Unschedulable", "PodUnschedulable")
    assert world.get("Deployment", "llm")["spec"]["replicas"] == (0 if wish else 2)


def test_the_stored_state_follows_the_pods_after_a_quiet_spell():
    world = admitted()
    pods = world.run(LLM)
    for _ in range(3):
        world.tend()
    assert world.get("App", "chat")["status"]["state"] == "Running"
    world.delete(pods[0])
    world.tend()
    assert world.get("App", "chat")["status"]["reason"] == "PodsMissing"


def test_asking_about_a_stopped_app_does_not_lose_its_replicas():
    world = admitted()
    world.add(LLM)
    world.act("stop")
    assert world.admit(requirement={"cpu": 1})["op"] == "install"
    assert world.act("resume")["admitted"]
    assert world.get("Deployment", "llm")["spec"]["replicas"] == 2


def test_installing_anew_ends_a_stop():
    world = admitted()
    world.add(LLM)
    world.act("stop")
    world.cluster.drop(DEPLOYMENT, "default", "llm")
    world.admit(requirement={"cpu": 1})
    assert verdict(world) == ("Starting", "PodsMissing")


def test_a_resume_that_starts_nothing_holds_nothing():
    world, agent = World(node("a")), workload("agent", kind="DaemonSet")
    world.admit(agent, requirement={"cpu": 1})
    world.run(agent)
    world.act("stop")
    assert world.act("resume")["admitted"]
    assert world.slots() == []
