"""Each limit lets its own value through and refuses more, before the memory is taken."""

import tracemalloc
from contextlib import contextmanager
from uuid import UUID

import numpy as np
import pytest

import unity_gym_bridge as ugb
from tests.protocol import wire
from tests.support import demos
from tests.support.scripted import Script, ask
from unity_gym_bridge import side_channels
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.recordings.traffic import TrafficReader, TrafficWriter

pytestmark = pytest.mark.filterwarnings("ignore::unity_gym_bridge.UnityWarning")
TINY_PNG = wire.png_file(np.zeros((2, 2, 3)))


def refused(name, value):
    advice = rf"limits=ugb.Limits\({name}="
    return pytest.raises(ugb.LimitError, match=rf": {value:,}, .* {name}=[\d,]+\. .*{advice}")


def assert_boundary(name, value, attempt):
    attempt(ugb.Limits(**{name: value}))
    with refused(name, value):
        attempt(ugb.Limits(**{name: value - 1}))


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def scene(agents=3, shape=(4,)):
    spec = BehaviorSpec([SensorSpec("v", shape)], ActionSpec(1, (2, 3)))
    return ugb.SceneSpec({"A": spec, "B": spec}, {"A": agents, "B": 1})


MESSAGE = wire.call(
    {"A": [wire.agent(i, wire.floats([1, 2]), wire.floats([3])) for i in (0, 1)]}
    | {"B": [wire.agent(2)]},
    [wire.brain("A", 1, [2, 3]), wire.brain("B")],
    side_channel=b"".join(wire.frame(UUID(int=i % 3), b"") for i in range(6)),
)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("message_bytes", len(MESSAGE)),
        ("observation_values", 3),
        ("action_values", 6),
        ("batch_values", 19),
        ("agents", 3),
        ("behaviors", 2),
        ("unknown_channels", 3),
    ],
)
def test_a_message_is_read_at_each_limit_and_not_past_it(name, value):
    assert_boundary(name, value, lambda limits: wire.connect(limits=limits).receive(MESSAGE))


def test_the_defaults_fit_40960_agents():
    message = wire.call({"A": [wire.agent(i) for i in range(40_960)]}, [wire.brain()])
    assert wire.connect().receive(message)["A"].n_agents() == 40_960
    assert ugb.Limits().batch_values > 40_960 * 84 * 84 * 3


@pytest.mark.parametrize(
    ("name", "value", "agents", "shape", "mapping", "branches"),
    [
        ("observation_values", 3 * 10**10, 1, (10**5, 10**5, 3), [], []),
        ("observation_values", 2**60, 1, (0, 2**30, 2**30), [], []),
        ("observation_values", 9 * 10**9, 1, (1000, 1000, 1), [0] * 9000, []),
        ("batch_values", 48 * 10**8, 100, (4000, 4000, 3), [], []),
        ("batch_values", 6 * 10**9, 100, (1000, 1000, 1), [0] * 60, []),
        ("action_values", 2**30, 1, (2, 2, 3), [], [2**30]),
    ],
)
def test_a_small_message_cannot_claim_much(name, value, agents, shape, mapping, branches):
    records = [wire.agent(i, wire.png(TINY_PNG, shape, mapping)) for i in range(agents)]
    message = wire.call({"A": records}, [wire.brain(branches=branches)])
    with little_memory(), refused(name, value):
        wire.connect().receive(message)


def test_surplus_png_files_are_not_decoded():
    files = wire.png_file(np.zeros((300, 300, 3))) * 200
    with little_memory():
        assert wire.observe(wire.png(files, (300, 300, 3))).shape == (300, 300, 3)
        with pytest.raises(ugb.ProtocolError, match="200 PNG file"):
            wire.observe(wire.png(files, (300, 300, 3), [0, 1, 2]))


def test_a_second_png_header_cannot_change_the_size():
    large = wire.png_file(np.zeros((50, 50, 3)))
    with pytest.raises(ugb.ProtocolError, match="headers disagree"):
        wire.observe(wire.png(TINY_PNG[:33] + large[8:], (2, 2, 3)))


def test_more_axes_than_numpy_has():
    with pytest.raises(ugb.ProtocolError, match="impossible shape"):
        wire.observe(wire.floats([1], [1] * 64))


@pytest.mark.parametrize(
    ("channel", "frame", "read"),
    [
        (
            side_channels.RawBytesChannel(wire.ECHO),
            wire.frame(wire.ECHO, b""),
            lambda channel: channel.get_and_clear_received_messages(),
        ),
        (side_channels.StatsSideChannel(), wire.stat("", 1), lambda c: c.get_and_reset_stats()),
        (side_channels.StatsSideChannel(), wire.stat("", 1), lambda c: c.stats.clear()),
    ],
)
def test_only_unread_messages_are_a_backlog(channel, frame, read):
    connection = wire.connect(side_channels=[channel], limits=ugb.Limits(backlog_bytes=256))
    for _ in range(3):
        read(channel)
        connection.receive(wire.call(side_channel=frame * 2))
    with refused("backlog_bytes", 384):
        connection.receive(wire.call(side_channel=frame))


def test_a_property_counts_once():
    def attempt(limits):
        frames = [wire.frame(wire.PROPERTIES, wire.text(key) + bytes(4)) for key in "abab"]
        channels = [side_channels.FloatPropertiesChannel()]
        message = wire.call(side_channel=b"".join(frames))
        wire.connect(side_channels=channels, limits=limits).receive(message)

    assert_boundary("backlog_bytes", 258, attempt)


@pytest.mark.parametrize(("name", "value"), [("agents", 5), ("batch_values", 5)])
def test_slots_add_up_over_messages(name, value):
    def attempt(limits):
        script = Script(*([ask(agent)] for agent in range(5)), continuous=0)
        with ugb.make_pool(script, limits=limits) as pool:
            for _ in range(5):
                pool.recv()
                pool.send({"A": [0]})

    assert_boundary(name, value, attempt)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("message_bytes", len(scene().to_json()) + 1),
        ("observation_values", 4),
        ("action_values", 6),
        ("batch_values", 30),
        ("agents", 3),
        ("behaviors", 2),
    ],
)
def test_a_spec_file_loads_at_each_limit_and_not_past_it(name, value, tmp_path):
    path = tmp_path / "spec.json"
    path.write_bytes(scene().to_json().encode() + b"\n")
    assert_boundary(name, value, lambda limits: ugb.SceneSpec.load(path, limits=limits))


def test_a_spec_with_a_size_too_long_to_print(tmp_path):
    scene(shape=[10**4000] * 3).save(tmp_path / "spec.json")
    with pytest.raises(ugb.LimitError, match="more than 10"):
        ugb.SceneSpec.load(tmp_path / "spec.json")


RECORDS = [demos.record(range(20), [0, 0])] * 3


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("message_bytes", RECORDS[0].ByteSize()),
        ("observation_values", 20),
        ("action_values", 2),
        ("demo_values", 66),
    ],
)
def test_a_demo_loads_at_each_limit_and_not_past_it(name, value, tmp_path):
    path = demos.write_demo(tmp_path / "a.demo", RECORDS, size=2)
    assert_boundary(name, value, lambda limits: ugb.load_demos(path, limits=limits))


def test_a_recording_is_not_unpacked_past_the_limit(tmp_path):
    writer = TrafficWriter(tmp_path / "run", seed=0, players=1)
    writer.write(b"U", 0, bytes(20_000_000))
    writer.close()
    reader = TrafficReader(tmp_path / "run", ugb.Limits(message_bytes=1000))
    with little_memory(), refused("message_bytes", 20_000_000):
        reader.read()
    reader.close()
    with pytest.raises(ugb.LimitError, match="record 1 of"):
        ugb.make(f"playback:{tmp_path / 'run'}", limits=ugb.Limits(message_bytes=1000))


def test_the_option_reaches_the_player_and_the_spec(tmp_path):
    with pytest.raises(ugb.LimitError, match="observation_values=1"):
        ugb.make("mock:ball", limits=ugb.Limits(observation_values=1))
    scene().save(tmp_path / "spec.json")
    with pytest.raises(ugb.LimitError, match="Bytes in the spec"):
        ugb.make("mock:ball", spec=tmp_path / "spec.json", limits=ugb.Limits(message_bytes=9))
    with refused("agents", 10**9):
        ugb.make_vec("mock:ball", spec=scene(agents=10**9))


def test_limits_must_be_limits():
    with pytest.raises(TypeError, match=r"ugb\.Limits"):
        ugb.SceneSpec.load("spec.json", limits={"agents": 1})
