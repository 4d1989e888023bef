"""An allocation, as kube-scheduler would write it into a claim's status."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from extender.devices.dra.devices import MEMORY, Device
from extender.devices.dra.wants import Want
from extender.model import quantity
from extender.model.dra import ClaimSpec, DeviceClass

# kube-controller-manager frees only a claim that has it.
FINALIZER = "resource.kubernetes.io/delete-protection"


def write_allocation(
    spec: ClaimSpec, picks: Sequence[tuple[Want, Device]], classes: Mapping[str, DeviceClass], node: str
) -> dict[str, Any]:
    """Each device must be able to serve its want."""
    config = [
        each | {"source": "FromClass", "requests": [want.request]}
        for want in dict.fromkeys(want for want, _ in picks)
        for each in classes[want.filter.device_class].spec.config
    ]
    config += [each | {"source": "FromClaim"} for each in spec.devices.config]
    devices: dict[str, object] = {"results": [_result(want, device) for want, device in picks]}
    if config:
        devices["config"] = config
    here = {"key": "metadata.name", "operator": "In", "values": [node]}
    return {"devices": devices, "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [here]}]}}


def _result(want: Want, device: Device) -> dict[str, object]:
    driver, pool, name = device.key
    result: dict[str, object] = {"request": want.request, "driver": driver, "pool": pool, "device": name}
    if device.shared:
        taken = device.consumption(dict(want.filter.capacity))
        assert taken is not None
        result["shareID"] = str(uuid.uuid4())
        result["consumedCapacity"] = {
            key: quantity.spell(amount, "binary" if key == MEMORY else "decimal")
            for key, amount in taken.items()
        }
    return result
