"""The owner's end of the socket that carries messages to and from the host process."""

from __future__ import annotations

import socket
import sys
import time

from unity_gym_bridge.transport.host import LENGTH

# On Windows, Ctrl-C takes effect only when a wait ends.
_LONGEST_WAIT_SECONDS = 0.2 if sys.platform == "win32" else 3600.0
_SEND_SECONDS = 10.0


class Link:
    """Messages over a stream socket. A timeout or Ctrl-C in mid-message loses none of it.

    It never reads past the end of a message, so the socket is readable whenever one waits.
    """

    def __init__(self, end: socket.socket) -> None:
        self.socket = end
        self._header: list[bytes] = []
        self._body: list[bytes] = []

    def receive(self, timeout: float | None) -> bytes | None:
        """Return the next message, or None if it is still incomplete after `timeout` seconds.

        Raises:
            EOFError: The other end has closed.
            OSError: The socket broke.
        """
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        if not self._fill(self._header, LENGTH.size, deadline):
            return None
        (size,) = LENGTH.unpack(b"".join(self._header))
        if not self._fill(self._body, size, deadline):
            return None
        message = b"".join(self._body)
        self._header, self._body = [], []
        return message

    def send(self, message: bytes) -> None:
        """Write a message. The host reads it at once, whatever state the player is in.

        Raises:
            OSError: The other end has closed, or has stopped reading.
        """
        self.socket.settimeout(_SEND_SECONDS)
        self.socket.sendall(LENGTH.pack(len(message)) + message)

    def _fill(self, chunks: list[bytes], size: int, deadline: float) -> bool:
        missing = size - sum(map(len, chunks))
        while missing:
            wait = min(max(deadline - time.monotonic(), 0.0), _LONGEST_WAIT_SECONDS)
            self.socket.settimeout(wait)
            try:
                # One call into C reads and stores, so no KeyboardInterrupt falls in between.
                chunks.extend(map(self.socket.recv, (missing,)))
            except (TimeoutError, BlockingIOError):
                if time.monotonic() >= deadline:
                    return False
                continue
            if not chunks[-1]:
                raise EOFError
            missing -= len(chunks[-1])
        return True
