"""Small clusters and pods, drawn from few values so that they often collide."""

from hypothesis import strategies as st

from tests import mig
from tests.manifests import card, container, node, pod

NAMES = ["n0", "n1", "n2"]
some = st.sampled_from
keys, values = some(["zone", "disk", "rank"]), some(["a", "b", "", "7", "010"])
effects = some(["NoSchedule", "NoExecute", "PreferNoSchedule"])


def optional(**fields):
    return st.fixed_dictionaries({}, optional=fields)


def few(each, most=2, least=0):
    return st.lists(each, min_size=least, max_size=most)


taints = st.fixed_dictionaries({"key": keys, "effect": effects}, optional={"value": values})
tolerations = optional(
    key=keys | st.just("node.kubernetes.io/unschedulable"),
    operator=some(["Exists", "Equal"]),
    value=values,
    effect=effects,
)
expressions = st.fixed_dictionaries(
    {
        "key": keys,
        "operator": some(["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]),
        "values": few(values),
    }
)
fields = st.fixed_dictionaries(
    {"key": st.just("metadata.name"), "operator": some(["In", "NotIn"]), "values": few(some(NAMES))}
)
affinities = few(optional(matchExpressions=few(expressions), matchFields=few(fields, 1))).map(
    lambda terms: {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    }
)
ports = st.fixed_dictionaries(
    {"containerPort": st.just(80), "hostPort": some([0, 80, 81])},
    optional={"hostIP": some(["0.0.0.0", "127.0.0.1", "::"]), "protocol": some(["TCP", "UDP"])},
)
amounts = optional(
    **{
        "cpu": some(["0", "500m", "1", "3"]),
        "memory": some(["1Gi", "3Gi"]),
        "ephemeral-storage": some(["1G", "2G"]),
        "hugepages-2Mi": some(["2Mi", "4Mi"]),
        "example.com/dongle": some(["1", "2"]),
    }
)
plain_containers = st.builds(
    lambda given, open_: container(**given) | {"ports": open_}, amounts, few(ports, 1)
)
constraints = optional(
    nodeSelector=st.dictionaries(keys, values, max_size=1), affinity=affinities, tolerations=few(tolerations)
)


@st.composite
def plain_clusters(draw):
    nodes, pods = [], []
    for name in NAMES:
        allocatable = {"cpu": "4", "memory": "4Gi", "pods": draw(some(["2", "9"]))} | draw(amounts)
        spec = draw(optional(unschedulable=some([False, False, True]), taints=few(taints, 1)))
        nodes.append(node(name, labels=draw(st.dictionaries(keys, values)), allocatable=allocatable, **spec))
        pods += [pod(f"{name}-{n}", each, on=name) for n, each in enumerate(draw(few(plain_containers)))]
    return nodes, pods


plain_pods = st.builds(
    lambda apps, inits, spec, name: pod("new", *apps, inits=inits, on=name, **spec),
    few(plain_containers, 2, 1),
    few(plain_containers, 1),
    constraints,
    some([None] * 5 + NAMES[:1]),
)

cards = st.fixed_dictionaries(
    {
        "devmem": some([8, 12, 12, 16]),
        "count": some([2, 10, 10]),
        "devcore": some([100, 100, 100, 200]),
        "numa": some([0, 1]),
        "type": some(["NVIDIA A10", "NVIDIA A10", "NVIDIA T4"]),
        "health": some([True] * 7 + [False]),
    }
)


def gpu_containers(counts=(1, 1, 1, 2), **more):
    size = optional(mib=st.integers(1, 10)) | st.fixed_dictionaries({"mib": st.integers(3, 8)})
    size |= st.fixed_dictionaries({"percent": some([25, 50])})
    cores = some([None, None, None, 0, 30, 50, 100])
    return st.builds(
        lambda size, **rest: container(**size, **rest), size, gpu=some(counts), cores=cores, **more
    )


@st.composite
def gpu_clusters(draw, names=NAMES[:2]):
    nodes, pods = [], []
    for name in names:
        own = [card(f"{name}-{n}", index=n, **each) for n, each in enumerate(draw(few(cards, 4, 1)))]
        scores = draw(st.none() | st.lists(some([10, 40, 240]), min_size=6, max_size=6))
        links = mig.links([each["id"] for each in own], scores) if scores else {}
        nodes.append(node(name, own, annotations=links, allocatable={"nvidia.com/gpu": "100"}))
        for n in range(draw(st.integers(0, 3))):
            held, mib, cores = draw(some(own))["id"], draw(st.integers(1, 6)), draw(some([0, 0, 50, 100]))
            written = f"{held},NVIDIA,{mib},{cores}:;"
            pods.append(pod(f"{name}-p{n}", container(mib, cores=cores), on=name, cards=written))
    return nodes, pods


selection = st.just({}) | optional(
    **{
        "nvidia.com/use-gputype": st.just("a10"),
        "nvidia.com/nouse-gpuuuid": some(["n0-0", "n0-1,n1-0"]),
        "nvidia.com/numa-bind": st.just("true"),
        "hami.io/gpu-scheduler-policy": some(["binpack", "spread", "bestfit", "mutex", "topology-aware"]),
    }
)
gpu_pods = st.builds(
    lambda apps, inits, annotations: pod("new", *apps, inits=inits, annotations=annotations),
    few(gpu_containers(), 3, 1),
    st.just([]) | few(gpu_containers(sidecar=st.booleans())),
    selection,
)

allowlists = some([mig.A100, mig.A100, mig.A100_ALL, mig.A30, mig.A100[1:3]])


@st.composite
def mig_clusters(draw):
    """Instances lie anywhere, as departures leave them. Now and then a card is not in MIG mode."""
    nodes, pods = [], []
    for name in NAMES[:2]:
        own = []
        for n in range(draw(st.integers(1, 2))):
            more = {"index": n, "numa": draw(some([0, 1])), "health": draw(some([True] * 7 + [False]))}
            own.append(mig.mig_card(f"{name}-{n}", draw(allowlists), **more))
            own[-1]["count"] = draw(some([7, 7, 7, 2]))
            places = [(each, at) for each in own[-1]["migProfiles"] for at in each["placements"]]
            taken = set()
            for profile, at in draw(few(some(places), 3)):
                slices = set(range(at["start"], at["start"] + at["size"]))
                if not slices & taken:
                    taken |= slices
                    pods.append(mig.running(f"p{len(pods)}", name, own[-1], profile["name"], at["start"]))
        own += draw(some([[], [], [], [card(f"{name}-plain", 10240, index=9)]]))
        nodes.append(node(name, own, allocatable={"nvidia.com/gpu": "100"}))
    return nodes, pods


def mig_containers(counts, **more):
    size = st.fixed_dictionaries({"mib": some([1000, 4864, 4865, 9000, 12000, 19968, 20000, 40960])})
    size |= some([{"mib": 4000}, {"mib": 9000}, {}, {"percent": 25}, {"mib": 4000, "cores": 100}])
    return st.builds(lambda size, **rest: container(**size, **rest), size, gpu=some(counts), **more)


mig_pods = st.builds(
    lambda apps, inits, annotations, mode: pod("new", *apps, inits=inits, annotations=annotations | mode),
    few(mig_containers([1, 1, 2]), 2, 1),
    st.just([]) | few(mig_containers([1], sidecar=st.booleans()), 1),
    selection,
    optional(**{"nvidia.com/vgpu-mode": some(["mig", "mig", "hami-core"])}),
)
mig_quotas = st.just((None, None)) | st.tuples(some([None, 9728, 15000, 30000]), some([None, 30, 60]))
