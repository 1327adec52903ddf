import struct
from uuid import UUID

import numpy as np
import pytest

from tests.mock.counting import Cast, Counter, cast
from tests.mock.trainer import Trainer
from unity_gym_bridge.core.errors import ProtocolError

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PROPERTIES = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")


def frame(channel, layout, *values):
    address = channel.bytes_le if isinstance(channel, UUID) else struct.pack("<i", channel)
    payload = struct.pack("<" + layout, *values)
    return address + struct.pack("<i", len(payload)) + payload


def launch(data, **settings):
    scene = cast(**settings)
    Trainer(scene, side_channel=data)
    return scene.launches[-1]


@pytest.mark.parametrize(
    ("protocol", "engine", "properties"),
    [("API-14", 2, 1), ("0.15.0", ENGINE, PROPERTIES), ("0.16.0", ENGINE, PROPERTIES)],
)
def test_old_settings_and_parameters(protocol, engine, properties):
    data = frame(engine, "iiifi", 80, 60, 1, 20, -1) + frame(properties, "i1sf", 1, b"g", 2.5)
    received = launch(data, protocol=protocol)
    assert received.engine == {
        "width": 80,
        "height": 60,
        "quality_level": 1,
        "time_scale": 20,
        "target_frame_rate": -1,
    }
    assert received.scene.parameter("g", 0) == 2.5


def test_new_settings_and_parameters():
    received = launch(
        frame(ENGINE, "if", 2, 20)
        + frame(ENGINE, "ii", 4, 60)
        + frame(PARAMETERS, "i1sif", 1, b"g", 0, 2.5)
        + frame(PROPERTIES, "i1sf", 1, b"h", 1)
    )
    assert received.engine == {"time_scale": 20, "capture_frame_rate": 60}
    assert received.parameters == {"g": 2.5}
    assert received.scene.parameter("h", 7) == 7


def test_a_short_message_throws_in_old_protocols():
    with pytest.raises(ProtocolError, match="side-channel data"):
        launch(frame(ENGINE, "if", 2, 20), protocol="0.15.0")


@pytest.mark.parametrize(
    ("layout", "values", "mean", "deviation"),
    [
        ("iff", (0, 2, 8), 5, 3**0.5),
        ("iff", (1, 2, 0.5), 2, 0.5),
        ("ii4f", (2, 4, 0, 1, 10, 13), 8.75, 4.82),
    ],
)
def test_samplers_are_seeded_and_drawn_at_each_read(layout, values, mean, deviation):
    data = frame(PARAMETERS, "i1sii" + layout, 1, b"g", 1, 42, *values)
    first, second = launch(data).scene, launch(data).scene
    draws = [first.parameter("g", 0) for _ in range(2000)]
    assert (np.mean(draws), np.std(draws)) == pytest.approx((mean, deviation), rel=0.06)
    assert second.parameter("g", 0) == draws[0]
    assert launch(data, protocol="1.0.0", package="1.1.0").parameters == {}


@pytest.mark.parametrize(("protocol", "code"), [("0.15.0", None), ("1.3.0", 0), ("1.4.0", 2)])
def test_statistics_in_each_protocol(protocol, code):
    scene = cast(protocol=protocol, script={1: lambda s: s.add_stat("k", 1.5, "sum")})
    trainer = Trainer(scene).step()
    expected = b"" if code is None else frame(STATS, "i1sfi", 1, b"k", 1.5, code)
    assert trainer.output.side_channel == expected
    assert trainer.step().output.side_channel == b""


@pytest.mark.parametrize(("protocol", "channel"), [("API-14", 2001), ("1.5.0", UUID(int=5))])
def test_a_channel_of_the_games_own(protocol, channel):
    class Shout(Cast):
        def on_message(self, channel, payload):
            self.send_message(channel, payload.upper())

    scene = Shout(cast=[Counter()], protocol=protocol)
    trainer = Trainer(scene, side_channel=frame(channel, "2s", b"hi"))
    assert trainer.output.side_channel == frame(channel, "2s", b"HI")
    assert list(scene.launches[-1].messages) == [(channel, b"hi")]
