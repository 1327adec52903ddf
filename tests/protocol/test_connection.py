import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.protocol.wire import (
    HEADER_ONLY,
    PACKAGES,
    actions,
    agent,
    brain,
    call,
    connect,
    constant,
    floats,
    hello,
    pb,
    png,
    rl_input,
    stat,
)
from unity_gym_bridge.core.errors import (
    NonFiniteError,
    PlayerExitedError,
    ProtocolError,
    UnityError,
)
from unity_gym_bridge.core.specs import ActionSpec
from unity_gym_bridge.protocol.connection import Connection


def greeting_answer(connection, greeting):
    message = pb.UnityMessage.FromString(connection.handshake(greeting))
    assert message.header.status == 200
    return message.unity_input.rl_initialization_input


def test_answers_equal_the_known_bytes():
    connection = connect()
    assert connection.reset() == bytes.fromhex("0a 03 08 c8 01 1a 04 0a 02 20 01")
    connection.receive(call({"A": [agent(0, done=True)]}, [brain(branches=[3])]))
    assert connection.step({}) == bytes.fromhex("0a 03 08 c8 01 1a 02 0a 00")
    connection.receive(call({"A": [agent(0)]}))
    assert connection.step({"A": actions(discrete=[[2]])}) == bytes.fromhex(
        "0a 03 08 c8 01 1a 14 0a 12 0a 10 0a 01 41 12 0b 0a 09 0a 04 00 00 00 40 3a 01 02"
    )
    assert connection.close() == bytes.fromhex("0a 03 08 90 03")


def test_handshake_reports_the_player_and_claims_every_capability():
    connection = Connection(seed=7, num_areas=3)
    assert (connection.communication_version, connection.package_version) == ("", "")
    answer = greeting_answer(connection, hello("1.3.0", capabilities={"hybrid_actions": True}))
    assert (answer.seed, answer.num_areas) == (7, 3)
    assert [value for _, value in answer.capabilities.ListFields()] == [True] * 7
    assert connection.communication_version == "1.3.0"
    assert connection.package_version == "1.7.2-preview"
    assert [name for name, has in connection.capabilities.items() if has] == ["hybrid_actions"]


@pytest.mark.parametrize(
    ("protocol", "package", "claimed"),
    [
        ("0.16.0", "0.16.0", ("0.16.0", "1.1.0")),
        ("1.0.0", "1.0.8", ("1.0.0", "0.20.0")),
        ("1.0.0", "1.1.0-preview", ("1.0.0", "1.1.0")),
        ("1.10.0", "5.0.0", ("1.5.0", "1.1.0")),
    ],
)
def test_the_versions_that_we_claim_suit_the_player(protocol, package, claimed):
    answer = greeting_answer(Connection(seed=0), hello(protocol, package))
    assert (answer.communication_version, answer.package_version) == claimed


@pytest.mark.parametrize("protocol", PACKAGES)
def test_every_version_steps(protocol):
    old_fields = list(PACKAGES).index(protocol) < list(PACKAGES).index("1.3.0")
    connection = connect(protocol)
    connection.reset()
    results = connection.receive(
        call(
            {"Walk": [agent(0), agent(1, done=True), agent(2)], "Pick": [agent(3)]},
            [brain("Walk", 2, old=old_fields), brain("Pick", 0, [3, 2], old=old_fields)],
        )
    )
    assert list(results) == ["Pick", "Walk"]
    assert connection.behavior_specs["Walk"].actions == ActionSpec(2)
    assert connection.behavior_specs["Pick"].actions == ActionSpec(0, (3, 2))

    given = {"Walk": actions([[0.25, -0.5], [3, 4]]), "Pick": actions(discrete=[[2, 1]])}
    sent = rl_input(connection.step(given)).agent_actions
    walk = [a.vector_actions if old_fields else a.continuous_actions for a in sent["Walk"].value]
    pick = [a.vector_actions if old_fields else a.discrete_actions for a in sent["Pick"].value]
    padding = [[0, 0]] if protocol in ("API-14", "0.15.0") else []
    assert walk == [[0.25, -0.5], *padding, [3, 4]]
    assert pick == [[2, 1]]


@pytest.mark.parametrize("protocol", ["2.0.0", "API-9", "API-15", "0.17.0", "0.14.0", "", "1"])
def test_unknown_versions_are_refused_naming_both(protocol):
    with pytest.raises(ProtocolError, match=rf"'{protocol}'.*API-14.*1\.5\.0"):
        Connection(seed=0).handshake(hello(protocol))


def test_old_protocols_pad_a_behavior_that_only_ended():
    connection = connect("0.15.0")
    connection.receive(call({"A": [agent(0, done=True)]}, [brain(branches=[3, 2], old=True)]))
    (sent,) = rl_input(connection.step({})).agent_actions["A"].value
    assert sent.vector_actions == [0, 0]


def test_hybrid_and_absent_actions():
    connection = connect()
    connection.receive(call({"A": [agent(0)], "B": [agent(1)]}, [brain("A", 2, [3]), brain("B")]))
    assert connection.behavior_specs["B"].actions == ActionSpec()
    given = {"A": actions([[0.5, -1]], [[2]]), "B": actions([[]])}
    sent = rl_input(connection.step(given)).agent_actions
    assert sent["A"].value[0].continuous_actions == [0.5, -1]
    assert sent["A"].value[0].discrete_actions == [2]
    assert list(sent["B"].value) == [pb.AgentAction()]


@pytest.mark.parametrize(
    "wrong",
    [{}, {"A": actions([[1], [2]])}, {"A": actions([[1]]), "Other": actions([[1]])}],
)
def test_a_wrong_row_count_changes_nothing(wrong):
    connection = connect()
    connection.receive(call({"A": [agent(0, done=True), agent(0)]}, [brain(continuous=1)]))
    connection.set_parameters({"size": 3})
    with pytest.raises(ValueError, match="waiting for an action"):
        connection.step(wrong)
    sent = rl_input(connection.step({"A": actions([[0.5]]), "Other": actions(np.zeros((0, 1)))}))
    assert list(sent.agent_actions) == ["A"]
    assert sent.side_channel == constant("size", 3)


def test_changing_a_result_does_not_change_who_gets_actions():
    connection = connect()
    connection.receive(call({"A": [agent(0)]}, [brain(continuous=1)]))["A"].done[:] = True
    assert len(rl_input(connection.step({"A": actions([[1]])})).agent_actions["A"].value) == 1


def test_behaviors_can_appear_late_and_with_a_terminal():
    connection = connect()
    specs = connection.behavior_specs
    assert connection.receive(HEADER_ONLY) == {}
    assert list(connection.receive(call({"A": [agent(0)], "B": []}, [brain("A", 1)]))) == ["A"]
    assert list(specs) == ["A"]
    late = call({"A": [], "B": [agent(1, floats([1, 2]), done=True)]}, [brain("B", 0, [2])])
    assert list(connection.receive(late)) == ["B"]
    assert specs["B"].sensors[0].shape == (2,)


@pytest.mark.parametrize(
    ("first", "side_channel", "error"),
    [
        (agent(0, floats([np.nan])), b"", NonFiniteError),
        (agent(0, floats([1, 2], [1])), b"", ProtocolError),
        (agent(0), b"\x01", ProtocolError),
    ],
)
def test_a_failed_receive_keeps_brain_parameters_and_allows_a_reset(first, side_channel, error):
    connection = connect()
    brains = [brain("A", 1), brain("B", 2)]
    with pytest.raises(error):
        connection.receive(call({"A": [first], "B": [agent(1)]}, brains, side_channel=side_channel))
    with pytest.raises(RuntimeError, match="reset"):
        connection.step({})
    assert rl_input(connection.reset()).command == 1
    assert list(connection.receive(call({"A": [agent(0)], "B": [agent(1)]}))) == ["A", "B"]
    assert connection.behavior_specs["B"].actions == ActionSpec(2)


def test_agents_without_brain_parameters():
    with pytest.raises(ProtocolError, match=r"'Lost'.*brain parameters"):
        connect().receive(call({"Lost": [agent(0)]}))


@pytest.mark.parametrize("method", ["handshake", "confirm", "receive"])
@pytest.mark.parametrize(
    ("message", "error", "words"),
    [
        (bytes.fromhex("0a 03 08 90 03"), PlayerExitedError, "status 400"),
        (b"", ProtocolError, "without a header"),
        (b"\xff\xff\xff", ProtocolError, "not an ML-Agents message"),
        (HEADER_ONLY + b"\x0c" + call(), ProtocolError, "not an ML-Agents message"),
    ],
)
def test_closing_and_garbled_messages_at_every_stage(method, message, error, words):
    with pytest.raises(error, match=words):
        getattr(connect(), method)(message)


def test_a_handshake_out_of_order():
    with pytest.raises(ProtocolError, match="not an ML-Agents greeting"):
        Connection(seed=0).handshake(HEADER_ONLY)
    with pytest.raises(ProtocolError, match="two players"):
        connect().confirm(hello())
    with pytest.raises(RuntimeError, match="handshake"):
        Connection(seed=0).reset()


@pytest.mark.parametrize(
    ("option", "value"),
    [("seed", 2**31), ("num_areas", 0), ("image_order", "HWC"), ("nonfinite", "ignore")],
)
def test_bad_options_are_named(option, value):
    with pytest.raises(ValueError, match=option):
        Connection(**{"seed": 0, option: value})


INTACT = call(
    {
        "A": [
            agent(
                number,
                png(np.full((2, 2, 6), 9), [2, 2, 2], [0, 0, 0, 1, 1, 1]),
                floats(np.ones((1, 2, 2)), dimension_properties=[1, 2, 2]),
                action_mask=[True, False],
                reward=1,
            )
            for number in (1, 2)
        ]
    },
    [brain("A", 1, [2])],
    side_channel=stat("hits", 2),
)


@pytest.mark.filterwarnings("ignore::unity_gym_bridge.core.errors.UnityWarning")
@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, len(INTACT) - 1), st.integers(0, 255), max_size=3))
def test_a_damaged_message_raises_only_our_errors_or_fits_its_spec(damage):
    message = bytes(damage.get(index, byte) for index, byte in enumerate(INTACT))
    connection, results = connect(), {}
    with contextlib.suppress(UnityError):
        results = connection.receive(message)
    assert results or damage
    for name, result in results.items():
        sensors = connection.behavior_specs[name].sensors
        assert [obs.shape[1:] for obs in result.obs] == [sensor.shape for sensor in sensors]
