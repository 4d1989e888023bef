"""Nodes as the other vendors' device plugins describe them, and containers that ask for their cards."""

import json

from extender.settings.vendors import BUILT_IN
from tests.manifests import container, node

ROWS = {row.name: row for row in BUILT_IN}
_MODELS = {"DCU": "DCU-K100", "AMD": "AMD Instinct MI300X", "Metax-SGPU": "MXC500"}
_MIB = {
    "AMD": 196608,
    "XPU": 98304,
    "Metax-SGPU": 65536,
    "Mthreads": 49152,
    "Enflame": 40960,
}
_KEYS = {
    "DCU": "hami.io/node-dcu-register",
    "AMD": "hami.io/node-amd-register",
    "Biren": "hami.io/node-biren-register",
    "Vastai": "hami.io/node-va-register",
    "XPU": "hami.io/node-register-xpu",
}


def model_of(vendor):
    return _MODELS.get(vendor, vendor)


def card_mib(vendor):
    return ROWS[vendor].whole_memory or _MIB.get(vendor, 32768)


def vendor_node(name, vendor, cards=2, sick=(), linked=False, nvidia=()):
    """`sick` are the indexes of unhealthy cards. With `linked`, each four cards are a group."""
    row, mib = ROWS[vendor], card_mib(vendor)
    slots = {"AMD": 10, "Metax-SGPU": 16}.get(vendor, 4 if row.memory else 1)
    entries = [
        {
            "id": f"{name}-{vendor}-{index}",
            "index": index,
            "count": slots,
            "devmem": mib,
            "devcore": {"AMD": 304}.get(vendor, 20 if row.protocol == "ascend" else 100),
            "type": model_of(vendor),
            "health": index not in sick,
            "custominfo": {"AIC" if vendor == "Vastai" else "NetworkID": index // 4} if linked else {},
        }
        for index in range(cards)
    ]
    notes, amounts = {}, {row.count: slots * cards}
    if row.protocol in ("cambricon", "mthreads", "iluvatar"):
        cores = 16 if row.protocol == "mthreads" else 100
        amounts = {row.memory: cards * mib // row.memory_factor, row.cores: cards * cores}
    if row.protocol == "neuron":
        amounts[row.cores] = 2 * cards
    elif row.protocol == "enflame":
        devices = [{"index": str(at), "minor": str(at + 2), "capacity": 6} for at in range(cards)]
        profiles = {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}
        notes[row.registration] = json.dumps({"devices": devices, "profiles": profiles})
        amounts[row.count] = 6 * cards
    elif row.protocol == "metax":
        notes["metax-tech.com/node-gpu-devices"] = json.dumps([_metax(each, linked) for each in entries])
    elif row.protocol == "ascend":
        notes[f"hami.io/node-register-{vendor}"] = json.dumps(entries)
    elif vendor == "DCU" or row.protocol == "iluvatar":
        notes[_KEYS.get(vendor, f"hami.io/node-{vendor}-register")] = "".join(map(_csv, entries))
    elif vendor in _KEYS:
        notes[_KEYS[vendor]] = json.dumps(entries)
    return node(name, nvidia, annotations=notes, allocatable={key: str(n) for key, n in amounts.items()})


def asking(vendor, count=1, memory=None, cores=None, **more):
    """The amounts are in the vendor's own units."""
    row = ROWS[vendor]
    limits = {row.count: count, row.memory: memory, row.cores: cores}
    return container(**{name: amount for name, amount in limits.items() if name}, **more)


def half_a_node(vendor):
    """Limits of which exactly two pods fit on the cards of `small_node`."""
    row = ROWS[vendor]
    if not row.memory:
        return {row.cores or row.count: 1}
    limits = {row.count: 1, row.memory: card_mib(vendor) // 2 // row.memory_factor}
    if row.protocol == "enflame":
        return limits | {row.count: 3}
    if row.protocol == "mthreads":
        return limits | {row.memory: 32, row.cores: 8}
    return limits | ({row.cores: 40} if row.cores and row.protocol != "ascend" else {})


def small_node(name, vendor):
    return vendor_node(name, vendor, 1 if ROWS[vendor].memory or ROWS[vendor].cores else 2)


def _csv(card):
    fields = [card[key] for key in ("id", "count", "devmem", "devcore", "type")]
    return ",".join(map(str, [*fields, 0, str(card["health"]).lower(), card["index"], "hami"])) + ":"


def _metax(card, linked):
    return {
        "uuid": card["id"],
        "model": card["type"],
        "totalDevCount": card["count"],
        "totalCompute": card["devcore"],
        "totalVRam": card["devmem"],
        "healthy": card["health"],
        "linkZone": 1 + card["index"] // 4 if linked else 0,
    }
