"""A slow, obvious model of the kernel's rules, over plain manifests. It is also the benchmark's baseline.

It borrows from the product only the reading of a pod's request and asks, which have tests of their own.
"""

import itertools
import json
import re
from collections import Counter

from extender.devices.sources import device_sources
from extender.model.decoding import convert
from extender.model.objects import Pod
from extender.model.requests import counts, effective_request, host_ports
from extender.settings.gpu import GpuSettings

SHARE_RESOURCES = {f"nvidia.com/{name}" for name in ("gpumem", "gpumem-percentage", "gpucores")}


class Wanted:
    def __init__(self, manifest, quota=(None, None)):
        """`quota` is the MiB and cores that its namespace has left. Shares do not heed it here."""
        self.quota = quota
        pod = convert(manifest, Pod, "pod")
        self.spec = manifest["spec"]
        self.annotations = manifest["metadata"].get("annotations", {})
        self.mutex = "mutex" in self.annotations.get("hami.io/gpu-scheduler-policy", "")
        self.requests = effective_request(pod) | {"pods": 1}
        self.ports = host_ports(pod.spec)
        self.asks = device_sources(GpuSettings()).read_asks(pod.spec)


class Machine:
    def __init__(self, manifest):
        meta = manifest["metadata"]
        self.name, self.labels, self.spec = meta["name"], meta.get("labels", {}), manifest.get("spec", {})
        self.allocatable = counts(manifest["status"]["allocatable"], "node")
        self.cards = json.loads(meta.get("annotations", {}).get("hami.io/node-nvidia-register", "[]"))
        self.used = Counter()
        self.ports = []
        # By card id, the (MiB, cores) of each container on it.
        self.users = {card["id"]: [] for card in self.cards}
        # By card id, the memory slices that MIG instances cover.
        self.slices = {card["id"]: set() for card in self.cards}

    def run(self, manifest):
        """Its annotation must be truthful, and it must have no init containers with cards."""
        wanted = Wanted(manifest)
        self.used.update(wanted.requests)
        self.ports += wanted.ports
        written = wanted.annotations.get("hami.io/vgpu-devices-allocated", "")
        for card, memory, cores in re.findall(r"([^,:;]+),NVIDIA,(\d+),(\d+)", written):
            self.users[card].append((int(memory), int(cores)))
        for entry in json.loads(wanted.annotations.get("hami.io/vgpu-mig-allocations", "[]")):
            self.slices[entry["gpuUUID"]] |= slices_of(entry["placement"])


def build(nodes, pods):
    machines = {each["metadata"]["name"]: Machine(each) for each in nodes}
    for each in pods:
        machines[each["spec"]["nodeName"]].run(each)
    return machines


def filter_nodes(machines, wanted, names):
    return [name for name in names if why_not(machines[name], wanted) is None]


def why_not(machine, wanted):
    spec, tolerations = wanted.spec, wanted.spec.get("tolerations", [])
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    if machine.spec.get("unschedulable") and not tolerated(cordon, tolerations):
        return "cordon"
    if spec.get("nodeName", machine.name) != machine.name:
        return "name"
    for taint in machine.spec.get("taints", []):
        if taint["effect"] != "PreferNoSchedule" and not tolerated(taint, tolerations):
            return "taint"
    if not selected(machine, spec):
        return "affinity"
    for ours, theirs in itertools.product(wanted.ports, machine.ports):
        if ours[:2] == theirs[:2] and (ours[2] == theirs[2] or "0.0.0.0" in (ours[2], theirs[2])):
            return "ports"
    for name, amount in wanted.requests.items():
        checked = name in machine.allocatable or name not in SHARE_RESOURCES
        if checked and amount > machine.allocatable.get(name, 0) - machine.used[name]:
            return "resources"
    if wanted.asks and not machine.cards:
        return None if counted_cards_serve(machine, wanted) else "cards"
    if wanted.asks and any(instances_are_sound(machine, wanted, each) for each in layouts(machine, wanted)):
        return None
    if wanted.asks and not any(is_sound(machine, wanted, choice) for choice in choices(machine, wanted)):
        return "cards"
    return None


def tolerated(taint, tolerations):
    return any(
        each.get("key", "") in ("", taint["key"])
        and each.get("effect", "") in ("", taint["effect"])
        and (each.get("operator") == "Exists" or each.get("value", "") == taint.get("value", ""))
        for each in tolerations
    )


def selected(machine, spec):
    if any(machine.labels.get(key) != value for key, value in spec.get("nodeSelector", {}).items()):
        return False
    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    return required is None or any(matches(machine, term) for term in required["nodeSelectorTerms"])


def matches(machine, term):
    results = [holds(machine.labels.get(each["key"]), each) for each in term.get("matchExpressions", [])]
    results += [
        len(each["values"]) == 1 and holds(machine.name, each) for each in term.get("matchFields", [])
    ]
    return bool(results) and all(results)


def holds(value, requirement):
    operator, values = requirement["operator"], requirement.get("values", [])
    if operator in ("In", "NotIn"):
        return bool(values) and (value in values) == (operator == "In")
    if operator in ("Exists", "DoesNotExist"):
        return not values and (value is not None) == (operator == "Exists")
    if len(values) != 1 or not values[0].isdigit() or not re.fullmatch(r"[-+]?\d+", value or ""):
        return False
    return int(value) > int(values[0]) if operator == "Gt" else int(value) < int(values[0])


def counted_cards_serve(machine, wanted):
    """The plugin hands out any free replicas, and the node's resources have shown that there are enough."""
    size = int(machine.labels.get("nvidia.com/gpu.memory", 0))
    replicas = int(machine.labels.get("nvidia.com/gpu.replicas", 1))
    mps = replicas > 1 and machine.labels.get("nvidia.com/gpu.sharing-strategy") == "mps"
    asks = [ask for ask in wanted.asks if ask.resource.startswith("nvidia.com/")]
    for ask in asks:
        if ask.minimum > (size // replicas if mps else size):
            return False
        if mps and (ask.count > 1 or any(100 / replicas < part < 100 for part in (ask.percent, ask.cores))):
            return False
    taken = sum(wanted.requests.get(name, 0) for name in {ask.resource for ask in asks})
    memory, cores = wanted.quota
    if taken and memory is not None and (not size or taken * (size // replicas) > memory):
        return False
    return cores is None or taken * (100 // replicas) <= cores


def choices(machine, wanted):
    """Every way to give each container its number of distinct cards, among those that the pod may use."""
    cards = [
        card for card in machine.cards if is_allowed(card, wanted.annotations) and card.get("mode") != "mig"
    ]
    return itertools.product(*(itertools.combinations(cards, ask.count) for ask in wanted.asks))


def is_allowed(card, annotations):
    use, avoid = annotations.get("nvidia.com/use-gputype"), annotations.get("nvidia.com/nouse-gpuuuid", "")
    return (
        card.get("health", False)
        and card.get("mode", "hami-core") in annotations.get("nvidia.com/vgpu-mode", "hami-core,mig")
        and (not use or use.upper() in card["type"].upper())
        and card["id"] not in avoid.split(",")
    )


def is_sound(machine, wanted, choice):
    """Start the containers in order, and see that each has room when it starts."""
    running = {}
    for ask, cards in zip(wanted.asks, choice, strict=True):
        if (
            wanted.annotations.get("nvidia.com/numa-bind")
            and len({card.get("numa", 0) for card in cards}) > 1
        ):
            return False
        for card in cards:
            share = ask.memory or max(card["devmem"] * ask.percent // 100, 1), ask.cores
            others, own = machine.users[card["id"]], running.setdefault(card["id"], [])
            if not has_room(card, others, [*own, share]) or (wanted.mutex and (others or own)):
                return False
            if ask.lasting:
                own.append(share)
    return True


def has_room(card, others, own):
    everyone = others + own
    exclusive = card["devcore"] == 100 and any(cores == 100 for _, cores in everyone)
    return (
        len(everyone) <= (1 if exclusive else card["count"])
        and sum(memory for memory, _ in everyone) <= card["devmem"]
        and sum(cores for _, cores in everyone) <= card["devcore"]
        and sum(cores for _, cores in others) < card["devcore"]
    )


def slices_of(placement):
    return set(range(placement["start"], placement["start"] + placement["size"]))


def layouts(machine, wanted):
    """Every way to give each container its number of MIG instances, each a card, profile and placement."""
    return itertools.product(
        *(itertools.combinations(instances_for(machine, wanted, ask), ask.count) for ask in wanted.asks)
    )


def instances_for(machine, wanted, ask):
    if (
        ask.percent == 100
        and ask.count > 1
        and "mig" not in wanted.annotations.get("nvidia.com/vgpu-mode", "")
    ):
        return []
    return [
        (card, profile, placement)
        for card in machine.cards
        if card.get("mode") == "mig" and is_allowed(card, wanted.annotations)
        for profile in card.get("migProfiles", [])
        if profile["core"] == 100 or 100 not in (ask.percent, ask.cores)
        if ask.percent == 100 or profile["memoryMB"] >= (ask.memory or card["devmem"] * ask.percent // 100)
        for placement in profile["placements"]
        if not slices_of(placement) & machine.slices[card["id"]]
    ]


def instances_are_sound(machine, wanted, layout):
    """All of a pod's instances exist at once, those of init containers too."""
    taken = {card: set(slices) for card, slices in machine.slices.items()}
    users = Counter({card: len(each) for card, each in machine.users.items()})
    busy = {card for card, slices in machine.slices.items() if slices}
    running = set()
    for ask, instances in zip(wanted.asks, layout, strict=True):
        cards = [card for card, _, _ in instances]
        if (
            wanted.annotations.get("nvidia.com/numa-bind")
            and len({card.get("numa", 0) for card in cards}) > 1
        ):
            return False
        ids = {card["id"] for card in cards}
        if wanted.mutex and (ids & busy or (ask.lasting and ids & running)):
            return False
        if ask.lasting:
            running |= ids
        for card, _, placement in instances:
            users[card["id"]] += 1
            if slices_of(placement) & taken[card["id"]] or users[card["id"]] > card["count"]:
                return False
            taken[card["id"]] |= slices_of(placement)
    profiles = [profile for instances in layout for _, profile, _ in instances]
    totals = sum(each["memoryMB"] for each in profiles), sum(each["core"] for each in profiles)
    return all(most is None or total <= most for total, most in zip(totals, wanted.quota, strict=True))


def link_score(scores, cards):
    """`scores` is the node's annotation, decoded."""
    by_card = {each["uuid"]: each["score"] for each in scores}
    return sum(by_card[one].get(other, 0) for one, other in itertools.combinations(cards, 2))
