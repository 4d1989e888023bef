"""python -m tests.chaos SEED FAULTS: prints a report as JSON, and fails if a rule was broken."""

import argparse
import gc
import hashlib
import json
import logging
import math
import os
import time

from extender.cluster.kinds import POD
from extender.scheduling import sampling
from tests.chaos.clock import simulated_loop
from tests.chaos.hashing import restart_with_fixed_hashes
from tests.chaos.moving import MovingWorld
from tests.chaos.objects import key_of, node_of
from tests.chaos.sharing import SharingWorld
from tests.chaos.trace import trace
from tests.chaos.world import World


async def report(
    kind: type[World], seed: int, faults: int, keep_going: bool, trace_from: float, sample: int
) -> dict:
    world, history = kind(seed), hashlib.sha256()
    logging.getLogger().addHandler(world)
    if sample:
        # The cluster is too small for kube-scheduler's own 100.
        world.scheduler.samples, sampling.SMALLEST_SAMPLE = True, sample

    def note(old: dict | None, new: dict | None) -> None:
        history.update(repr((time.time(), key_of(new or old), new and node_of(new))).encode())

    world.api.watchers[POD].append(note)
    trace(world, trace_from)
    await world.run(faults, keep_going)
    return {
        "seed": seed,
        "seconds": round(time.monotonic()),
        "history": history.hexdigest()[:16],
        "faults": dict(sorted(world.faults.done.items())),
        "seen": dict(sorted(world.checker.counts.items())),
        "sent on": world.scheduler.sent_on,
        "violations": world.checker.violations,
    }


def main() -> None:
    restart_with_fixed_hashes()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("faults", type=int)
    parser.add_argument("--moves", action="store_true", help="the server moves pods for waiting work")
    parser.add_argument("--sharing", action="store_true", help="three teams lend each other cards")
    parser.add_argument("--keep-going", action="store_true", help="do not stop at the first broken rule")
    parser.add_argument(
        "--trace", type=float, default=math.inf, metavar="SECOND", help="print each change from then"
    )
    parser.add_argument("--sample", type=int, default=0, metavar="NODES", help="offer only so many nodes")
    given = parser.parse_args()
    kind = MovingWorld if given.moves else SharingWorld if given.sharing else World
    gc.freeze()
    gc.set_threshold(50_000)
    result = simulated_loop().run_until_complete(
        report(kind, given.seed, given.faults, given.keep_going, given.trace, given.sample)
    )
    print(json.dumps(result, indent=1), flush=True)
    # The replicas' tasks never end.
    os._exit(1 if result["violations"] else 0)


if __name__ == "__main__":
    main()
