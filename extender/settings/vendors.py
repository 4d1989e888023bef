"""The rows of `gpu.vendors`: how pods ask for another vendor's cards, and where its plugin lists them."""

from collections import Counter
from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta

from extender.settings.section import Section

_QUALIFIED = r"[a-z0-9][-a-z0-9.]*/[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
# It becomes part of annotation keys, which end at 63 characters.
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,38}[A-Za-z0-9])?"
_Word = Annotated[str, Meta(pattern=rf"^{_WORD}\Z", description="a word of up to 40 characters, such as DCU")]
_AnyWord = Annotated[str, Meta(pattern=rf"^({_WORD})?\Z", description="a word of up to 40 characters")]
_Name = Annotated[str, Meta(pattern=rf"^{_QUALIFIED}\Z", description="a name such as example.com/npu")]
_AnyName = Annotated[str, Meta(pattern=rf"^({_QUALIFIED})?\Z", description="a name such as example.com/npu")]
_Mib = Annotated[int, Meta(ge=0, le=4_000_000)]

Protocol = Literal[
    "plain", "amd", "ascend", "cambricon", "enflame", "iluvatar", "kunlunxin", "metax", "mthreads", "neuron"
]
_ASCEND_ONLY = ("whole_memory", "max_memory", "pairs", "hami_core", "hide_cards")


class Template(Section, frozen=True):
    name: _Word
    memory: Annotated[int, Meta(ge=1, le=4_000_000)]

    @property
    def slices(self) -> int:
        """For a profile that is named like 3g.20gb, and else 0."""
        count, mark, _ = self.name.partition("g.")
        return int(count) if mark and count.isdecimal() else 0


class Vendor(Section, frozen=True, omit_defaults=True):
    # What its device strings call the cards.
    name: _Word
    count: _Name
    protocol: Protocol = "plain"
    # Without a memory resource, its cards are given out whole.
    memory: _AnyName = ""
    cores: _AnyName = ""
    memory_factor: Annotated[int, Meta(ge=1, le=1 << 20)] = 1
    default_cores: Annotated[int, Meta(ge=0, le=100)] = 0
    # The K of hami.io/K-devices-allocated, if it is not the name.
    key: _AnyWord = ""
    # The node annotation that lists its cards, if it is not the protocol's usual one.
    registration: _AnyName = ""
    # Its plugin goes by the node lock.
    lock: bool = True
    # Nodes advertise the count. Some plugins advertise only memory and cores.
    advertised: bool = True
    # A stock plugin hands out whole cards under the same name, on nodes without the registration.
    stock: bool = False
    # The pod annotations that choose among its cards.
    use_models: _AnyName = ""
    avoid_models: _AnyName = ""
    use_ids: _AnyName = ""
    avoid_ids: _AnyName = ""
    runtime_class_name: Annotated[
        str, Meta(pattern=r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?)?\Z", description="a name such as ascend")
    ] = ""
    # The sizes to which Ascend's and Enflame's drivers cut a card.
    templates: tuple[Template, ...] = ()
    # The rest is Ascend's.
    # The MiB of a whole card, and the most that a pod may name for one.
    whole_memory: _Mib = 0
    max_memory: _Mib = 0
    pairs: bool = False
    # Nodes take pods in hami-core mode, unless they say otherwise.
    hami_core: bool = False
    hide_cards: bool = False

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise ValueError(f"vendor {self.name}: {problem}")

    @property
    def resources(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.count, self.memory, self.cores)))

    def _problem(self) -> str:
        if self.protocol not in ("plain", "kunlunxin", "neuron") and not self.memory:
            return f"protocol {self.protocol} needs a `memory` resource"
        if self.protocol in ("cambricon", "enflame", "mthreads", "neuron") and not self.cores:
            return f"protocol {self.protocol} needs a `cores` resource"
        if self.protocol == "plain" and self.cores and not self.memory:
            return "cards without a `memory` resource are given out whole, so leave out `cores`"
        if self.protocol == "enflame" and not (self.templates and all(t.slices for t in self.templates)):
            return "protocol enflame needs `templates` with names such as 3g.20gb"
        if self.templates and self.protocol not in ("ascend", "enflame"):
            return "`templates` need protocol ascend or enflame"
        if self.protocol != "ascend":
            misplaced = any(getattr(self, name) for name in _ASCEND_ONLY)
            return "sizes, pairs, hamiCore and hideCards need protocol ascend" if misplaced else ""
        if not 0 < self.whole_memory <= self.max_memory:
            return "`wholeMemory` must be at least 1, and `maxMemory` no less than that"
        if any(each.memory > self.whole_memory for each in self.templates):
            return "a template is larger than `wholeMemory`"
        return ""


def _ascend(name: str, whole: int, most: int = 0, pairs: bool = False, **templates: int) -> Vendor:
    count = f"huawei.com/{name}"
    return Vendor(
        name=name,
        protocol="ascend",
        count=count,
        memory=f"{count}-memory",
        cores=f"{count}-core",
        stock=True,
        templates=tuple(Template(name=each, memory=mib) for each, mib in templates.items()),
        whole_memory=whole,
        max_memory=most or whole,
        pairs=pairs,
    )


def iluvatar(name: str) -> Vendor:
    stem = f"iluvatar.ai/{name}"
    return Vendor(
        name=name,
        protocol="iluvatar",
        count=f"{stem}-vgpu",
        memory=f"{stem}.vMem",
        cores=f"{stem}.vCore",
        memory_factor=256,
        advertised=False,
    )


# As the chart of HAMi 2.10 configures them.
BUILT_IN = (
    Vendor(
        name="DCU",
        count="hygon.com/dcunum",
        memory="hygon.com/dcumem",
        cores="hygon.com/dcucores",
        default_cores=100,
        key="dcu",
        use_models="hygon.com/use-dcutype",
        avoid_models="hygon.com/nouse-dcutype",
        use_ids="hygon.com/use-gpuuuid",
        avoid_ids="hygon.com/nouse-gpuuuid",
    ),
    Vendor(
        name="AMD",
        protocol="amd",
        count="amd.com/gpu",
        memory="amd.com/gpumem",
        cores="amd.com/gpucores",
        default_cores=100,
        key="amd",
        stock=True,
        use_models="amd.com/use-gputype",
        avoid_models="amd.com/nouse-gputype",
        use_ids="amd.com/use-gpu-uuid",
        avoid_ids="amd.com/nouse-gpu-uuid",
    ),
    Vendor(
        name="Biren",
        count="birentech.com/gpu",
        registration="hami.io/node-biren-register",
        stock=True,
        use_models="birentech.com/use-biren",
        avoid_models="birentech.com/nouse-biren",
        use_ids="birentech.com/use-gpuuuid",
        avoid_ids="birentech.com/nouse-gpuuuid",
    ),
    Vendor(
        name="Vastai",
        count="vastaitech.com/va",
        registration="hami.io/node-va-register",
        stock=True,
        use_models="vastaitech.com/use-va",
        avoid_models="vastaitech.com/nouse-va",
        use_ids="vastaitech.com/use-gpuuuid",
        avoid_ids="vastaitech.com/nouse-gpuuuid",
    ),
    *map(iluvatar, ("MR-V100", "MR-V50", "BI-V150", "BI-V100")),
    _ascend("Ascend910A", 32768, vir02=2184, vir04=4369, vir08=8738, vir16=17476),
    _ascend("Ascend910B2", 65536, vir03_1c_8g=8192, vir06_1c_16g=16384, vir12_3c_32g=32768),
    _ascend("Ascend910B3", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
    _ascend("Ascend910B4-1", 65536, vir05_1c_16g=16384, vir10_3c_32g=32768),
    _ascend("Ascend910B4", 32768, vir05_1c_8g=8192, vir10_3c_16g=16384),
    _ascend("Ascend310P", 21527, most=24576, vir01=3072, vir02=6144, vir04=12288),
    _ascend("Ascend910C", 65536, pairs=True, vir05_1c_16g=16384, vir10_3c_32g=32768),
    Vendor(
        name="MLU",
        protocol="cambricon",
        count="cambricon.com/vmlu",
        memory="cambricon.com/mlu.smlu.vmemory",
        cores="cambricon.com/mlu.smlu.vcore",
        memory_factor=256,
        default_cores=100,
        key="cambricon-mlu",
        advertised=False,
        use_ids="cambricon.com/use-gpuuuid",
        avoid_ids="cambricon.com/nouse-gpuuuid",
    ),
    Vendor(
        name="Metax-SGPU",
        protocol="metax",
        count="metax-tech.com/sgpu",
        memory="metax-tech.com/vmemory",
        cores="metax-tech.com/vcore",
        memory_factor=1024,
        default_cores=100,
        key="metax-sgpu",
        registration="metax-tech.com/node-gpu-devices",
        use_ids="metax-tech.com/use-gpuuuid",
        avoid_ids="metax-tech.com/nouse-gpuuuid",
    ),
    Vendor(
        name="Mthreads",
        protocol="mthreads",
        count="mthreads.com/vgpu",
        memory="mthreads.com/sgpu-memory",
        cores="mthreads.com/sgpu-core",
        memory_factor=512,
        key="mthreads-vgpu",
        lock=False,
        advertised=False,
        use_ids="mthreads.ai/use-gpuuuid",
        avoid_ids="mthreads.ai/nouse-gpuuuid",
    ),
    Vendor(
        name="Enflame",
        protocol="enflame",
        count="enflame.com/drs-gcu",
        memory="enflame.com/gcu-memory",
        cores="enflame.com/gcu-core",
        key="enflame-vgpu",
        registration="enflame.com/gcu-drs-capacity",
        lock=False,
        use_ids="enflame.com/use-gpuuuid",
        avoid_ids="enflame.com/nouse-gpuuuid",
        templates=tuple(
            Template(name=f"{slices}g.{gib}gb", memory=gib * 1024)
            for slices, gib in ((1, 6), (3, 20), (6, 40))
        ),
    ),
    Vendor(
        name="XPU",
        protocol="kunlunxin",
        count="kunlunxin.com/vxpu",
        memory="kunlunxin.com/vxpu-memory",
        key="xpu",
        registration="hami.io/node-register-xpu",
        use_ids="hami.io/use-xpu-uuid",
        avoid_ids="hami.io/no-use-xpu-uuid",
    ),
    Vendor(
        name="kunlun",
        protocol="kunlunxin",
        count="kunlunxin.com/xpu",
        lock=False,
        stock=True,
        use_ids="hami.io/use-xpu-uuid",
        avoid_ids="hami.io/no-use-xpu-uuid",
    ),
    Vendor(
        name="AWSNeuron",
        protocol="neuron",
        count="aws.amazon.com/neuron",
        cores="aws.amazon.com/neuroncore",
        key="aws-neuron",
        lock=False,
        stock=True,
        use_ids="aws.amazon.com/use-neuron-uuid",
        avoid_ids="aws.amazon.com/nouse-neuron-uuid",
    ),
)


def all_vendors(own: tuple[Vendor, ...], nvidia: Collection[str]) -> list[Vendor]:
    """A row of the settings replaces the built-in one of its name, and any that shares a resource with it."""
    names = {row.name for row in own}
    taken = {*nvidia, *(name for row in own for name in row.resources)}
    return [*(row for row in BUILT_IN if row.name not in names and taken.isdisjoint(row.resources)), *own]


def check_vendors(own: tuple[Vendor, ...], nvidia: Collection[str]) -> None:
    rows = all_vendors(own, nvidia)
    for what, values in (
        ("name", [row.name for row in rows]),
        ("resource", [*set(nvidia), *(name for row in rows for name in row.resources)]),
        ("key", ["vgpu", *(row.key or row.name for row in rows)]),
        ("registration", ["hami.io/node-nvidia-register", *filter(None, (row.registration for row in rows))]),
    ):
        for value, uses in Counter(values).items():
            if uses > 1:
                raise ValueError(f"vendors: the {what} {value} is used twice")
