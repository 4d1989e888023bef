import pytest
import yaml

from extender.cluster.kinds import CLAIM, POOL
from tests.cli.support import fastfit
from tests.e2e.builders import namespace, node
from tests.pools.support import GPUCORES, GPUMEM, World, claim, condition, ordered, pool
from tests.pools.test_routes import call, review

CARDS, UNENFORCED = "requests.nvidia.com/gpu", "limits.nvidia.com/gpu"


@pytest.mark.parametrize(
    ("key", "right"),
    [
        (UNENFORCED, CARDS),
        ("nvidia.com/gpu", CARDS),
        ("requests.nvidia.com/gpus", CARDS),
        ("requests.nvidia.com/GPU", CARDS),
        ("request.nvidia.com/gpu", CARDS),
        ("requests.nvidia.io/gpu", CARDS),
        ("requests.nvida.com/gpu", CARDS),
        ("requests.gpu", CARDS),
        ("limits.nvidia.com/gpu.shared", f"{CARDS}.shared"),
        ("limits.amd.com/gpu", "requests.amd.com/gpu"),
        ("example.com/dongle", "requests.example.com/dongle"),
        ("limits.nvidia.com/mig-1g.5gb", "requests.nvidia.com/mig-1g.5gb"),
        ("limits.nvidia.com/gpu-mem", GPUMEM),
        ("limits.nvidia.com/gpumemory", GPUMEM),
        ("limit.nvidia.com/gpumem", GPUMEM),
        ("requests.nvidia.com/gpumem", GPUMEM),
        ("limits.nvidia.com/gpumem-percentage", GPUMEM),
        ("limits.nvidia.com/gpucore", GPUCORES),
        ("request.cpu", "requests.cpu"),
    ],
)
def test_a_key_that_caps_nobody_is_told_the_right_one(key, right):
    report = ordered(pool({key: 4}), [claim("a/x", {key: 1})])
    (warning,) = report["warnings"]
    assert {key, right} <= {word.strip(",;") for word in warning.split()}
    assert report["claims"][0]["allocated"]


def test_keys_that_are_enforced_get_no_warning():
    keys = [CARDS, GPUMEM, GPUCORES, f"{CARDS}.shared", "requests.amd.com/gpu", "requests.intel.com/gpu"]
    keys += ["requests.nvidia.com/mig-1g.5gb", "requests.nvidia.com/a100", "count/deployments.apps", "pods"]
    keys += ["gold.storageclass.storage.k8s.io/requests.storage", "gpu.deviceclass.resource.k8s.io/devices"]
    assert ordered(pool(dict.fromkeys(keys, 1)), [])["warnings"] == []


def test_a_name_that_a_node_advertises_is_no_misspelling():
    new = pool({"requests.nvidia.com/vgpu": 1})
    assert review(World(), "resourcepools", None, new)["warnings"]
    world = World(node("n", allocatable={"nvidia.com/vgpu": "1"}))
    assert not review(world, "resourcepools", None, new).get("warnings")


def test_the_keys_follow_the_settings():
    world = World(settings={"gpu": {"resources": {"memory": "example.com/vram"}}})
    body = {"pool": pool({"limits.example.com/vram": 1}, defaults={"example.com/vram": 1})}
    assert call(world, "POST", "/v1/claims/order", body).json()["warnings"] == [
        "pool: the scheduler enforces limits.example.com/vram, not example.com/vram"
    ]


def test_a_stored_pool_works_on_and_warns_until_it_is_corrected():
    stored, asked = pool({UNENFORCED: 4, "pods": 9}), claim("a/x", {UNENFORCED: 1})
    world = World(namespace("a", {"pool": "p"}), stored, asked, claim("a/y", {"pods": 1})).settle()
    warning = f"neither Kubernetes nor fastfit enforces {UNENFORCED}; write {CARDS}"
    assert world.quotas() == {"a/fastfit-pool-p": {UNENFORCED: "1", "pods": "1"}}
    for each in (world.all(POOL)["p"], world.all(CLAIM)["a/x"]):
        assert (condition(each, "Ready")["status"], condition(each, "Enforced")["message"]) == (
            "True",
            warning,
        )
    assert not condition(world.all(CLAIM)["a/y"], "Enforced")
    assert review(world, "resourcepools", None, stored)["warnings"] == [warning]
    assert review(world, "resourcepoolclaims", None, asked)["warnings"] == [warning]
    world.patch(CLAIM, "a/x", {"spec": {"claim": {UNENFORCED: None, CARDS: 1}}})
    world.patch(POOL, "p", {"spec": {"quota": {"hard": {UNENFORCED: None, CARDS: 4}}}})
    world.settle()
    assert not condition(world.all(POOL)["p"], "Enforced")
    assert not condition(world.all(CLAIM)["a/x"], "Enforced")


@pytest.mark.parametrize("flag", ["-f", "--snapshot"])
def test_the_command_warns(tmp_path, flag):
    objects = [namespace("a", {"pool": "p"}), pool({UNENFORCED: 4}), claim("a/x", {UNENFORCED: 1})]
    (tmp_path / "pool.yaml").write_text(yaml.safe_dump_all(objects))
    assert f"write {CARDS}" in " ".join(fastfit("claims", flag, tmp_path / "pool.yaml").out.split())
