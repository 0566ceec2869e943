"""Resolves a request's client address through the trusted proxies."""

from collections.abc import Sequence
from contextlib import suppress
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from starlette.requests import HTTPConnection

_IPV6_PREFIX_LENGTH = 64  # one subscriber can use any address in a /64


def get_client_network(
    request: HTTPConnection, proxies: Sequence[IPv4Network | IPv6Network]
) -> str | None:
    """Return the network of the first hop that is not in `proxies`, in CIDR notation.

    Return None if a trusted proxy names no client, so that its visitors don't share one address.
    """
    headers = request.headers
    header_values = headers.getlist("x-forwarded-for") or headers.getlist("x-real-ip")
    forwarded_hops = ",".join(header_values).split(",")
    # Iterate from the right, since each proxy appends to whatever its own client claimed.
    for hop in [request.client.host if request.client else "", *reversed(forwarded_hops)]:
        address = _parse_address(hop.strip())
        if address is None:
            return None
        if not any(address in network for network in proxies):
            prefix_length = _IPV6_PREFIX_LENGTH if address.version == 6 else address.max_prefixlen
            return str(ip_network((address, prefix_length), strict=False))
    return None


def _parse_address(hop: str) -> IPv4Address | IPv6Address | None:
    """Return the address in `hop`, to which some proxies append a port, or None if invalid."""
    for text in (hop, hop.rpartition(":")[0].strip("[]")):
        with suppress(ValueError):
            address = ip_address(text.partition("%")[0])
            return getattr(address, "ipv4_mapped", None) or address
    return None
