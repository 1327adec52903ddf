"""On Windows a socket pair is TCP, an exit resets it, and a reset discards what is unread."""

import os
import select
import socket
import struct
import sys
import time

import psutil
import pytest

from unity_gym_bridge.core.errors import LimitError, PlayerExitedError, PortInUseError

from .scripted_player import GOODBYE

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="imitates Windows on Linux")


class LosesUnreadData(socket.socket):
    was_reset = False

    def _check(self):
        poll = select.poll()
        poll.register(self, select.POLLERR)
        self.was_reset |= any(events & select.POLLERR for _, events in poll.poll(0))
        if self.was_reset:
            raise ConnectionResetError

    def recv(self, *args):
        self._check()
        return super().recv(*args)

    def recv_into(self, *args):
        self._check()
        return super().recv_into(*args)

    def sendall(self, *args):
        self._check()
        return super().sendall(*args)


@pytest.fixture(autouse=True)
def tcp_pairs(monkeypatch):
    def socketpair():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            near = socket.create_connection(listener.getsockname())
            far = listener.accept()[0]
        far.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return LosesUnreadData(fileno=near.detach()), far

    monkeypatch.setattr(socket, "socketpair", socketpair)


def stay_busy_until_the_link_ends(transport):
    poll = select.poll()
    poll.register(transport.waitable, select.POLLRDHUP)
    assert poll.poll(30_000)
    time.sleep(0.05)  # for an exit to reach the other socket too


def test_a_crash_keeps_its_exit_code_and_frees_the_port(start):
    transport = start()
    transport.receive(30)
    host = psutil.Process(transport.pid).parent()
    transport.send(b"crash 7")
    stay_busy_until_the_link_ends(transport)
    socket.create_server(("127.0.0.1", transport.port)).close()
    with pytest.raises(PlayerExitedError, match="exited with code 7"):
        transport.receive(30)
    assert not host.is_running()


def test_the_players_last_message_arrives_after_it_has_quit(start):
    transport = start()
    transport.receive(30)
    transport.send(b"leave")
    stay_busy_until_the_link_ends(transport)
    assert transport.receive(30) == GOODBYE
    with pytest.raises(PlayerExitedError, match="exited with code 0"):
        transport.receive(30)


def test_a_busy_port_is_named(start):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        transport = start(port=taken.getsockname()[1])
        stay_busy_until_the_link_ends(transport)
        with pytest.raises(PortInUseError):
            transport.receive(30)


def test_an_oversized_message_is_named(start):
    transport = start(message_bytes=10)
    stay_busy_until_the_link_ends(transport)
    with pytest.raises(LimitError):
        transport.receive(30)


def test_a_killed_host_is_not_taken_for_one_that_never_started(start):
    transport = start()
    transport.receive(30)
    os.kill(transport._host._process.pid, 9)
    stay_busy_until_the_link_ends(transport)
    with pytest.raises(PlayerExitedError, match="hosts gRPC ended"):
        transport.receive(30)
