"""Keeps web pages in the operator's browser away from the loopback port, which asks for no credentials."""

import ipaddress
from functools import lru_cache

from starlette.types import Scope

from extender.model.errors import quoted
from extender.server.replies import ForbiddenError

# What a page may send to another site without asking it first.
_FORM_TYPES = (b"application/x-www-form-urlencoded", b"multipart/form-data", b"text/plain")


def check_loopback(scope: Scope, headers: dict[bytes, bytes]) -> None:
    host = headers.get(b"host", b"localhost")
    # A page can point its own name at 127.0.0.1, and is then of the same origin.
    if not _names_loopback(host):
        raise ForbiddenError(f"this port answers only to localhost, not to {quoted(host.decode('latin-1'))}")
    origin, site = headers.get(b"origin"), headers.get(b"sec-fetch-site")
    if origin is None and site is None:
        return
    if scope["method"] == "GET" and headers.get(b"sec-fetch-dest") == b"document":
        return  # A link was followed. The page that held it cannot read the reply.
    if origin not in (None, b"http://" + host) or site not in (None, b"same-origin", b"none"):
        raise ForbiddenError("this port does not answer other sites' pages")
    if headers.get(b"content-type", b"").lower().startswith(_FORM_TYPES):
        raise ForbiddenError("a browser must send Content-Type: application/json")


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=16)
def _names_loopback(host: bytes) -> bool:
    name, colon, port = host.decode("latin-1").rpartition(":")
    return is_loopback(name if colon and port.isdecimal() else name + colon + port)
