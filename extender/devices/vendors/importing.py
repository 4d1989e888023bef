"""The rows of `gpu.vendors` for HAMi's device configuration."""

from collections.abc import Iterator
from typing import Any

import msgspec

from extender.model.decoding import convert
from extender.settings.vendors import BUILT_IN, Vendor, iluvatar

_Block = dict[str, Any]

_USUAL = {"count": "resourceCountName", "memory": "resourceMemoryName", "cores": "resourceCoreName"}
_VIRTUAL = {"count": "resourceVCountName", "memory": "resourceVMemoryName"}
# By a built-in row's name: HAMi's block for it, and that block's key for each field of the row.
_BLOCKS = {
    "DCU": ("hygon", _USUAL | {"memoryFactor": "memoryFactor"}),
    "AMD": ("amd", _USUAL),
    "Biren": ("biren", _USUAL),
    "Vastai": ("vastai", _USUAL),
    "MLU": ("cambricon", _USUAL),
    "Mthreads": ("mthreads", _USUAL),
    "Metax-SGPU": ("metax", _VIRTUAL | {"cores": "resourceVCoreName"}),
    "Enflame": (
        "enflame",
        {"count": "resourceNameDRSGCU", "memory": "resourceNameGCUMemory", "cores": "resourceNameGCUCore"},
    ),
    "XPU": ("kunlun", _VIRTUAL),
    "kunlun": ("kunlun", _USUAL),
    "AWSNeuron": ("awsneuron", _USUAL),
}
VENDOR_BLOCKS = frozenset({"vnpus", "iluvatars", *(block for block, _ in _BLOCKS.values())})
_ASCEND = _USUAL | {
    "name": "commonWord",
    "count": "resourceName",
    "memoryFactor": "memoryFactor",
    "wholeMemory": "memoryAllocatable",
    "maxMemory": "memoryCapacity",
    "runtimeClassName": "runtimeClassName",
    "hideCards": "overwriteEnv",
}
# For the cards that fastfit only counts, and under these names alone.
_FIXED = (
    ("metax", "resourceCountName", "metax-tech.com/gpu"),
    ("enflame", "resourceNameGCU", "enflame.com/gcu"),
)


def imported_vendors(config: _Block) -> list[_Block]:
    """Only the rows that differ from the built-in ones."""
    rows = [
        convert(row, Vendor, f"HAMi's settings for {row.get('name')} do not carry over")
        for row in _rows(config)
    ]
    return [msgspec.json.decode(msgspec.json.encode(row)) for row in rows if row not in BUILT_IN]


def vendor_notes(config: _Block) -> Iterator[str]:
    for block, key, usual in _FIXED:
        if _block(config, block).get(key, usual) != usual:
            yield f"{block}.{key} is not supported; fastfit counts these cards only as {usual}"
    if _block(config, "metax").get("sgpuTopologyAware"):
        yield "metax.sgpuTopologyAware: one link zone is preferred on a node, but nodes are not ranked by it"


def _rows(config: _Block) -> Iterator[_Block]:
    for row in BUILT_IN:
        if row.name in _BLOCKS:
            block, keys = _BLOCKS[row.name]
            yield msgspec.to_builtins(row) | _picked(_block(config, block), keys)
    for chip in convert(config.get("iluvatars") or [], list[_Block], "iluvatars"):
        yield msgspec.to_builtins(iluvatar("any")) | {"name": chip.get("commonWord")} | _picked(chip, _USUAL)
    # In older releases, `vnpus` is the list of chips itself.
    vnpus = {"configs": config["vnpus"]} if isinstance(config.get("vnpus"), list) else _block(config, "vnpus")
    for chip in convert(vnpus.get("configs") or [], list[_Block], "vnpus"):
        templates = convert(chip.get("templates") or [], list[_Block], "vnpus: templates")
        yield _picked(chip, _ASCEND) | {
            "protocol": "ascend",
            "stock": True,
            "templates": [{"name": each.get("name"), "memory": each.get("memory")} for each in templates],
            "pairs": chip.get("commonWord") == "Ascend910C" and chip.get("superPod", True),
            "hamiCore": vnpus.get("hamiVnpuCore", False),
        }


def _block(config: _Block, name: str) -> _Block:
    return convert(config.get(name) or {}, _Block, name)


def _picked(block: _Block, keys: dict[str, str]) -> _Block:
    return {field: block[key] for field, key in keys.items() if block.get(key)}
