from tests.apps.support import World, thing, workload
from tests.apps.test_trial import new_image
from tests.e2e.builders import namespace, node, placed_pod, quota

TOO_BIG = workload("llm", 2, 8000)


def opted_in(mode="enforce"):
    return World(node("a", [8000]), namespace("default", {"fastfit.dev/admission": mode}))


def review(world, new, old=None):
    kind = {"group": new["apiVersion"].rpartition("/")[0], "kind": new["kind"]}
    request = {"uid": "1", "kind": kind, "namespace": "default", "object": new, "oldObject": old}
    return world.call("POST", "/webhooks/workloads", {"request": request})["response"]


def test_the_label_of_the_namespace_decides():
    assert "pod 2 of 2" in review(opted_in(), TOO_BIG)["status"]["message"]
    answer = review(opted_in("warn"), TOO_BIG)
    assert answer["allowed"]
    assert "pod 2 of 2" in answer["warnings"][0]
    assert review(World(node("a")), TOO_BIG) == {"uid": "1", "allowed": True}


def test_only_updates_that_grow_are_judged():
    world, one = opted_in(), workload("llm", 1, 4000)
    assert review(world, new_image(TOO_BIG), TOO_BIG)["allowed"]
    world.run(one)
    assert review(world, workload("llm", 2, 4000), one)["allowed"]
    assert not review(world, workload("llm", 3, 4000), one)["allowed"]
    assert not review(world, workload("llm", 1, gpus=1), one)["allowed"]


def test_jobs_that_wait_their_turn_pass_until_they_start():
    world, job = opted_in(), workload("job", 2, 8000, kind="Job")
    suspended = job | {"spec": job["spec"] | {"suspend": True}}
    assert review(world, suspended)["allowed"]
    assert not review(world, job, suspended)["allowed"]
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "main"}
    assert review(world, job)["allowed"]


def test_a_workload_may_use_the_room_reserved_for_it_and_no_other():
    world, llm = opted_in(), workload("llm", 1, 8000)
    world.admit(llm, reserve=True)
    assert review(world, llm)["allowed"]
    assert not review(world, workload("other", 1, 8000))["allowed"]


def test_a_review_holds_nothing_and_names_nobody():
    world = opted_in()
    world.add(placed_pod("secret", "a", "GPU-a-0", 4000, namespace="theirs"))
    message = review(world, workload("llm", 1, 8000))["status"]["message"]
    assert "secret" not in message
    assert "theirs" not in message
    assert review(world, workload("llm", 1, 4000))["allowed"]
    assert (world.slots(), world.stored()) == ([], [])


def test_a_review_does_not_name_the_app_that_reserved_for_those_labels():
    world = opted_in()
    world.admit(workload("llm", 1, 8000), name="secret", reserve=True)
    message = review(world, TOO_BIG)["status"]["message"]
    assert "default/llm" in message and "secret" not in message


def test_a_review_names_no_quota_limit_range_or_node():
    world = World(node("secret-node", [8000]), namespace("default", {"fastfit.dev/admission": "enforce"}))
    world.add(quota("secret-quota", {"requests.cpu": "1"}))
    world.add(thing("LimitRange", "secret-range", spec={"limits": [{"type": "Pod", "max": {"cpu": "2"}}]}))
    daemon = workload("agent", kind="DaemonSet", cpu="100")
    message = review(world, daemon)["status"]["message"]
    assert "secret" not in message
    for words in ("a ResourceQuota has 1 left", "that a LimitRange sets", "it must run on one node"):
        assert words in message
    told = str(world.admit(daemon))
    assert "ResourceQuota secret-quota" in told and "LimitRange secret-range" in told


def test_a_broken_template_can_be_corrected_and_a_huge_workload_is_only_warned_about():
    world, broken = opted_in(), workload("llm", 1, "4Gi")
    assert "its unit is MiB" in review(world, broken)["status"]["message"]
    assert review(world, broken, broken)["allowed"]
    assert review(world, workload("llm", 1, 4096), broken)["allowed"]
    assert "did not check" in review(world, workload("web", 6000))["warnings"][0]
