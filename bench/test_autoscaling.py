"""How many nodes the waiting work asks for, and what the plans cost."""

import math
import random
import time

from extender.cluster.pacing import run_now
from tests.autoscaling.support import GrowingWorld, declared, full
from tests.e2e.builders import pod
from tests.queue.gang_support import CARD


def shares(count, seed):
    rng = random.Random(seed)
    return [CARD * rng.choice((10, 15, 20, 25, 30, 40, 50, 60, 75, 100)) // 100 for _ in range(count)]


def waiting(sizes):
    return [pod(f"p{index}", size) for index, size in enumerate(sizes)]


def test_nodes_asked_for(report):
    asked = least = 0
    for seed in range(10):
        sizes = shares(80, seed)
        world = GrowingWorld(*waiting(sizes), types=[declared("two", 2)], enabled=False)
        asked += sum(each.nodes for each in run_now(world.runtime.autoscaling.view(bool)).requests)
        least += math.ceil(sum(sizes) / (2 * CARD))
    report("autoscaling: nodes over what the summed memory needs", asked / least, "times", at_most=1.05)


def test_cost_of_a_round(report):
    present = [each for index in range(1000) for each in full(f"n{index}", "eight", 8)]
    autoscaling = GrowingWorld(*present, *waiting(shares(1000, 0)), max_nodes=10).runtime.autoscaling
    for name, one_round in (("scale-up", autoscaling.ask), ("scale-down", autoscaling.examine)):
        began = time.process_time()
        run_now(one_round())
        spent = time.process_time() - began
        report(f"autoscaling, 1,000 full nodes and 1,000 waiting pods: CPU of a {name} plan", spent, "s")
