"""Which proxy kubectl would use for an API server."""

from collections.abc import Mapping
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from yarl import URL

from extender.model.errors import InvalidInputError


def proxy_for(server: str, proxy_url: str, environment: Mapping[str, str]) -> URL | None:
    """A kubeconfig's `proxy-url` is always used. The variables never apply to loopback."""
    if proxy_url:
        return _parsed(proxy_url, "`proxy-url`")
    url = URL(server)
    name = f"{url.scheme.upper()}_PROXY"
    text = _variable(environment, name)
    if not text or _is_direct(url, _variable(environment, "NO_PROXY")):
        return None
    return _parsed(text if "://" in text else f"http://{text}", f"${name}")


def _variable(environment: Mapping[str, str], name: str) -> str:
    return environment.get(name) or environment.get(name.lower(), "")


def _parsed(text: str, origin: str) -> URL:
    # The text may hold a password, so no message quotes it.
    try:
        url = URL(text)
    except ValueError:
        url = URL()
    if url.scheme.startswith("socks"):
        raise InvalidInputError(
            f"{origin} names a SOCKS proxy, which fastfit cannot use; use an HTTP proxy, or `kubectl proxy`"
        )
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInputError(f"{origin} must be a URL such as http://HOST:3128")
    return url


def _is_direct(server: URL, no_proxy: str) -> bool:
    """Go's rules. Python's own know neither address ranges nor that `.a.com` leaves out `a.com`."""
    host = server.raw_host or ""
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    return any(_covers(rule.strip(), host, server.port) for rule in no_proxy.lower().split(","))


def _covers(rule: str, host: str, port: int | None) -> bool:
    address = _address(host)
    if rule == "*":
        return True
    if "/" in rule:
        try:
            return address is not None and address in ip_network(rule, strict=False)
        except ValueError:
            return False
    if ":" in rule and _address(rule) is None:
        rule, _, only = rule.rpartition(":")
        if only not in ("", str(port)):
            return False
    if address is not None:
        return address == _address(rule.strip("[]"))
    if rule.startswith((".", "*.")):
        return host.endswith(rule.removeprefix("*"))
    return bool(rule) and f".{host}".endswith(f".{rule}")


def _address(text: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(text)
    except ValueError:
        return None
