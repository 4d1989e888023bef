"""Background tasks sleep while they have nothing to do, and wake when they have."""

import asyncio

from extender.cluster.pacing import until
from extender.queue.rounds import Backlog, repeat
from tests.queue.gang_support import GangWorld, members, nodes


def test_rounds_run_only_while_there_is_a_backlog():
    todo, rounds = [], []
    backlog = Backlog(lambda: todo)

    async def one_round():
        rounds.append(todo.pop() if todo else None)

    async def scenario():
        task = asyncio.create_task(repeat(one_round, 0, backlog))
        for batch in ([], ["b", "a"], ["c"]):
            todo.extend(batch)
            backlog.notify()
            for _ in range(10):
                await asyncio.sleep(0)
        task.cancel()

    asyncio.run(scenario())
    assert rounds == ["a", "b", "c"]


def test_the_gang_controller_wakes_for_each_gang_and_sleeps_once_it_has_gone():
    world = GangWorld(*nodes(2))
    gangs = world.controller.gangs

    async def scenario():
        tasks = [asyncio.create_task(task()) for task in world.core.tasks]
        for name in "ab":
            idle = asyncio.create_task(gangs.backlog.wait())
            await asyncio.sleep(0)
            assert not idle.done()
            world.put(*members(name, 2))
            assert await until(lambda: bool(gangs.starts), 30)
            world.drop(f"{name}-0")
            world.drop(f"{name}-1")
            assert await until(lambda: not gangs.starts, 30)
        for task in tasks:
            task.cancel()

    asyncio.run(scenario())
    assert world.held() == []
