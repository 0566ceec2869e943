"""The listening socket. It is opened first, so that a port in use fails before a model loads."""

import errno
import os
import socket

from app.errors import StartupError
from app.loopback import is_loopback

BACKLOG = 2048


def open_listener(host: str, port: int, *, loopback_only: bool) -> socket.socket:
    try:
        address_infos = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise StartupError(f"{host!r} is not an address. Choose another --host.") from error
    # `min` prefers IPv4, which more clients can reach.
    family, socket_type, protocol, _, address = min(address_infos)
    if loopback_only and not is_loopback(str(address[0])):
        raise StartupError(
            f"Won't listen on {host} with no key. Set RAPPORT_API_KEY to serve your own backend, "
            "or RAPPORT_PUBLIC=true to serve anyone."
        )
    # asyncio sets TCP_NODELAY only on sockets that are created with an explicit protocol.
    listener = socket.socket(family, socket_type, protocol)
    try:
        if os.name == "posix":  # on Windows this option would let two servers share the port
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(BACKLOG)
    except OSError as error:
        listener.close()
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"Port {port} is in use. Stop what is using it, or choose another with --port."
            ) from error
        raise StartupError(
            f"Can't listen on {host}:{port} ({error.strerror}). Choose another --host or --port."
        ) from error
    return listener


def get_browser_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
