import pytest

from tests.mock.counting import Counter, cast
from tests.mock.trainer import Trainer, answer
from unity_gym_bridge.core.errors import PlayerExitedError
from unity_gym_bridge.mock import transport


def test_a_quiet_scene_returns_none_and_carries_on():
    wake = {500: lambda scene: scene.agents[0].request_decision()}
    scene = cast(Counter(decision_period=None), script=wake)
    trainer = Trainer(scene)
    assert trainer.message is None
    assert trainer.transport.receive(None) is None
    assert trainer.transport.receive(None) is not None
    assert scene.launches[-1].scene.ticks == 501


def test_a_slow_player_honors_the_timeout(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(transport, "time", clock := Clock())
    link = Trainer(cast(sleep_seconds=0.75)).transport
    assert clock.now == 0.75
    link.send(answer().SerializeToString())
    assert (link.receive(0.5), clock.now) == (None, 1.25)
    assert link.receive(None) is not None
    assert clock.now == 1.5


def test_the_two_sides_must_alternate():
    link = Trainer(cast()).transport
    assert link.receive(0) is None
    link.send(answer().SerializeToString())
    with pytest.raises(RuntimeError, match="no message that waits"):
        link.send(answer().SerializeToString())


def test_an_exception_in_the_scene_comes_out_as_it_is():
    with pytest.raises(ZeroDivisionError):
        Trainer(cast(script={1: lambda scene: 1 / 0})).step()


def test_closing_is_safe_to_repeat():
    trainer = Trainer(cast())
    trainer.transport.close()
    trainer.transport.close()
    with pytest.raises(PlayerExitedError, match="mock scene Cast"):
        trainer.step()
