import json

import pytest

from extender.cluster.snapshot import read_snapshot
from extender.model.decoding import convert
from extender.model.disruption import NO_OBJECTION, Disruption, read_disruption
from extender.model.objects import Pod
from tests.cli.support import fastfit, write
from tests.manifests import node, pod

SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
OPT_OUTS = [
    (SAFE, "false"),
    (SAFE, "flase"),
    ("karpenter.sh/do-not-disrupt", "true"),
    ("karpenter.sh/do-not-disrupt", "30m"),
    ("karpenter.sh/do-not-evict", "true"),
    ("descheduler.alpha.kubernetes.io/prefer-no-eviction", ""),
    ("volcano.sh/preemptable", "false"),
    ("kai.scheduler/preemptibility", "non-preemptible"),
]
SCRATCH = {"name": "scratch", "emptyDir": {}}
HOST = {"name": "models", "hostPath": {"path": "/private/models"}}


def owned(name="p", kind="ReplicaSet", volumes=(), **metadata):
    made = pod(name, on="n", volumes=list(volumes))
    made["metadata"] |= {"ownerReferences": [{"kind": kind, "name": "o", "controller": True}]} | metadata
    return made


def facts(manifest):
    return read_disruption(convert(manifest, Pod, "pod"))


@pytest.mark.parametrize("where", ["annotations", "labels"])
@pytest.mark.parametrize(("key", "value"), OPT_OUTS)
def test_each_usual_opt_out_counts(where, key, value):
    assert facts(owned(**{where: {key: value}})) == Disruption(opt_out=key)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (owned(annotations={SAFE: "true", "volcano.sh/preemptable": "True"}), NO_OBJECTION),
        (owned(annotations={"fastfit.dev/movable": "false"}), Disruption(stays=True)),
        (pod("p", annotations={SAFE: "true"}), Disruption(bare=True)),
        (owned(kind="DaemonSet"), Disruption(daemon=True)),
        (owned(volumes=[SCRATCH]), Disruption(local_data=True)),
        (owned(volumes=[HOST]), Disruption(local_data=True)),
        (owned(volumes=[{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"configMap": {}}]), NO_OBJECTION),
        (owned(volumes=[SCRATCH], annotations={SAFE: "true"}), NO_OBJECTION),
        (owned(volumes=[SCRATCH], annotations={f"{SAFE}-local-volumes": "a, scratch"}), NO_OBJECTION),
        (
            owned(volumes=[SCRATCH, HOST], annotations={f"{SAFE}-local-volumes": "scratch"}),
            Disruption(local_data=True),
        ),
    ],
)
def test_owners_and_volumes(manifest, expected):
    assert facts(manifest) == expected


def test_a_snapshot_keeps_the_facts_and_an_older_one_is_known_to_lack_them(tmp_path):
    pods = [owned(f"a{n}", annotations={key: value}) for n, (key, value) in enumerate(OPT_OUTS)]
    pods += [owned("b", volumes=[SCRATCH]), owned("c", volumes=[HOST]), owned("d")]
    pods.append(owned("e", volumes=[SCRATCH], annotations={f"{SAFE}-local-volumes": "scratch"}))
    saved = tmp_path / "saved.json"

    def snapshot_of(path):
        assert fastfit("snapshot", saved, "--snapshot", path).code == 0
        return [facts(each) for each in read_snapshot(saved) if each["kind"] == "Pod"]

    assert snapshot_of(write(tmp_path / "all.yaml", node("n"), *pods)) == [facts(each) for each in pods]
    assert "/private" not in saved.read_text()
    older = tmp_path / "older.json"
    older.write_text(json.dumps({"kind": "List", "omitted": {}, "items": [node("n"), owned()]}))
    assert snapshot_of(older) == [Disruption(unknown=True)]
