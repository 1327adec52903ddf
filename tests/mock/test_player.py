"""The handshake, closing, and what Unity refuses."""

import pytest

from tests.mock.counting import CLOCK, NAME, Counter, cast
from tests.mock.trainer import QUIT, Trainer, answer, floats, greeting
from unity_gym_bridge.core.errors import PlayerExitedError, ProtocolError
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock import Scene
from unity_gym_bridge.mock.transport import MockTransport
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire

OK = wire.UnityMessage(header=wire.Header(status=200))
CLOSE = wire.UnityMessage(header=wire.Header(status=400))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"protocol": " api-14"}, ("API-14", "", 0)),
        ({"protocol": "0.15.0"}, ("0.15.0", "0.15.1", 0)),
        ({"protocol": "1.0.0", "package": "1.0.8"}, ("1.0.0", "1.0.8", 1)),
        ({"protocol": "1.3.0"}, ("1.3.0", "1.7.2-preview", 4)),
        ({"protocol": "9.0.0"}, ("9.0.0", "4.0.1", 7)),
    ],
)
def test_the_greeting_has_versions_and_capabilities(settings, expected):
    hello = Trainer(cast(**settings)).hello.unity_output.rl_initialization_output
    capabilities = len(hello.capabilities.ListFields())
    assert (hello.communication_version, hello.package_version, capabilities) == expected


def test_a_handshake_without_capabilities_is_refused():
    transport, hello = MockTransport(cast()), greeting()
    hello.unity_input.rl_initialization_input.ClearField("capabilities")
    transport.receive(1)
    transport.send(hello.SerializeToString())
    with pytest.raises(ProtocolError, match="needs capabilities"):
        transport.receive(1)


def test_package_1_0_8_refuses_a_new_trainer():
    with pytest.raises(ProtocolError, match="refuses trainer version"):
        Trainer(cast(protocol="1.0.0", package="1.0.8"), package="0.26.0")


@pytest.mark.parametrize(
    ("capability", "sensor", "actions"),
    [
        ("hybrid_actions", CLOCK, ActionSpec(1, (2,))),
        ("variable_length_observation", SensorSpec("", (2, 2), variable_length=True), ActionSpec()),
    ],
)
def test_a_missing_capability_throws(capability, sensor, actions):
    with pytest.raises(ProtocolError, match=capability):
        Trainer(cast(Counter(spec=BehaviorSpec([sensor], actions))), without=[capability])


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ({NAME: [{}]}, "needs 2 actions, but got 1"),
        ({"Other?team=0": []}, "never asked"),
        ({NAME: [{"continuous_actions": [1]}] * 2}, "has 2 continuous, but got"),
    ],
)
def test_bad_actions_throw_and_end_the_player(actions, message):
    spec = BehaviorSpec([CLOCK], ActionSpec(2))
    trainer = Trainer(cast(Counter(spec=spec), Counter(spec=spec)))
    with pytest.raises(ProtocolError, match=message):
        trainer.step(actions)
    with pytest.raises(PlayerExitedError) as error:
        trainer.step()
    assert error.value.exit_code == 1


def test_an_answer_without_input_misdirects_later_actions():
    trainer = Trainer(cast()).exchange(OK)
    trainer.step({NAME: [{"continuous_actions": [1]}, {"continuous_actions": [2]}]})
    assert floats(trainer.entries[0])[2] == 2


@pytest.mark.parametrize("last", [CLOSE, answer(command=QUIT)])
def test_it_quits_when_told(last):
    scene = cast()
    with pytest.raises(PlayerExitedError) as error:
        Trainer(scene).exchange(last)
    assert error.value.exit_code == 0
    assert scene.launches[-1].closed


def test_a_scene_that_quits_says_so_first():
    trainer = Trainer(cast(script={1: Scene.quit})).step()
    assert trainer.message == CLOSE
    with pytest.raises(PlayerExitedError):
        trainer.exchange(CLOSE)
