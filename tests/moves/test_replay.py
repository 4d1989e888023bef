from extender.replay.experiment import replay
from extender.replay.trace import Trace, TraceNode, TracePod


def test_the_replay_moves_pods_and_allocates_more():
    pods = [TracePod(100, 100, 1, mib) for mib in (1000, 1000, 2000, 3000, 16_000)] * 10
    trace = Trace("small", [TraceNode(64_000, 65_536, 4, 16_000, "T4")] * 6, pods)
    still, moving = (replay(trace, "spread", 0, churn=True, moves=moves) for moves in (False, True))
    assert (still.moves, moving.moves > 0, moving.allocated > still.allocated) == (0, True, True)
