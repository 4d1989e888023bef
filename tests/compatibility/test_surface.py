"""Everything that release 0.1.0 offered is still there. More is welcome."""

import json
import re
from functools import reduce
from importlib.metadata import distribution

import pytest

import extender
from tests.compatibility import questions, surface
from tests.compatibility.support import as_of_now, recorded, run, serving
from tests.e2e.builders import node, pod
from tests.e2e.processes import ROOT

RELEASED = recorded("surface.yaml") | recorded("fields.yaml")
_COMPOSED = (
    *(f"{who}{what}Pressure" for who in ("System", "K8sRequest", "User") for what in ("CPU", "Memory")),
    *("OutOfcpu", "PodNamespace", "FailedNodes", "FailedAndUnresolvableNodes"),
    *("NodeNameToMetaVictims", "NodeNameToVictims"),
)
_WAITING = [
    who + what for who in ("Pod", "Server") for what in ("Starting", "PendingTooLong", "Unschedulable")
]


def lost(then: dict, now: dict) -> list[str]:
    gone = [name for name in then if name not in now]
    return gone + [
        f"{name}: {each}" for name in then if name in now for each in then[name] if each not in now[name]
    ]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("surface")
    with serving(folder, "--snapshot", as_of_now("stored.yaml", folder)) as client:
        yield client


@pytest.mark.parametrize("route", RELEASED["routes"])
def test_a_route_is_served(http, route):
    method, path = route.split()
    name = {"pods": "chat-0", "pools": "research"}.get(path.split("/")[2] if "{" in path else "", "batch")
    name = "chat" if route == "DELETE /v1/apps/{namespace}/{name}" else name
    reply = http.request(method, path.format(namespace="team-a", name=name), json={})
    # An empty body may be refused, but only by a route that is there.
    assert reply.status_code in ((200,) if method == "GET" else (200, 400, 409, 422)), reply.text


def test_request_and_reply_fields(http):
    assert lost(RELEASED["fields"], surface.route_fields(http)) == []


def test_commands_and_flags():
    assert lost(RELEASED["flags"], surface.flags(list(RELEASED["flags"]))) == []


def test_the_flags_that_help_does_not_show():
    done = run("explain", "--demo", "-A", "--all-namespaces")
    assert (done.returncode, "team-b/chat-1" in done.stdout) == (1, True), done.stderr


def test_installed_commands():
    scripts = distribution("kube-fastfit").entry_points.select(group="console_scripts")
    for name in ("fastfit", "kubectl-fastfit"):
        assert callable(scripts[name].load())


def test_the_settings_file_has_every_setting():
    """So the tests that open it, as a file and as variables, try them all."""
    settings = recorded("settings.yaml")
    assert [key for key in RELEASED["settings"] if not reduce(dict.get, key.split("."), settings)] == []


def test_metrics_and_their_labels(tmp_path):
    now = questions.provoke_metrics(tmp_path, as_of_now("stored.yaml", tmp_path))
    assert lost(RELEASED["metrics"], now) == []


def test_reason_codes_and_other_names_are_still_spelt_in_the_package():
    """The stored answers provoke the common codes. For the rest, this notices a rename or a removal."""
    files = [each for folder in ("extender", "_fastfit") for each in (ROOT / folder).rglob("*.py*")]
    text = "".join(each.read_text() for each in files if each.suffix in (".py", ".pyx"))
    words = set(re.findall(r"\w+", text))
    # Some are put together at run time. Those are in what other tests compare, or are provoked below.
    words |= {*_COMPOSED, *_WAITING}
    assert lost(RELEASED["reasons"], dict.fromkeys(RELEASED["reasons"], words)) == []
    assert "FASTFIT_TOKEN" in words


def test_the_reasons_for_which_an_app_waits(tmp_path):
    """In the namespace of its name, each app has one pod, which has no node."""
    pods = {
        "starting": pod("p", 1000),
        "pendingtoolong": pod("p", 1000),
        "unschedulable": pod("p", 90000),
    }
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    pods["unschedulable"]["status"] = {"phase": "Pending", "conditions": [refused]}
    pods["pendingtoolong"]["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    objects = [node("a", [16000])]
    for name, each in pods.items():
        each["metadata"] |= {"namespace": name, "labels": {"app.kubernetes.io/instance": "own"}}
        objects += [
            each,
            questions.custom("App", "own", {}, namespace=name),
            questions.custom("App", name, {"sharedServer": {"namespace": name}}, namespace="clients"),
        ]
    (tmp_path / "objects.json").write_text(json.dumps(objects))
    with serving(tmp_path, "--snapshot", tmp_path / "objects.json") as http:
        apps = [*(f"{name}/own" for name in pods), *(f"clients/{name}" for name in pods)]
        assert [http.get(f"/v1/apps/{each}").json()["reason"] for each in apps] == _WAITING


def test_custom_resources():
    assert lost(RELEASED["crds"], surface.crd_fields()) == []


def test_helm_values():
    assert lost(RELEASED["helm"], surface.helm_values()) == []


def test_python_names():
    assert {"BindError", "Fastfit", "InvalidInputError", "Result"} <= set(extender.__all__)
    assert issubclass(extender.InvalidInputError, ValueError)
    assert issubclass(extender.BindError, Exception)
    now = {name: surface.parameters(name) for name in RELEASED["python"]}
    assert lost(RELEASED["python"], now) == []
    required = [each for name in now for each in now[name] if "=" not in each and "variadic" not in each]
    assert set(required) <= {each for released in RELEASED["python"].values() for each in released}


def test_the_demo_loads_by_the_path_that_the_manual_gave(monkeypatch):
    monkeypatch.chdir(ROOT)
    fit = extender.Fastfit.load("extender/runtime/demo.yaml")
    limits = {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 10240}
    subject = {
        "metadata": {"name": "try"},
        "spec": {"containers": [{"name": "m", "resources": {"limits": limits}}]},
    }
    result = fit.filter(subject)
    assert isinstance(result, extender.Result)
    assert result.nodes == ["gpu-big", "gpu-mixed"]
    assert result.failed["gpu-small"].startswith("CardInsufficientMemory")
    assert len(fit.bind(subject, fit.place(subject))) == 1
    assert fit.delete("Pod", "try")
    with pytest.raises(extender.InvalidInputError):
        fit.delete("NoSuchKind", "try")
