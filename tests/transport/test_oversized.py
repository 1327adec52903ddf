"""A message far past the limit is refused before the host holds it."""

import contextlib

import psutil
import pytest

from unity_gym_bridge.core.errors import LimitError

PATIENCE = 30
MB = 10**6


def test_a_huge_message_is_cut_short_with_the_fix(server, start):
    transport = start(message_bytes=MB)
    assert transport.receive(PATIENCE)
    host = psutil.Process(transport.pid).parent()
    memory = [host.memory_info().rss]

    def watch_until_refused():
        while transport.receive(0.002) is None:
            with contextlib.suppress(psutil.Error):
                memory.append(host.memory_info().rss)

    transport.send(b"zeros %d" % (300 * MB))
    with pytest.raises(LimitError, match=r"1,000,000 bytes.*cut short.*Limits\(message_bytes="):
        watch_until_refused()
    assert max(memory) - memory[0] < 200 * MB


def test_messages_at_the_limit_and_longer_answers_pass(start):
    transport = start(message_bytes=10 * MB)
    assert transport.receive(PATIENCE)
    for padding in (0, 60 * MB, 0):
        transport.send(b"zeros %d" % (10 * MB) + b" " * padding)
        assert len(transport.receive(PATIENCE)) == 10 * MB
