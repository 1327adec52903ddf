import struct
from types import SimpleNamespace

import pytest

from tests.protocol.wire import (
    ECHO,
    ENGINE,
    PROPERTIES,
    STATS,
    call,
    connect,
    constant,
    frame,
    rl_input,
    stat,
    text,
)
from unity_gym_bridge.core.errors import ProtocolError
from unity_gym_bridge.protocol.side_channels.router import check_side_channels
from unity_gym_bridge.protocol.statistics import Statistics
from unity_gym_bridge.side_channels import (
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    IncomingMessage,
    OutgoingMessage,
    RawBytesChannel,
    SideChannel,
    StatsAggregationMethod,
    StatsSideChannel,
)

VALUES = b"\x01" + struct.pack("<ifi2f", -3, 0.5, 2, 1, 2) + text("hi")


class Counter(SideChannel):
    total = 0

    def on_message_received(self, msg):
        self.total += msg.read_int32()


def sent(connection):
    return rl_input(connection.reset()).side_channel


def test_written_values_equal_the_known_bytes():
    message = OutgoingMessage()
    message.write_bool(True)
    message.write_int32(-3)
    message.write_float32(0.5)
    message.write_float32_list([1, 2])
    message.write_string("hi")
    assert message.buffer == VALUES
    message.set_raw_bytes(b"new")
    assert message.buffer == b"new"


def test_reading_values_and_then_defaults():
    message = IncomingMessage(VALUES)
    readers = [
        getattr(message, f"read_{kind}")
        for kind in ("bool", "int32", "float32", "float32_list", "string")
    ]
    assert [read() for read in readers] == [True, -3, 0.5, [1, 2], "hi"]
    assert [read() for read in readers] == [False, 0, 0, [], ""]
    assert [read(default_value="given") for read in readers] == ["given"] * 5
    assert message.get_raw_bytes() == VALUES


@pytest.mark.parametrize("reader", ["read_string", "read_float32_list"])
@pytest.mark.parametrize("data", [b"\x01", struct.pack("<i", 9) + b"ab", struct.pack("<i", -1)])
def test_a_value_that_is_partly_there(reader, data):
    with pytest.raises(ProtocolError, match="bytes"):
        getattr(IncomingMessage(data), reader)()


@pytest.mark.parametrize(("protocol", "own_id"), [("API-14", 2001), ("0.15.0", ECHO)])
def test_a_subclass_sends_and_receives(protocol, own_id):
    channel, message = Counter(own_id), OutgoingMessage()
    message.write_int32(4)
    channel.queue_message_to_send(message)
    message.write_int32(5)
    connection = connect(protocol, side_channels=[channel])
    data = sent(connection)
    assert data == frame(own_id, struct.pack("<i", 4))
    connection.receive(call(side_channel=data * 2))
    assert (channel.total, sent(connection)) == (8, b"")


@pytest.mark.parametrize(("protocol", "own_id", "to"), [("API-14", 5, 1005), ("1.5.0", ECHO, ECHO)])
def test_raw_bytes_pass_both_ways(protocol, own_id, to):
    channel = RawBytesChannel(own_id)
    connection = connect(protocol, side_channels=[channel])
    channel.send_raw_data(b"ping")
    assert sent(connection) == frame(to, b"ping")
    connection.receive(call(side_channel=frame(to, b"") + frame(to, b"pong")))
    assert channel.get_and_clear_received_messages() == [b"", b"pong"]
    assert channel.get_and_clear_received_messages() == []


@pytest.mark.parametrize(("protocol", "to"), [("API-14", 1), ("1.5.0", PROPERTIES)])
def test_float_properties_pass_both_ways(protocol, to):
    channel = FloatPropertiesChannel()
    channel.set_property("mass", 2)
    connection = connect(protocol, side_channels=[channel])
    assert sent(connection) == frame(to, text("mass") + struct.pack("<f", 2))
    connection.receive(call(side_channel=frame(to, text("wind") + struct.pack("<f", 0.5))))
    assert channel.get_property_dict_copy() == {"mass": 2, "wind": 0.5}
    assert channel.list_properties() == ["mass", "wind"]
    assert (channel.get_property("wind"), channel.get_property("rain")) == (0.5, None)


def test_a_channel_written_for_api_14_gets_plain_bytes():
    received = []
    channel = SimpleNamespace(
        channel_type=2000, message_queue=[b"out"], on_message_received=received.append
    )
    connection = connect("API-14", side_channels=[channel])
    assert sent(connection) == frame(2000, b"out")
    connection.receive(call(side_channel=frame(2000, b"in")))
    assert received == [b"in"]


def test_built_in_channels_work_beside_our_own_handling():
    stats, parameters, listener = Statistics(), EnvironmentParametersChannel(), StatsSideChannel()
    channels = [parameters, listener]
    connection = connect(side_channels=channels, stats=stats)
    parameters.set_float_parameter("size", 5)
    connection.set_parameters({"size": 3})
    assert sent(connection) == constant("size", 3) + constant("size", 5)
    connection.receive(call(side_channel=stat("hits", 2, 2)))
    assert stats.pop()["hits"].total == 2
    assert listener.get_and_reset_stats() == {"hits": [(2, StatsAggregationMethod.SUM)]}
    assert listener.get_and_reset_stats() == {}
    assert channels == [parameters, listener]


@pytest.mark.parametrize(
    ("protocol", "own_id", "words"), [("API-14", ECHO, "integer type"), ("1.5.0", 5, "UUID")]
)
def test_an_id_of_the_other_era_cannot_send(protocol, own_id, words):
    channel = RawBytesChannel(own_id)
    connection = connect(protocol, side_channels=[channel])
    channel.send_raw_data(b"ping")
    with pytest.raises(ValueError, match=words):
        connection.reset()
    assert sent(connection) == b""


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (stat("hits", 2)[:19], "header"),
        (stat("hits", 2)[:-1], "claims 16 bytes, but 15"),
        (STATS.bytes_le + struct.pack("<i", -20), "claims -20"),
        (frame(STATS, text("hits")), "'hits' is cut short"),
        (stat("hits", 2, 9), "aggregation"),
        (frame(ENGINE, b""), "only sends"),
    ],
)
def test_a_bad_frame_is_refused_with_the_cause(data, cause):
    with pytest.raises(ProtocolError, match=cause):
        connect(side_channels=[EngineConfigurationChannel()]).receive(call(side_channel=data))


def test_a_failing_channel_is_named_and_later_messages_still_arrive():
    stats = Statistics()
    connection = connect(side_channels=[Counter(ECHO)], stats=stats)
    with pytest.raises(ProtocolError, match=f"{ECHO} \\(Counter\\)") as caught:
        connection.receive(call(side_channel=frame(ECHO, b"\x01") + stat("hits", 2)))
    assert "needs 4 bytes" in str(caught.value.__cause__)
    assert list(stats.pop()) == ["hits"]


@pytest.mark.parametrize(
    ("channels", "error", "words"),
    [
        ([Counter(ECHO), RawBytesChannel(ECHO)], ValueError, f"{ECHO}: Counter and RawBytes"),
        ([Counter(1), FloatPropertiesChannel()], ValueError, "Two side channels"),
        (StatsSideChannel(), TypeError, "list"),
        (iter([]), TypeError, "list"),
        ([StatsSideChannel], TypeError, "instance"),
        ([Counter(str(ECHO))], TypeError, r"uuid\.UUID"),
    ],
)
def test_bad_lists_of_channels(channels, error, words):
    with pytest.raises(error, match=words):
        check_side_channels(channels)
    with pytest.raises(error, match=words):
        connect(side_channels=channels)
