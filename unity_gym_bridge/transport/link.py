"""The user's end of the socket that carries messages to and from the host process."""

from __future__ import annotations

import io
import socket
import time

from unity_gym_bridge.transport.base import wait_for_sockets
from unity_gym_bridge.transport.host import LENGTH, framed

_SEND_SECONDS = 10.0
_BODY_SECONDS = 0.5
_HEAP_BYTES = 2**23


class Link:
    """Messages over a stream socket. A timeout or Ctrl-C in mid-message loses none of it.

    It never reads past the end of a message, so the socket is readable whenever one waits.
    """

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(False)
        self.socket = end
        # glibc hands back free memory beyond twice the largest block that it has seen freed, so a
        # step's buffers would be faulted in anew each time. This block is freed untouched.
        bytes(_HEAP_BYTES)
        self._header = memoryview(bytearray(LENGTH.size))
        self._body: io.BytesIO | None = None
        self._unsent: list[tuple[memoryview, list[int]]] = []  # Parts, with their writes' sizes.
        self._reads: list[int] = []  # The size of each read of this message, header included.

    def receive(self, timeout: float | None) -> bytes | None:
        """Return the next message, or None if it is still incomplete after `timeout` seconds.

        Raises:
            EOFError: The other end has closed.
            OSError: The socket broke.
        """
        if self._unsent:
            self._flush()
        deadline = float("inf") if timeout is None else time.monotonic() + timeout
        if self._body is None:
            if timeout:  # cheaper than a read that finds nothing
                wait_for_sockets([self.socket], timeout)
            if not self._fill(self._header, 0, deadline):
                return None
            # Unlike a bytearray, a BytesIO gives up its contents as bytes without a copy.
            self._body = io.BytesIO(bytes(LENGTH.unpack(self._header)[0]))
        # The rest comes as fast as it is read. To stop here would make the player look silent.
        deadline = max(deadline, time.monotonic() + _BODY_SECONDS)
        if not self._fill(self._body.getbuffer(), LENGTH.size, deadline):
            return None
        message = self._body.getvalue()
        self._body, self._reads = None, []
        return message

    def send(self, message: bytes) -> None:
        """Write a message. The host reads it at once, whatever state the player is in.

        Raises:
            OSError: The other end has closed, or has stopped reading.
        """
        if self._unsent:
            self._flush()
        self._unsent = [(memoryview(part), []) for part in framed(message)]
        self._flush()

    def _flush(self) -> None:
        """Write what is left of the last message, which Ctrl-C may have interrupted."""
        deadline = time.monotonic() + _SEND_SECONDS
        for part, writes in self._unsent:
            while rest := part[sum(writes) :]:
                try:
                    # One call into C writes and counts, so no KeyboardInterrupt falls in between.
                    writes.extend(map(self.socket.send, (rest,)))
                except BlockingIOError:
                    if (left := deadline - time.monotonic()) <= 0:
                        raise TimeoutError from None
                    wait_for_sockets([self.socket], left, write=True)
        self._unsent = []

    def _fill(self, buffer: memoryview, start: int, deadline: float) -> bool:
        while (filled := sum(self._reads) - start) < len(buffer):
            try:
                # One call into C reads and counts, so no KeyboardInterrupt falls in between.
                self._reads.extend(map(self.socket.recv_into, (buffer[filled:],)))
            except BlockingIOError:
                pass
            else:
                if not self._reads[-1]:
                    raise EOFError
                continue
            if (left := deadline - time.monotonic()) <= 0:
                return False
            wait_for_sockets([self.socket], left)
        return True
