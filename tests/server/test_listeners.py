"""What the TLS port does about a client that never finishes."""

import asyncio
from contextlib import suppress

import pytest
from starlette.responses import Response

from extender.server import listeners
from extender.server.tls.certificates import Certificates
from extender.server.tls.issuing import issue, new_authority


@pytest.mark.parametrize("earlier", [b"", b"GET / HTTP/1.1\r\n\r\n"], ids=["first", "second"])
def test_headers_that_never_end_lose_their_connection(monkeypatch, earlier):
    monkeypatch.setattr(listeners, "_KEEP_ALIVE_SECONDS", 0.5)
    certificates = Certificates()
    certificates.adopt(issue(new_authority(), ["127.0.0.1"]))

    async def dawdle(listener):
        server = listeners.Server(Response(status_code=204), certificates)
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname(), ssl=certificates.client)
        try:
            if earlier:
                writer.write(earlier)
                await reader.readuntil(b"\r\n\r\n")
            writer.write(b"GET / HTTP/1.1\r\nX: ")
            with suppress(ConnectionResetError):
                assert await asyncio.wait_for(reader.read(), 20) == b""
        finally:
            writer.transport.abort()
            server.should_exit = True
            await serving

    with listeners.open_loopback("127.0.0.1:0") as listener:
        asyncio.run(dawdle(listener))
