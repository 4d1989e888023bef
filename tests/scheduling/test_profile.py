import copy

import pytest

from extender.model.decoding import convert
from extender.model.errors import InvalidInputError
from extender.scheduling.profile import merged_config, overwritten_resources, own_config
from extender.settings import Settings

URL = "http://127.0.0.1:8888"
HEADER = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
SHARES = ["nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores", "nvidia.com/priority"]


def nvidia(resources):
    return [name for name in resources if name.startswith("nvidia.com/")]


def merge(**fields):
    return merged_config(HEADER | fields, URL, Settings())


def test_its_own_scheduler_sends_every_pod_and_every_node():
    config = own_config(URL + "/", Settings())
    deciding, binding = config["extenders"]
    assert config["percentageOfNodesToScore"] == 100
    assert [each["schedulerName"] for each in config["profiles"]] == ["fastfit", "hami-scheduler"]
    for each in config["profiles"]:
        assert nvidia(each["pluginConfig"][0]["args"]["ignoredResources"]) == SHARES
    assert (deciding["filterVerb"], deciding["preemptVerb"], "bindVerb" in deciding) == (
        "place",
        "preempt",
        False,
    )
    assert (binding["bindVerb"], binding["httpTimeout"]) == ("bind", "120s")
    for each in config["extenders"]:
        assert (each["urlPrefix"], each["ignorable"], "managedResources" in each) == (URL, False, False)


def test_settings_reach_the_configuration():
    given = {
        "schedulerName": "gpus",
        "gpu": {"resources": {"memory": "example.com/vram"}},
        "scheduling": {"bindTimeoutSeconds": 30},
    }
    config = own_config(URL, convert(given, Settings, "settings"), "/etc/kubeconfig")
    assert config["leaderElection"]["resourceName"] == "gpus-scheduler"
    assert "example.com/vram" in config["profiles"][0]["pluginConfig"][0]["args"]["ignoredResources"]
    assert config["extenders"][1]["httpTimeout"] == "30s"
    assert config["clientConnection"]["kubeconfig"] == "/etc/kubeconfig"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:8888",
        "ftp://host",
        "http://",
        "http://host:0",
        "http://host:x",
        "http://host?a",
        "http://a b",
    ],
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InvalidInputError, match="--url"):
        own_config(url, Settings())


def test_a_merge_keeps_what_was_there_and_scopes_fastfit_to_gpu_pods():
    gangs = {
        "schedulerName": "batch",
        "plugins": {"queueSort": {"enabled": [{"name": "Coscheduling"}]}},
        "pluginConfig": [{"name": "Coscheduling", "args": {"value": 5}}],
    }
    other = {"urlPrefix": "http://127.0.0.1:9", "filterVerb": "filter"}
    theirs = HEADER | {"profiles": [gangs], "extenders": [other], "percentageOfNodesToScore": 30}
    before = copy.deepcopy(theirs)
    config = merged_config(theirs, URL, Settings())
    assert theirs == before
    assert config["percentageOfNodesToScore"] == 30
    added = [
        gangs | {"schedulerName": name, "percentageOfNodesToScore": 100}
        for name in Settings().scheduler_names
    ]
    assert config["profiles"] == [gangs, *added]
    kept, ours = config["extenders"]
    assert (kept, ours["filterVerb"], ours["bindVerb"]) == (other, "place", "bind")
    ignored = {each["name"]: each["ignoredByScheduler"] for each in ours["managedResources"]}
    assert (nvidia(name for name in ignored if ignored[name]), ignored["nvidia.com/gpu"]) == (SHARES, False)
    assert merged_config(config, URL + "/", Settings()) == config


@pytest.mark.parametrize("fields", [{}, {"profiles": None}, {"profiles": [{}]}])
def test_a_merge_keeps_the_default_profile_that_was_only_implied(fields):
    assert merge(**fields)["profiles"][0] == {"schedulerName": "default-scheduler"}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"extenders": [{"urlPrefix": "https://127.0.0.1:443", "bindVerb": "bind"}]},
            "already has a bindVerb",
        ),
        ({"extenders": [{"managedResources": [{"name": "nvidia.com/gpu"}]}]}, "manages nvidia.com/gpu"),
        ({"kind": "ConfigMap"}, "expected one KubeSchedulerConfiguration"),
        ({"profiles": "default"}, "`profiles` must be a list"),
        ({"extenders": [1]}, "`extenders` must be a list"),
        ({"clientConnection": []}, "`clientConnection` must be a block"),
    ],
)
def test_a_merge_that_cannot_work_is_refused(fields, cause):
    with pytest.raises(InvalidInputError, match=cause):
        merge(**fields)


def test_resources_that_a_profile_would_stop_ignoring_are_named_once():
    fit = {"name": "NodeResourcesFit", "args": {"ignoredResources": ["example.com/foo", SHARES[0]]}}
    assert overwritten_resources(merge(profiles=[{"pluginConfig": [fit]}])) == ["example.com/foo"]
