"""Messages to and from the program. support/process/channel.h is the other end."""

import contextlib
import json
import os
import socket
import struct
import threading
from collections.abc import Iterator

from shardsim.protocol import Message, require_valid

Bytes = bytes | bytearray | memoryview

SIZES = struct.Struct("=QQ")


class Channel:
    """A message is a JSON object and any number of bytes, after the sizes of both."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.setblocking(True)  # Whatever default time-out a script sets.
        self.socket.set_inheritable(False)
        self.lock = threading.RLock()

    def send(self, message: Message, *parts: Bytes) -> None:
        require_valid(message)
        text = json.dumps(message).encode()
        pieces = [SIZES.pack(len(text), sum(map(len, parts))), text, *parts]
        with self.lock:
            self.socket.sendall(b"".join(pieces))

    def receive(self) -> tuple[Message, memoryview]:
        """Raises EOFError once the program has gone."""
        text_size, payload_size = SIZES.unpack(self._read(SIZES.size))
        body = self._read(text_size + payload_size)
        message = json.loads(bytes(body[:text_size]))
        require_valid(message)
        return message, body[text_size:]

    def _read(self, size: int) -> memoryview:
        whole = rest = memoryview(bytearray(size))
        while rest:
            got = self.socket.recv_into(rest)
            if got == 0:
                raise EOFError
            rest = rest[got:]
        return whole


@contextlib.contextmanager
def answering_for_rank(descriptor: int, what: str) -> Iterator[None]:
    """An error within it makes the job inconclusive, where a bare exit would be a finding."""
    try:
        yield
    except Exception as error:
        with contextlib.suppress(OSError):
            channel = Channel(descriptor)
            channel.send({"do": "unsupported", "message": f"{what}: {error!r}"})
            while channel.socket.recv(1 << 16):  # The program sends before it listens.
                pass
        os._exit(1)
