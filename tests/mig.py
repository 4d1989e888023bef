"""MIG cards, their pods, and links between cards, as HAMi 2.10 writes them."""

import itertools
import json

from tests.manifests import card, container, pod

ALLOCATIONS = "hami.io/vgpu-mig-allocations"


def profile(name, memory, core, size, starts):
    placements = [{"start": start, "size": size} for start in starts]
    return {
        "name": name,
        "memoryMB": memory,
        "core": core,
        "sliceCount": int(name[0]),
        "placements": placements,
    }


# The chart's allowlist for an A100 of 40 GB.
A100 = [
    profile("1g.5gb", 4864, 15, 1, range(7)),
    profile("2g.10gb", 9856, 29, 2, [0, 2, 4]),
    profile("3g.20gb", 19968, 43, 4, [0, 4]),
    profile("7g.40gb", 40192, 100, 8, [0]),
]
A100_ALL = [*A100, profile("4g.20gb", 19968, 58, 4, [0]), profile("1g.10gb", 9856, 15, 2, [0, 2, 4, 6])]
A30 = [
    profile("1g.6gb", 5952, 25, 1, range(4)),
    profile("2g.12gb", 12032, 50, 2, [0, 2]),
    profile("4g.24gb", 24192, 100, 4, [0]),
]


def mig_card(card_id, profiles=A100, **more):
    memory, model = (24576, "NVIDIA A30") if profiles == A30 else (40960, "NVIDIA A100-SXM4-40GB")
    count = max(len(each["placements"]) for each in profiles)
    return card(card_id, memory, type=model, count=count, mode="mig", migProfiles=profiles, **more)


def entry(card_id, name, start, size, container_index=0, device_index=0):
    return {
        "containerIndex": container_index,
        "deviceIndex": device_index,
        "gpuUUID": card_id,
        "profile": name,
        "placement": {"start": start, "size": size},
    }


def running(name, on, its_card, profile_name, start, namespace="other", **more):
    """A pod with one instance."""
    [chosen] = [each for each in its_card["migProfiles"] if each["name"] == profile_name]
    entries = [entry(its_card["id"], profile_name, start, chosen["placements"][0]["size"])]
    return pod(
        name,
        container(chosen["memoryMB"]),
        on=on,
        cards=f"{its_card['id']},NVIDIA,{chosen['memoryMB']},{chosen['core']}:;",
        namespace=namespace,
        annotations={ALLOCATIONS: json.dumps(entries)},
        **more,
    )


def links(ids, scores):
    """A node's annotation. `scores` has one for each pair, in the order of `combinations`."""
    by_card = {each: {} for each in ids}
    for (one, other), score in zip(itertools.combinations(ids, 2), scores, strict=False):
        by_card[one][other] = by_card[other][one] = score
    listed = [{"uuid": each, "score": score} for each, score in by_card.items()]
    return {"hami.io/node-nvidia-score": json.dumps(listed)}
