"""Has the checked-out release write the data, on a real API server. See README.md before running it."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import yaml

from tests.compatibility import questions, surface
from tests.compatibility.questions import BATCH, CHAT, CLAIMS, NOTES, POOL, TRAIN, member, on
from tests.compatibility.support import DATA, as_of_now, differences, run, serving
from tests.e2e.builders import LOCK, card, namespace, node, pod, running_status
from tests.e2e.control_plane import ControlPlane
from tests.e2e.processes import ROOT, wait_until

_KINDS = (
    "Node",
    "Namespace",
    "Deployment",
    "Pod",
    "App",
    "ResourcePool",
    "ResourcePoolClaim",
    "ResourceQuota",
)
_COMMANDS = (
    "top,explain,admit,claims,snapshot,serve,scheduler-config,render,remove-finalizers,check,import-hami,"
    "replay,app status,app stop,app resume"
)
_METHODS = ("load", "apply", "delete", "filter", "place", "bind", "nodes")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data) -> bool:
        return True


def brief(lists: dict) -> dict:
    """Leave out each field that a longer line implies."""

    def implied(line: str, lines: list[str]) -> bool:
        path = re.sub(" (object|array)$", "", line)
        return any(each != line and each.startswith((f"{path}.", f"{path}[", f"{line} ")) for each in lines)

    return {name: [each for each in lines if not implied(each, lines)] for name, lines in lists.items()}


def save(name: str, data, flow: bool | None = None) -> None:
    text = yaml.dump(data, Dumper=_Dumper, sort_keys=False, default_flow_style=flow, width=110)
    (DATA / name).write_text(text)


def fill(api, http) -> None:
    def view(name: str) -> dict:
        return next((each for each in http.get("/v1/nodes").json()["nodes"] if each["name"] == name), {})

    def admit(body: dict) -> None:
        http.post("/v1/apps/admit", json=body).raise_for_status()
        for each in body.get("manifests", ()):
            api.create(each | {"metadata": each["metadata"] | {"namespace": "team-a"}})

    def bind(manifest: dict) -> None:
        made = api.create(manifest)
        space, name, uid = (made["metadata"][key] for key in ("namespace", "name", "uid"))
        (where,) = http.post("/place", json=questions.offer(made)).json()["NodeNames"]
        body = {"PodName": name, "PodNamespace": space, "PodUID": uid, "Node": where}
        assert not http.post("/bind", json=body).json()["Error"]
        # As the device plugin and the kubelet would. The pod's annotations stay as bind wrote them.
        api.patch("Node", where, {"metadata": {"annotations": {LOCK: None}}})
        api.patch("Pod", name, {"status": running_status(made)}, space, "status")

    def reservation(name: str) -> dict:
        return api.get("App", name, "team-a")["spec"].get("reservation", {})

    wait_until(lambda: view("small"), "the nodes")
    admit(CHAT)
    bind(member("chat-0", 10000, "big"))
    wait_until(lambda: not reservation("chat"), "the reservation to be spent")
    admit(TRAIN)
    bind(member("train-0", 30000, "big"))
    wait_until(lambda: reservation("train").get("arrived"), "a slot to be taken")
    admit(BATCH)
    wait_until(lambda: http.post("/v1/apps/team-a/batch/stop", json={}).is_success, "the stop")
    admit(NOTES)
    api.create(POOL)
    for each in CLAIMS:
        name, space = each["metadata"]["name"], each["metadata"]["namespace"]
        api.create(each)
        wait_until(lambda n=name, s=space: api.get("ResourcePoolClaim", n, s).get("status"), "a claim")
    bind(pod("asr", 2000, cores=30, cpu="1", namespace="speech", **on("small")))
    api.create(member("train-1", 30000, "big"))
    api.create(pod("stranger", 20000, namespace="team-b"))
    api.create(pod("bypass", 90000, namespace="team-b", schedulerName="other"))

    def in_use() -> bool:
        conditions = api.get("ResourcePoolClaim", "a-serving", "speech")["status"]["conditions"]
        return any(each["reason"] == "InUse" for each in conditions)

    wait_until(in_use, "the claim to be in use")


def stored(api) -> list[dict]:
    """As `kubectl get -o yaml` gives them."""
    found = []
    for kind in _KINDS:
        for each in api.list(kind):
            del each["metadata"]["managedFields"]
            if not each["metadata"]["name"].startswith("kube-"):
                found.append({"apiVersion": "apps/v1" if kind == "Deployment" else "v1", "kind": kind} | each)
    return found


def write_cluster(folder: Path) -> None:
    plane = ControlPlane(folder)
    try:
        plane.start()
        api = plane.api
        for file in sorted(ROOT.glob("manifests/crds/*.yaml")):
            api.create(yaml.safe_load(file.read_text()))
        odd = [card("GPU-odd-0", 16000, health=False), card("GPU-odd-1", 16000, mode="mig")]
        for each in (
            node("big", [card(f"GPU-big-{at}", 40000, type="NVIDIA A100") for at in (0, 1)]),
            node("small", [19000], cpu="16", memory="64Gi", allocatable={"example.com/gpu": "10"}),
            node("odd", odd, cpu="8", memory="32Gi"),
            node("cpu", cpu="8", memory="32Gi", taints=[{"key": "dedicated", "effect": "NoSchedule"}]),
            namespace("team-a", {"example.com/owner": "ann", "fastfit.dev/admission": "enforce"}),
            namespace("team-b"),
            *(namespace(name, {"pool": "research"}) for name in ("speech", "vision")),
        ):
            api.create(each)
        with serving(folder, "--kubeconfig", plane.kubeconfig) as http:
            fill(api, http)
        save("stored.yaml", {"apiVersion": "v1", "kind": "List", "items": stored(api)})
        run("snapshot", DATA / "snapshot.json", "--kubeconfig", plane.kubeconfig).check_returncode()
    finally:
        plane.close()
    commit = subprocess.check_output(
        ["git", "log", "-1", "--format=%h", "--", "extender"], cwd=ROOT, text=True
    )
    save("release.yaml", {"commit": commit.strip(), "recordedAt": int(time.time())})


def reasons() -> dict:
    """The codes in the manual's tables."""
    found = {}
    for page in ("reasons", "apps", "reservations", "queue", "pools", "routes", "moving-from-hami"):
        rows = re.findall(r"^\|.*", (ROOT / f"docs/{page}.md").read_text().split("## Moving from O")[0], re.M)
        found[page] = sorted(set(re.findall(r"`([A-Z]\w+)[`:]", "\n".join(rows))) - {"Kind", "Ni_"})
    return found


def write_answers(folder: Path) -> None:
    objects, snapshot = as_of_now("stored.yaml", folder), as_of_now("snapshot.json", folder)
    for each in ("stored", "snapshot", "settings"):
        (folder / each).mkdir()
    with serving(folder / "snapshot", "--snapshot", snapshot) as http:
        of_snapshot = questions.ask_routes(http)
    with serving(folder / "stored", "--snapshot", objects) as http:
        routes = questions.ask_routes(http)
        fields = surface.route_fields(http)
    settings = questions.ask_under_settings(folder / "settings", objects, "--config", DATA / "settings.yaml")
    save(
        "answers.yaml", {"routes": routes, "commands": questions.ask_commands(snapshot), "settings": settings}
    )
    page = (ROOT / "docs/routes.md").read_text()
    variables = re.findall(r"^\| `([\w.]+)`<br>`(\w+)`", (ROOT / "docs/settings.md").read_text(), re.M)
    names = ("Fastfit", "Result", *(f"Fastfit.{each}" for each in _METHODS))
    offered = {
        "routes": re.findall(r"^\| `((?:GET|POST|DELETE) \S+)` \| (?!Private)", page, re.M),
        "flags": surface.flags(["fastfit", *(f"fastfit {each}" for each in _COMMANDS.split(","))]),
        "settings": dict(variables),
        "metrics": questions.provoke_metrics(folder, objects),
        "reasons": reasons(),
        "python": {name: surface.parameters(name) for name in names},
    }
    save("surface.yaml", offered)
    schemas = {"helm": surface.helm_values(), "crds": surface.crd_fields(), "fields": fields}
    save("fields.yaml", {name: brief(each) for name, each in schemas.items()}, flow=False)
    assert not (changed := differences(routes, of_snapshot)), changed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        for variable in [each for each in os.environ if each.startswith(("KUBE", "FASTFIT_"))]:
            del os.environ[variable]
        os.environ["HOME"] = home
        if not (DATA / "stored.yaml").exists():
            write_cluster(Path(home))
        write_answers(Path(home))
