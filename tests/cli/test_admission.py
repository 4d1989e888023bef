"""`admit` and `explain -f` on manifests as people write them."""

import json
from pathlib import Path

import pytest

from tests.apps.test_kinds import train_job, training_runtime
from tests.cli.support import deployment, fastfit, refusal, text, write
from tests.e2e.builders import node, pod, quota

DATA = Path(__file__).parents[1] / "data/admission"
ONE_CARD = "--snapshot", DATA / "cluster-one-card.yaml"


def admit(*files, cluster=ONE_CARD):
    options = [part for file in files for part in ("-f", DATA / file)]
    return fastfit("admit", *cluster, *options, "--reserve", "-ojson").data


def test_an_olares_chart_holds_the_card_of_its_manifest():
    answer = admit("injected-gpu.yaml", "injected-gpu-OlaresManifest.yaml")
    assert (answer["guaranteed"], answer["placements"][0]["cards"], answer["moreCopies"]) == (
        True,
        ["GPU-0"],
        0,
    )


def test_olares_gives_a_container_the_limit_where_there_is_one(tmp_path):
    manifest = tmp_path / "OlaresManifest.yaml"
    manifest.write_text((DATA / "injected-gpu-OlaresManifest.yaml").read_text() + "  limitedGpu: 30Gi\n")
    assert admit("injected-gpu.yaml", manifest)["reason"] == "SystemGPUPressure"


def test_a_limit_range_is_read():
    assert admit("limit-range.yaml")["guaranteed"]
    wrong = (DATA / "limit-range.yaml").read_text().replace("{nvidia.com/gpu: 1}", "{memory: 4GB}")
    assert "spec.limits[0].max.memory" in refusal("admit", *ONE_CARD, "-f", "-", stdin=wrong)


def test_a_request_below_its_limit_is_refused():
    cluster = "--snapshot", DATA / "cluster-eight-cards.yaml"
    assert admit("request-below-limit.yaml", cluster=cluster)["reason"] == "LimitViolated"


def test_a_snapshot_without_classes_gives_no_guarantee():
    answer = admit("unknown-priority-class.yaml")
    assert (answer["admitted"], answer["guaranteed"]) == (True, False)
    assert "very-urgent" in answer["warnings"][0]


def test_a_policy_that_is_not_supported_gets_its_warning():
    assert any("is not supported" in each for each in admit("numa-policy.yaml")["warnings"])
    assert not any("is not supported" in each for each in admit("idle-card-only.yaml")["warnings"])


def test_no_pods_are_no_copies():
    idle = text(deployment("idle", 1000, replicas=0))
    assert "copies were not counted" in fastfit("admit", *ONE_CARD, "-f", "-", stdin=idle).out
    answer = fastfit("admit", *ONE_CARD, "-f", "-", "-ojson", stdin=idle).data
    assert (answer["moreCopies"], answer["moreCopiesAtLeast"]) == (0, False)


@pytest.mark.parametrize("command", ["admit", "explain"])
def test_both_commands_read_the_same_objects(command, tmp_path):
    app = deployment("web", 1000)
    capped = write(tmp_path / "capped.yaml", app, quota("q", {"requests.cpu": "500m"}))
    ran = fastfit(command, *ONE_CARD, "-n", "default", "-f", capped)
    assert (ran.code, "ResourceQuota q has 500m left" in ran.out) == (1, True)
    odd = write(
        tmp_path / "odd.yaml", app, {"apiVersion": "example.com/v1", "kind": "Odd", "spec": pod("p")["spec"]}
    )
    assert "with --skip" in refusal(command, *ONE_CARD, "-f", odd)
    assert fastfit(command, *ONE_CARD, "-f", odd, "--skip", "Odd").code == 0


def test_explain_knows_the_kinds_of_the_settings(tmp_path):
    kind = {"apiVersion": "example.com/v1", "kind": "Notebook"}
    pods = [{"template": "spec.template", "labels": {"notebook": "{name}"}}]
    settings = tmp_path / "settings.yaml"
    settings.write_text(json.dumps({"apps": {"kinds": [kind | {"podSets": pods}]}}))
    for gpumem, code in ((1000, 0), (99_000, 1)):
        notebook = text(deployment("lab", gpumem) | kind)
        for command in ("admit", "explain"):
            assert fastfit(command, *ONE_CARD, "--config", settings, "-f", "-", stdin=notebook).code == code


def test_explain_takes_a_runtime_from_the_cluster(tmp_path):
    for cpu, code in (("1", 0), ("300", 1)):
        cluster = write(tmp_path / "cluster.yaml", node("n"), training_runtime(cpu))
        for command in ("admit", "explain"):
            assert fastfit(command, "--snapshot", cluster, "-f", "-", stdin=text(train_job())).code == code
