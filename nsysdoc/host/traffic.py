"""How many bytes each TCP connection has received. /proc does not count what `recv` reads, but sock_diag does."""

import contextlib
import socket
import struct
from collections.abc import Iterator

_SOCK_DIAG, _BY_FAMILY, _DUMP, _DONE = 4, 20, 0x301, 3
_ESTABLISHED, _INFO = 1 << 1, 2
_HEADER, _MESSAGE, _INODE_AT, _RECEIVED_AT = 16, 72, 68, 128


def received_bytes() -> dict[str, int]:
    """By what /proc/PID/fd calls each socket. Empty where a sandbox has no netlink."""
    found: dict[str, int] = {}
    with (
        contextlib.suppress(OSError, struct.error),
        socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _SOCK_DIAG) as link,
    ):
        link.settimeout(0.5)
        for family in (socket.AF_INET, socket.AF_INET6):
            request = struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << (_INFO - 1), _ESTABLISHED)
            link.send(struct.pack("IHHII", _HEADER + len(request), _BY_FAMILY, _DUMP, 0, 0) + request)
            for message in _messages(link):
                found[f"socket:[{struct.unpack_from('I', message, _INODE_AT)[0]}]"] = _received(message[_MESSAGE:])
    return found


def _messages(link: socket.socket) -> Iterator[bytes]:
    while data := link.recv(1 << 16):
        while data:
            length, kind = struct.unpack_from("IH", data)
            if kind <= _DONE:
                return
            yield data[_HEADER:length]
            data = data[(length + 3) & ~3 :]


def _received(attributes: bytes) -> int:
    while attributes:
        length, kind = struct.unpack_from("HH", attributes)
        if kind == _INFO:
            return int(struct.unpack_from("Q", attributes, 4 + _RECEIVED_AT)[0])
        attributes = attributes[max((length + 3) & ~3, 4) :]
    return 0
