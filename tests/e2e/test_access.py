"""Every route of the TLS port: as a stranger, as another tenant, and with generated input."""

import json
import re
import socket
import ssl
from types import SimpleNamespace

import httpx
import pytest
import schemathesis
import yaml
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode

from extender.server.app import make_app
from extender.server.openapi import VERB_PATHS
from extender.server.tls.issuing import issue, new_authority
from tests.chart.helm import CHART
from tests.e2e.api import trusting
from tests.e2e.builders import container, namespace, node, placed_pod, pod
from tests.e2e.processes import TIMEOUT, wait_until
from tests.e2e.programs import Programs
from tests.e2e.replicas import metric
from tests.manifests import runtime_with

# In every name that the other tenant must never see.
SECRET = "zebra"
THEIRS, OURS = f"{SECRET}-team", "our-team"
ROUTES = [
    (method, route.path_format)
    for route in make_app(runtime_with()).routes
    for method in sorted(route.methods - {"HEAD"})
]
OPEN = ("/healthz", "/readyz")


def deployment(name: str, home: str, gpumem: int) -> dict:
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [container(gpumem=gpumem)]}}
    spec = {"replicas": 1, "selector": {"matchLabels": {"app": name}}, "template": template}
    metadata = {"name": name, "namespace": home}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def claim(name: str, home: str, cpu: str) -> dict:
    spec = {"pool": "shared", "claim": {"requests.cpu": cpu}}
    metadata = {"name": name, "namespace": home}
    return {
        "apiVersion": "fastfit.dev/v1alpha1",
        "kind": "ResourcePoolClaim",
        "metadata": metadata,
        "spec": spec,
    }


def populate(api) -> None:
    for path in sorted((CHART / "crds").iterdir()):
        api.create(yaml.safe_load(path.read_text()))
    pool = {"selectors": [{"matchLabels": {"pool": "shared"}}], "quota": {"hard": {"requests.cpu": "4"}}}
    rules = [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]},
        {"apiGroups": ["fastfit.dev"], "resources": ["apps/operations"], "verbs": ["create"]},
    ]
    for each in (
        *(namespace(name, {"pool": "shared", "fastfit.dev/admission": "enforce"}) for name in (THEIRS, OURS)),
        node("n", [16384]),
        placed_pod(f"{SECRET}-pod", "n", "GPU-n-0", 8000, cpu="1", namespace=THEIRS),
        placed_pod("our-pod", "n", "GPU-n-0", 1000, cpu="1", namespace=OURS),
        pod(f"{SECRET}-waiting", 16000, namespace=THEIRS),
        pod("our-waiting", 16000, namespace=OURS),
        deployment(f"{SECRET}-app", THEIRS, 4000),
        {
            "apiVersion": "fastfit.dev/v1alpha1",
            "kind": "ResourcePool",
            "metadata": {"name": "shared"},
            "spec": pool,
        },
        claim(f"{SECRET}-claim", THEIRS, "3"),
        claim("our-claim", OURS, "3"),
        {"kind": "Role", "metadata": {"name": "tenant", "namespace": OURS}, "rules": rules},
        {
            "kind": "RoleBinding",
            "metadata": {"name": "tenant", "namespace": OURS},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "tenant"},
            # The account lives elsewhere, so only a review can find its namespace.
            "subjects": [{"kind": "ServiceAccount", "name": "tenant", "namespace": "default"}],
        },
    ):
        api.create(each)


@pytest.fixture(scope="module")
def world(_shared_control_plane, tmp_path_factory):
    plane, api = _shared_control_plane, _shared_control_plane.api
    programs = Programs(plane, tmp_path_factory.mktemp("access"))
    try:
        populate(api)
        server, token = programs.fastfit("server: {logLevel: debug}", tls=True), plane.token_for("tenant")
        app = {"name": f"{SECRET}-app", "namespace": THEIRS, "reserve": True, "reserveSeconds": 3600}
        app |= {"manifests": [deployment(f"{SECRET}-app", THEIRS, 4000)]}
        assert server.http.post("/v1/apps/admit", json=app).status_code == 200

        def state():
            specs = [each["spec"] for kind in ("App", "Deployment") for each in api.list(kind)]
            return server.http.get("/v1/nodes").json(), specs

        with server.https() as stranger, server.https(token) as tenant, server.https(plane.token) as admin:
            before, schema = state(), schemathesis.openapi.from_dict(admin.get("/openapi.json").json())
            yield SimpleNamespace(**locals())
        assert token not in server.log and plane.token not in server.log and "Traceback" not in server.log
    finally:
        programs.close()
        plane.wipe()


@pytest.fixture(autouse=True)
def _nothing_changes(world):
    yield
    assert world.state() == world.before


def about(home: str, path: str) -> tuple[str, dict]:
    """A sound call of that route, about one namespace."""
    name = f"{SECRET}-app" if home == THEIRS else "our-app"
    big = pod("big", 16000, namespace=home, priority=1000)
    review = {"uid": "1", "namespace": home, "kind": {"kind": "Pod"}, "object": big}
    if "resourcepool" in path:
        review["object"] = claim("more", home, "4") if "claims" in path else {"metadata": {"name": "shared"}}
    body = {
        # The kubelet would evict others for a critical pod, and the verdict says whom.
        "/v1/pods/admit": {"pod": pod("big", cpu="64", namespace=home, priority=2_000_001_000), "node": "n"},
        "/v1/pods/explain": {"pod": big},
        "/v1/apps/admit": {"name": name, "namespace": home, "reserve": True, "requirement": {"gpu": "15Gi"}},
        "/v1/apps/explain": {"namespace": home, "manifests": [big]},
        "/v1/apps/copies": {"name": name, "namespace": home, "requirement": {"gpu": "15Gi"}},
        "/page/ask": {"manifest": json.dumps(big)},
    }.get(path, {"request": review} if path.startswith("/webhooks/") else {})
    if path in VERB_PATHS:
        body = {"Pod": pod("small", 100, namespace=home), "NodeNames": ["n"]}
    if path == "/v1/pods/waiting":
        path += "?namespace={namespace}"
    return path.format(namespace=home, name="shared" if "/pools/" in path else name), body


@pytest.mark.parametrize(
    ("method", "path"), [each for each in ROUTES if not each[1].startswith("/webhooks/")]
)
def test_a_stranger_gets_only_the_probes(world, method, path):
    url, body = about(THEIRS, path)
    for headers in ({}, {"Authorization": "Bearer not-a-token"}, {"fastfit-forwarded": "1"}):
        answer = world.stranger.request(method, url, json=body, headers=headers)
        assert answer.status_code == (200 if path in OPEN else 401)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        each
        for each in ROUTES
        if re.match("/v1/(apps/|pods/|snapshot|what-if|defrag|moves)|/page/ask|/[a-z]+$", each[1])
    ],
)
def test_a_tenant_is_kept_out_of_other_namespaces_the_metrics_and_the_verbs(world, method, path):
    url, body = about(THEIRS, path)
    expected = 200 if path in OPEN else 401 if path in VERB_PATHS else 403
    assert world.tenant.request(method, url, json=body).status_code == expected


@pytest.mark.parametrize(("method", "path"), ROUTES)
def test_no_answer_to_a_tenant_names_another(world, method, path):
    url, body = about(OURS, path)
    answer = world.tenant.request(method, url, json=body)
    assert answer.status_code < 500 and SECRET not in answer.text


@pytest.mark.parametrize(
    "path", ["/v1/nodes", "/v1/pools", "/v1/pools/shared", "/v1/pods/explain", "/v1/pods/admit"]
)
def test_a_tenant_sees_their_own_names_and_an_administrator_all(world, path):
    method = "POST" if "/pods/" in path else "GET"
    body = about(OURS, path)[1]
    assert re.search("our-(pod|claim)", world.tenant.request(method, path, json=body).text)
    assert SECRET in world.admin.request(method, path, json=body).text


@pytest.mark.parametrize("path", ["/", "/v1/pods/waiting", "/v1/queue"])
def test_a_tenant_sees_only_their_own_waiting_pods(world, path):
    seen = world.tenant.get(path).text
    assert "our-waiting" in seen and SECRET not in seen
    assert f"{SECRET}-waiting" in world.admin.get(path).text


def test_a_guess_at_another_tenant_s_name_is_not_confirmed(world):
    def shown(client, guess):
        return "GPU-n-0" in client.get("/", params={"q": guess}).text

    assert shown(world.tenant, "our-pod") and shown(world.admin, SECRET) and not shown(world.tenant, SECRET)
    path = f"/v1/pods/{OURS}/{SECRET}/explain"
    assert THEIRS in world.admin.get(path).text and THEIRS not in world.tenant.get(path).text


@pytest.mark.parametrize(
    "more", [{"sharedServer": {"namespace": THEIRS}}, {"manifests": [deployment("ours", THEIRS, 100)]}]
)
def test_an_app_cannot_reach_into_another_namespace(world, more):
    app = {"name": "ours", "namespace": OURS, "reserve": True, "requirement": {"gpu": "1Gi"}}
    assert world.tenant.post("/v1/apps/admit", json=app | more).status_code == 403


def test_only_a_peer_s_certificate_is_the_operator_and_only_the_scheduler_s_opens_the_verbs(world, tmp_path):
    def statuses(authority, names, user):
        issue(authority, names, user).write(tmp_path)
        context = trusting(world.server.cert_dir / "ca.crt")
        context.load_cert_chain(tmp_path / "tls.crt", tmp_path / "tls.key")
        with httpx.Client(base_url=world.server.tls_url, verify=context, trust_env=False) as client:
            verb = client.post("/filter", json=about(OURS, "/filter")[1])
            return verb.status_code, client.get("/v1/nodes").status_code

    ours = world.programs.authority
    assert statuses(ours, ["fastfit.test"], "fastfit") == (200, 200)
    assert statuses(ours, [], "system:kube-scheduler") == (200, 401)
    assert statuses(ours, [], "kube-apiserver") == (401, 401)
    assert statuses(ours, ["other.test"], "fastfit") == (401, 401)
    with pytest.raises((httpx.TransportError, ssl.SSLError)):
        statuses(new_authority(), ["fastfit.test"], "system:kube-scheduler")


@pytest.mark.parametrize("path", ["/place%0A", "/place/", "//place", "/webhooks/%2E%2E/place", "/%70lace"])
def test_a_verb_has_no_other_spelling(world, path):
    answer = world.tenant.post(world.server.tls_url + path, json=about(OURS, "/place")[1])
    assert answer.status_code in (307, 401, 404, 422)


def test_endless_headers_are_cut_off(world):
    address = "127.0.0.1", httpx.URL(world.server.tls_url).port
    context = trusting(world.server.cert_dir / "ca.crt")
    with context.wrap_socket(
        socket.create_connection(address, TIMEOUT), server_hostname=address[0]
    ) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nX: " + b"x" * (64 << 10))
        assert b"the headers are longer" in client.recv(4096)


def test_a_renewed_certificate_is_served_without_a_restart(world):
    renewal = issue(world.programs.authority, ["fastfit.test", "127.0.0.1"])
    renewal.write(world.server.cert_dir)
    address = "127.0.0.1", httpx.URL(world.server.tls_url).port
    wait_until(lambda: ssl.get_server_certificate(address).encode() == renewal.certificate, "the renewal")
    assert metric(world.server, "fastfit_certificate_expiry_timestamp_seconds") > 0


def containers_of(inner):
    keys = st.sampled_from(["metadata", "spec", "name", "containers", "claim", "kind"])
    return st.lists(inner, max_size=2) | st.dictionaries(keys, inner)


JSON_VALUES = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), containers_of, max_leaves=6)
WITH_INPUT = [each for each in ROUTES if each[1].startswith("/v1/") or each[0] == "POST"]


@pytest.mark.parametrize("examples", [4, pytest.param(100, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("method", "path"), WITH_INPUT)
def test_generated_input_gets_no_500(world, method, path, examples):
    chosen = settings(max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
    if path.startswith("/webhooks/"):

        @chosen
        @given(JSON_VALUES, JSON_VALUES)
        def call(new, old):
            review = about(OURS, path)[1]["request"] | {"object": {"spec": new, "metadata": old or {}}}
            assert world.stranger.post(path, json={"request": review}).status_code < 500

    elif path == "/page/ask":

        @chosen
        @given(JSON_VALUES)
        def call(value):
            manifest = json.dumps({"apiVersion": "v1", "kind": "Pod", "spec": value})
            assert world.admin.post(path, json={"manifest": manifest}).status_code < 500

    else:
        operation = world.schema[path][method]

        # Any text suits a path parameter's schema, so there the generated names are the bad input.
        mode = GenerationMode.NEGATIVE if operation.body else GenerationMode.POSITIVE

        @chosen
        @given(operation.as_strategy(generation_mode=mode))
        def call(case):
            url = case.as_transport_kwargs(base_url=world.server.url)["url"]
            body = json.dumps(case.body, default=repr) if operation.body else None
            answer = world.server.http.request(method, url, content=body)
            assert answer.status_code < 500, answer.text

    call()
