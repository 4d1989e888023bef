"""Instant queries to Prometheus."""

import asyncio
from collections.abc import Sequence

import aiohttp
import msgspec
from msgspec import Struct, field

from extender.cluster.interface import ApiError

# Labels and value.
Series = list[tuple[dict[str, str], float]]

_IMPLAUSIBLE = 1e24


class _Sample(Struct):
    metric: dict[str, str]
    value: tuple[float, str]


class _Data(Struct):
    result: list[_Sample] = field(default_factory=list)


class _Answer(Struct):
    status: str
    error: str = ""
    data: _Data = field(default_factory=_Data)


def is_plausible(value: float) -> bool:
    return 0 <= value < _IMPLAUSIBLE


async def ask_prometheus(url: str, queries: Sequence[str]) -> tuple[dict[str, Series], str]:
    """Return each query's series, and the first problem. Raise ApiError if no query was answered."""
    problems: list[str] = []

    async def ask(session: aiohttp.ClientSession, query: str) -> Series:
        try:
            async with session.get(f"{url.rstrip('/')}/api/v1/query", params={"query": query}) as response:
                answer = msgspec.json.decode(await response.read(), type=_Answer)
            series = [(each.metric, float(each.value[1])) for each in answer.data.result]
        except (aiohttp.ClientError, OSError) as error:
            # Its text may hold the URL, and so a password.
            problems.append(f"no answer ({type(error).__name__})")
            return []
        except (msgspec.DecodeError, ValueError):
            problems.append(f"the answer to {query} is not an instant vector")
            return []
        if answer.status != "success":
            problems.append(f"{query}: {answer.error}")
        return series

    async with aiohttp.ClientSession() as session:
        found = await asyncio.gather(*(ask(session, query) for query in queries))
    if len(problems) == len(queries):
        raise ApiError(0, problems[0])
    return dict(zip(queries, found, strict=True)), problems[0] if problems else ""
