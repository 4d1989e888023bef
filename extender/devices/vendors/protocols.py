"""Which code serves a row of `gpu.vendors`."""

from collections.abc import Callable

from extender.devices.vendors.amd import Amd
from extender.devices.vendors.ascend import Ascend
from extender.devices.vendors.cambricon import Cambricon
from extender.devices.vendors.enflame import Enflame
from extender.devices.vendors.iluvatar import Iluvatar
from extender.devices.vendors.kunlunxin import kunlunxin
from extender.devices.vendors.metax import Metax
from extender.devices.vendors.mthreads import Mthreads
from extender.devices.vendors.neuron import Neuron
from extender.devices.vendors.plain import PlainVendor
from extender.settings.vendors import Protocol, Vendor

PROTOCOLS: dict[Protocol, Callable[[Vendor], PlainVendor]] = {
    "plain": PlainVendor,
    "amd": Amd,
    "ascend": Ascend,
    "cambricon": Cambricon,
    "enflame": Enflame,
    "iluvatar": Iluvatar,
    "kunlunxin": kunlunxin,
    "metax": Metax,
    "mthreads": Mthreads,
    "neuron": Neuron,
}
