"""What is typical of Unity's traffic, checked where the recordings are absent too."""

from tests.mock.counting import Counter, cast
from tests.mock.trainer import RESET, Trainer, greeting
from unity_gym_bridge.mock.transport import MockTransport
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire


def play(scene, steps):
    trainer = Trainer(scene)
    return [trainer.message, *(trainer.step().message for _ in range(steps))]


def rows(message, behavior="Counter?team=0"):
    return [(e.id, e.done) for e in message.unity_output.rl_output.agent_infos[behavior].value]


def test_the_greeting_has_no_behaviors_and_a_bare_header_follows():
    link = MockTransport(cast())
    hello = wire.UnityMessage.FromString(link.receive(1)).unity_output.rl_initialization_output
    assert (hello.communication_version, len(hello.brain_parameters)) == ("1.5.0", 0)
    link.send(greeting().SerializeToString())
    second = wire.UnityMessage.FromString(link.receive(1))
    assert second == wire.UnityMessage(header=wire.Header(status=200))


def test_a_spec_comes_once_with_its_first_agents():
    messages = play(cast(Counter(), script={2: lambda s: s.add(Counter(team=1))}), 3)
    announced = [m.unity_output.rl_initialization_output.brain_parameters for m in messages]
    names = [[brain.brain_name for brain in brains] for brains in announced]
    assert names == [["Counter?team=0"], [], ["Counter?team=1"], []]


def test_id_0_lasts_and_a_terminal_shares_a_message_with_the_next_decision():
    assert rows(play(cast(Counter(max_step=2)), 2)[-1]) == [(0, True), (0, False)]


def test_a_longer_period_gives_messages_with_only_terminals():
    assert rows(play(cast(Counter(max_step=2, decision_period=5)), 1)[-1]) == [(0, True)]


def test_an_idle_behavior_stays_in_the_map():
    message = play(cast(Counter(), Counter(team=1, decision_period=3)), 1)[-1]
    infos = message.unity_output.rl_output.agent_infos
    assert {name: len(infos[name].value) for name in infos} == {
        "Counter?team=0": 1,
        "Counter?team=1": 0,
    }


def test_a_reset_sends_no_terminal_and_keeps_the_id():
    assert rows(Trainer(cast(Counter())).step().step(command=RESET).message) == [(0, False)]
