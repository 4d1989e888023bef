"""What the other vendors' plugins read, what the webhook makes of their pods, and their rows of settings."""

import json
import re

import msgspec
import pytest
import yaml

from extender.devices.sources import device_sources
from extender.ledger.question import Question
from extender.ledger.reasons import Reason
from extender.model.errors import InvalidInputError
from extender.model.objects import Metadata
from extender.scheduling.mutation import mutate
from extender.scheduling.profile import merged_config
from extender.settings import Settings
from extender.settings.vendors import BUILT_IN
from tests.chart.helm import CHART
from tests.cli.support import fastfit, refusal, write
from tests.manifests import container, node, pod, record, runtime_with
from tests.vendors import ROWS, asking, vendor_node

HAMI_CORE = {"huawei.com/vnpu-mode": "hami-core"}
B3 = "Ascend910B3"


class Site:
    """One node, whose pods go through the webhook and are then bound."""

    def __init__(self, made, **settings):
        self.core = runtime_with(made, **settings).core
        self.count = 0

    def run(self, *containers, **more):
        """The pod's annotations, or the reason why it does not fit."""
        self.count += 1
        made = mutate(pod(f"p{self.count}", *containers, **more), Metadata(), self.core.settings).pod
        ledger = self.core.ledger
        placed = Question(ledger, record(ledger, made)).assign("n")
        if isinstance(placed, Reason):
            return placed.name
        made["metadata"].setdefault("annotations", {}).update(ledger.allocation(placed))
        made["spec"]["nodeName"] = "n"
        self.core.cluster.put(made)
        return made["metadata"]["annotations"]


def site(vendor, cards=1, **more):
    return Site(vendor_node("n", vendor, cards, **more))


def soft_ascend():
    made = vendor_node("n", B3, 1)
    made["metadata"]["annotations"]["hami-vnpu-core"] = "true"
    return Site(made)


def limits(*containers, **more):
    made = mutate(pod("p", *containers, **more), Metadata(), Settings()).pod
    return made["spec"]["containers"][0]["resources"]["limits"]


def indexes(text):
    return sorted(map(int, re.findall(r"-([0-9]+),", text)))


@pytest.mark.parametrize(
    ("vendor", "asks", "expected"),
    [
        ("DCU", (1, 8192), {"hami.io/dcu-devices-to-allocate": "n-DCU-0,DCU,8192,100:;"}),
        (
            "AMD",
            (1, 16384, 25),
            {"hami.io/amd-devices-to-allocate": "n-AMD-0,AMD Instinct MI300X,16384,76:;"},
        ),
        ("MR-V100", (1, 64, 50), {"hami.io/MR-V100-devices-allocated": "n-MR-V100-0,MR-V100,16384,50:;"}),
        ("Biren", (1,), {"hami.io/Biren-devices-to-allocate": "n-Biren-0,Biren,0,0:;"}),
        (
            B3,
            (1, 9000),
            {
                f"hami.io/{B3}-devices-to-allocate": f"n-{B3}-0,{B3},16384,0:;",
                f"huawei.com/{B3}": f'[{{"UUID":"n-{B3}-0","temp":"vir05_1c_16g","memory":16384}}]',
            },
        ),
        ("MLU", (1, 20, 10), {"CAMBRICON_DSMLU_PROFILE": "0_10_20", "CAMBRICON_DSMLU_ASSIGNED": "false"}),
        (
            "Metax-SGPU",
            (1, "512Mi", 60),
            {"metax-tech.com/gpu-devices-allocated": '[[{"uuid":"n-Metax-SGPU-0","compute":60,"vRam":512}]]'},
        ),
        ("Mthreads", (1, 32, 8), {"mthreads.com/gpu-index": "0", "mthreads.com/predicate-node": "n"}),
        (
            "Enflame",
            (None, 4),
            {
                "hami.io/enflame-vgpu-devices-allocated": "n-enflame-drs-0,Enflame,6144,17:;",
                "enflame.com/gcu-assigned-minor": "2",
                "assigned-containers": (
                    '{"c0":{"allocated":false,"request":1,"profileID":"0","profileName":"1g.6gb"}}'
                ),
            },
        ),
        ("XPU", (1, 1000), {"hami.io/xpu-devices-to-allocate": "n-XPU-0,XPU,24576,25:;"}),
        ("kunlun", (1,), {"BAIDU_COM_DEVICE_IDX": "0"}),
        ("AWSNeuron", (None, None, 2), {"AWS_NEURON_IDS": "0,1", "NEURON_ALLOCATED": "false"}),
    ],
)
def test_what_the_plugin_reads(vendor, asks, expected):
    written = site(vendor).run(asking(vendor, *asks))
    assert {key: written[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("asks", "problem"),
    [
        (("AMD", 1, 1024, 0), "from 1 to 100"),
        (("DCU", 1, "16Gi"), "write 16384, with no suffix"),
        ((B3, 1, 70000), "more than the 65536 MiB"),
        ((B3, 2, 16384), "several cards must be whole"),
        (("Ascend910C", 3), "must be 1 or even"),
        (("MLU", 2, 20, 10), "one share of one card"),
        (("Mthreads", 1, 7), "must be one of"),
        (("Enflame", 2), r"may be 1 \(1g.6gb\), 3 \(3g.20gb\), 6 \(6g.40gb\)"),
        (("kunlun", 3), "1, 2, 4 or 8"),
        (("AWSNeuron", None, None, 3), "fill whole devices"),
    ],
)
def test_what_no_plugin_could_serve_is_refused_with_its_fix(asks, problem):
    with pytest.raises(InvalidInputError, match=problem):
        limits(asking(*asks))


def test_the_webhook_completes_what_the_plugins_need():
    assert limits(asking("MR-V100", 2))["iluvatar.ai/MR-V100.vCore"] == "200"
    assert limits(asking("Mthreads", 2))["mthreads.com/sgpu-memory"] == "192"
    assert limits(asking("Enflame", None, 20480, 40))["enflame.com/drs-gcu"] == "3"


def test_ascends_templates_come_from_the_cluster(tmp_path):
    """HAMi 1497: a template that the scheduler had wrong was charged 16 GiB and took 32."""
    chip = {
        "commonWord": B3,
        "resourceName": ROWS[B3].count,
        "resourceMemoryName": ROWS[B3].memory,
        "memoryAllocatable": 65536,
        "memoryCapacity": 65536,
        "templates": [{"name": "vir10_3c_32g", "memory": 32768, "aiCore": 10}],
    }
    for vnpus in ([chip], {"configs": [chip]}):
        ran = fastfit("import-hami", write(tmp_path / "config.yaml", {"vnpus": vnpus}))
        ascend = Site(vendor_node("n", B3, 1), **yaml.safe_load(ran.out))
        for _ in range(2):
            [entry] = json.loads(ascend.run(asking(B3, 1, 16384))[f"huawei.com/{B3}"])
            assert (entry["temp"], entry["memory"]) == ("vir10_3c_32g", 32768)
        assert ascend.run(asking(B3, 1, 16384)) == "CardInsufficientMemory"
    broken = {"vnpus": [chip | {"memoryAllocatable": 1024}]}
    assert "template is larger" in refusal("import-hami", write(tmp_path / "config.yaml", broken))


def test_ascends_cores_are_granted_only_where_they_are_enforced():
    """HAMi 2025: they were charged on templates, which ignore them."""
    with pytest.raises(InvalidInputError, match="vnpu-mode: hami-core can limit"):
        limits(asking(B3, 1, 16384, 40))
    assert site(B3).run(asking(B3, 1, 1000, 60), annotations=HAMI_CORE) == "CardTypeMismatch"
    ascend = soft_ascend()
    assert '"core":60' in ascend.run(asking(B3, 1, 1000, 60), annotations=HAMI_CORE)[f"huawei.com/{B3}"]
    assert ascend.run(asking(B3, 1, 1000, 60), annotations=HAMI_CORE) == "CardInsufficientCore"


def test_ascends_hami_core_memory_is_not_rounded():
    """HAMi 2696."""
    written = soft_ascend().run(asking(B3, 1, 1000), annotations=HAMI_CORE)
    assert json.loads(written[f"huawei.com/{B3}"]) == [{"UUID": f"n-{B3}-0", "memory": 1000}]


def test_a_910c_pod_gets_all_its_chips_in_pairs_or_none():
    """HAMi 2369: pods got fewer chips than they asked for."""
    ascend, key = site("Ascend910C", 8, sick=[0, 3]), "hami.io/Ascend910C-devices-allocated"
    assert ascend.run(asking("Ascend910C", 6)) == "VendorRuleNotMet"
    assert indexes(ascend.run(asking("Ascend910C", 1))[key]) == [4, 5]
    assert ascend.run(asking("Ascend910C", 4)) == "VendorRuleNotMet"
    assert indexes(site("Ascend910C", 8, sick=[0, 3]).run(asking("Ascend910C", 4))[key]) == [4, 5, 6, 7]


def test_two_ascend_templates_of_one_pod_never_share_a_card():
    sizes = asking(B3, 1, 16384), asking(B3, 1, 32768)
    assert site(B3).run(*sizes) == "VendorRuleNotMet"
    assert indexes(site(B3, 2).run(*sizes)[f"hami.io/{B3}-devices-allocated"]) == [0, 1]


@pytest.mark.parametrize("vendor", [B3, "Metax-SGPU", "Vastai"])
def test_several_cards_come_from_one_linked_group(vendor):
    written = site(vendor, 8, sick=[0, 1], linked=True).run(asking(vendor, 3))
    [text] = [text for key, text in written.items() if key.endswith("-devices-to-allocate")]
    assert min(indexes(text)) >= 4


def test_users_of_a_metax_card_agree_on_their_qos():
    metax, share = site("Metax-SGPU"), asking("Metax-SGPU", 1, 4, 20)
    assert metax.run(share)["metax-tech.com/sgpu-qos-policy"] == "best-effort"
    assert (
        metax.run(share, annotations={"metax-tech.com/sgpu-qos-policy": "fixed-share"}) == "VendorRuleNotMet"
    )
    assert isinstance(metax.run(share), dict)


@pytest.mark.parametrize(("vendor", "asks"), [("Mthreads", (1, 64, 4)), ("Enflame", (6,))])
def test_a_plugin_that_reads_one_card_gets_no_pod_that_needs_two(vendor, asks):
    assert site(vendor, 2).run(asking(vendor, *asks), asking(vendor, *asks)) == "VendorRuleNotMet"


def test_an_init_container_passes_its_mthreads_cards_on():
    two = asking("Mthreads", 2)
    written = site("Mthreads", 4).run(two, inits=[two])["hami.io/mthreads-vgpu-devices-allocated"]
    first, second, _ = written.split(";")
    assert indexes(first) == indexes(second)
    with pytest.raises(InvalidInputError, match="have the same cards"):
        limits(two, two)


def test_an_enflame_card_takes_six_slices():
    enflame = site("Enflame")
    assert [isinstance(enflame.run(asking("Enflame", 1)), dict) for _ in range(7)] == [True] * 6 + [False]


def test_kunlunxins_cards_are_linked_and_cut_to_one_size():
    assert site("XPU", 8, sick=[0, 1, 2, 4, 6, 7]).run(asking("XPU", 2)) == "VendorRuleNotMet"
    xpu = site("XPU")
    xpu.run(asking("XPU", 1, 24576))
    assert xpu.run(asking("XPU", 1, 49152)) == "VendorRuleNotMet"


def test_a_pod_of_two_vendors_chooses_among_each_ones_cards_apart():
    notes = {"hygon.com/use-gpuuuid": "n-DCU-1", "nvidia.com/use-gpuuuid": "n-0"}
    mixed = site("DCU", 2, nvidia=[16000, 16000])
    written = mixed.run(asking("DCU", 1, 1024, 10), container(3000), annotations=notes)
    assert written["hami.io/dcu-devices-to-allocate"] == "n-DCU-1,DCU,1024,10:;;"
    assert written["hami.io/vgpu-devices-to-allocate"] == ";n-0,NVIDIA,3000,0:;"


def test_a_stock_plugins_node_is_only_counted():
    stock = Site(node("n", allocatable={"amd.com/gpu": "1"}))
    assert stock.run(asking("AMD", 1)) == {}
    assert stock.run(asking("AMD", 1)) == "Insufficient"


@pytest.mark.parametrize("vendor", ["DCU", "AMD", B3, "Metax-SGPU", "Enflame"])
@pytest.mark.parametrize("text", ["[{", '{"devices": 1}', "a,b:", "[" * 5000])
def test_a_broken_registration_closes_only_its_node(vendor, text):
    broken = vendor_node("n", vendor)
    [key] = broken["metadata"]["annotations"]
    broken["metadata"]["annotations"][key] = text
    nodes = runtime_with(broken, vendor_node("sound", vendor)).core.ledger.nodes
    assert key in nodes["n"].problem and len(nodes["sound"].cards) == 2


def test_a_broken_registration_leaves_the_nodes_other_cards_in_use(tmp_path):
    broken = vendor_node("n", "DCU", nvidia=[16000])
    broken["metadata"]["annotations"]["hami.io/node-dcu-register"] = "junk"
    made = Site(broken)
    assert isinstance(made.run(container(1000)), dict)
    assert made.run(asking("DCU")) == "NodeInsufficientDevice"
    said = fastfit("check", "--snapshot", write(tmp_path / "cluster.yaml", broken)).out
    assert "CardsUnreadable: it will take no pods that ask for hygon.com/dcunum" in said


def test_the_settings_add_a_plain_vendor_which_check_named_before(tmp_path):
    cards = [{"id": "z0", "count": 4, "devmem": 8192, "devcore": 100, "type": "Z1", "health": True}]
    notes = {"hami.io/node-acme-register": json.dumps(cards)}
    acme = node("n", annotations=notes, allocatable={"acme.io/npu": "4"})
    snapshot = write(tmp_path / "cluster.yaml", acme)
    assert "OtherVendor" in fastfit("check", "--snapshot", snapshot).out
    row = {"name": "acme", "count": "acme.io/npu", "memory": "acme.io/gib", "memoryFactor": 1024}
    settings = {"gpu": {"vendors": [row]}}
    assert (
        fastfit("check", "--snapshot", snapshot, "--config", write(tmp_path / "s.yaml", settings)).code == 0
    )
    written = Site(acme, **settings).run(container(**{"acme.io/npu": 1, "acme.io/gib": 2}))
    assert written["hami.io/acme-devices-to-allocate"] == "z0,acme,2048,0:;"


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"count": "nvidia.com/gpu"}, "nvidia.com/gpu is used twice"),
        ({"key": "dcu"}, "dcu is used twice"),
        ({"name": "a,b"}, "name"),
        ({"cores": "acme.io/cores"}, "leave out `cores`"),
        ({"protocol": "ascend", "memory": "acme.io/mib"}, "wholeMemory"),
        ({"protocol": "enflame", "memory": "acme.io/mib", "cores": "acme.io/cores"}, "3g.20gb"),
    ],
)
def test_a_row_that_could_not_work_is_refused(row, problem):
    with pytest.raises(msgspec.ValidationError, match=problem):
        msgspec.convert({"gpu": {"vendors": [{"name": "acme", "count": "acme.io/npu"} | row]}}, Settings)


def test_a_vendor_with_an_extender_of_its_own_stays_with_it():
    theirs = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "extenders": [
            {"urlPrefix": "http://127.0.0.1:1", "managedResources": [{"name": "hygon.com/dcunum"}]}
        ],
    }
    _, ours = merged_config(theirs, "http://127.0.0.1:8888", Settings())["extenders"]
    names = [each["name"] for each in ours["managedResources"]]
    assert "amd.com/gpumem" in names and not any(name.startswith("hygon.com/") for name in names)


def test_the_charts_lists_are_the_built_in_rows():
    fields = ("name", "count", "memory", "cores", "stock", "advertised")
    rows = [{key: value for key, value in msgspec.to_builtins(r).items() if key in fields} for r in BUILT_IN]
    assert yaml.safe_load((CHART / "vendors.yaml").read_text()) == rows
    listed = re.search(r"name: otherVendors.*?\]", (CHART / "admission-policy.yaml").read_text(), re.DOTALL)
    vendors = device_sources(Settings().gpu).vendors.values()
    chosen = {name for each in vendors for name in each.row.resources if not each.may_be_stock([name])}
    assert set(re.findall(r"'(\S+)'", listed[0])) == chosen


@pytest.mark.parametrize(
    ("vendor", "taken", "asks"),
    [
        (B3, [(2, 16384), (3, 16384)], [16384, 32768]),
        ("Metax-SGPU", [(1, 32), (1, 48)], [16, 32]),
        ("XPU", [(1, 49152), (0, 49152)], [49152, 98304]),
    ],
)
@pytest.mark.parametrize("policy", ["spread", "binpack", "fragmentation"])
def test_a_container_leaves_the_card_that_a_later_one_needs(vendor, taken, asks, policy):
    for order in (asks, asks[::-1]):
        made = site(vendor, 2)
        key = ROWS[vendor].use_ids or f"hami.io/use-{vendor}-uuid"
        cores = 10 if vendor == "Metax-SGPU" else None
        for index, (pods, size) in enumerate(taken):
            for _ in range(pods):
                assert isinstance(
                    made.run(asking(vendor, 1, size, cores), annotations={key: f"n-{vendor}-{index}"}), dict
                )
        notes = {"hami.io/gpu-scheduler-policy": policy}
        assert isinstance(
            made.run(*(asking(vendor, 1, size, cores) for size in order), annotations=notes), dict
        )


def test_a_stock_row_lifts_a_built_in_vendors_rules():
    row = {"name": "AWSNeuron", "count": "aws.amazon.com/neuron", "stock": True}
    assert site("AWSNeuron", 4).run(asking("AWSNeuron", 2)) == "VendorRuleNotMet"
    assert Site(vendor_node("n", "AWSNeuron", 4), gpu={"vendors": [row]}).run(asking("AWSNeuron", 2)) == {}
