"""The whole server in memory: the front and the routes."""

import asyncio

import httpx

from extender.server.app import make_app
from extender.server.front import Front


class Loopback:
    def __init__(self, runtime) -> None:
        self.runtime = runtime
        self.app = Front(make_app(runtime), runtime)

    def call(self, method: str, path: str, **more) -> httpx.Response:
        async def send():
            transport = httpx.ASGITransport(self.app)
            async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1:8888") as client:
                return await client.request(method, path, **more)

        return asyncio.run(send())
