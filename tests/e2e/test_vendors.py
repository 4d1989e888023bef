"""Other vendors' pods through the real kube-scheduler, with the shipped configuration."""

from extender.devices.lock import CAMBRICON_LOCK
from tests.e2e.builders import node, pod
from tests.e2e.stack import Stack
from tests.vendors import ROWS, half_a_node, small_node

# One of each protocol, with the annotation that names its cards.
VENDORS = {
    "DCU": "hami.io/dcu-devices-to-allocate",
    "AMD": "hami.io/amd-devices-to-allocate",
    "Biren": "hami.io/Biren-devices-to-allocate",
    "MR-V100": "hami.io/MR-V100-devices-to-allocate",
    "Ascend910B3": "huawei.com/Ascend910B3",
    "MLU": "CAMBRICON_DSMLU_PROFILE",
    "Metax-SGPU": "metax-tech.com/gpu-devices-allocated",
    "Mthreads": "mthreads.com/gpu-index",
    "Enflame": "assigned-containers",
    "XPU": "hami.io/xpu-devices-to-allocate",
    "kunlun": "BAIDU_COM_DEVICE_IDX",
    "AWSNeuron": "AWS_NEURON_IDS",
}


def test_each_vendors_pod_is_bound_with_its_cards_and_its_lock(control_plane, tmp_path):
    with Stack(control_plane, tmp_path) as stack:
        for vendor in VENDORS:
            bare = small_node(vendor.lower(), vendor)
            notes, amounts = bare["metadata"]["annotations"], bare["status"]["allocatable"]
            stack.api.create(node(vendor.lower(), annotations=notes, allocatable=amounts))
        stack.catch_up()
        stack.start_scheduler()
        stack.add(*(pod(vendor.lower(), limits=half_a_node(vendor)) for vendor in VENDORS))
        for vendor, key in VENDORS.items():
            name = vendor.lower()
            assert stack.until_bound(name) == name
            assert stack.api.get("Pod", name)["metadata"]["annotations"][key]
            assert stack.lock_owner(name) == (name if ROWS[vendor].lock and vendor != "MLU" else "")
        assert CAMBRICON_LOCK in stack.api.get("Node", "mlu")["metadata"]["annotations"]
        stack.add(pod("whole", limits={"hygon.com/dcunum": 1}))
        assert "CardInsufficientMemory" in stack.until_refused("whole")
