import io

import numpy as np
import pytest
from PIL import Image

from tests.mock.counting import cast
from tests.mock.trainer import Trainer
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.mock import Agent

SIGNATURE = b"\x89PNG\r\n\x1a\n"


class Viewer(Agent):
    view = None

    def observe(self):
        return self.view


def sent(sensor, view, without=(), **settings):
    agent = Viewer(spec=BehaviorSpec([sensor], ActionSpec()), view=view)
    return Trainer(cast(agent, **settings), without=without).entries[0].observations[0]


def pixels(observation):
    files = observation.compressed_data.split(SIGNATURE)[1:]
    return np.concatenate([Image.open(io.BytesIO(SIGNATURE + file)) for file in files], axis=2)


def ramp(channels):
    return np.arange(2 * 3 * channels, dtype=np.uint8).reshape(2, 3, channels)


@pytest.mark.parametrize(
    ("package", "shape", "properties", "order"),
    [
        ("2.3.0-exp.3", [2, 3, 4], [2, 2, 1], (0, 1, 2)),
        ("3.0.0-exp.1", [4, 2, 3], [1, 2, 2], (0, 1, 2)),
        ("4.0.0", [4, 2, 3], [1, 2, 2], (0, 1, 2)),
        ("4.0.1", [4, 2, 3], [1, 2, 2], (2, 0, 1)),
    ],
)
def test_the_three_image_layouts(package, shape, properties, order):
    observation = sent(SensorSpec("grid", (2, 3, 4)), ramp(4), package=package)
    assert (observation.shape, observation.dimension_properties) == (shape, properties)
    assert observation.float_data.data == ramp(4).transpose(order).ravel().tolist()


@pytest.mark.parametrize("view", [ramp(3), ramp(3).tolist(), ramp(3) / np.float32(255)])
def test_png_from_integers_or_floats(view):
    observation = sent(SensorSpec("camera", (2, 3, 3), compressed=True), view)
    np.testing.assert_array_equal(pixels(observation), ramp(3))


def test_gray_is_sent_as_color():
    observation = sent(SensorSpec("camera", (2, 3, 1), compressed=True), ramp(1)[..., 0])
    np.testing.assert_array_equal(pixels(observation), ramp(1).repeat(3, axis=2))


@pytest.mark.parametrize(("protocol", "mapping"), [("1.1.0", []), ("1.2.0", [0, 1, 2, 3, -1, -1])])
def test_many_channels_take_several_files(protocol, mapping):
    observation = sent(SensorSpec("", (2, 3, 4), compressed=True), ramp(4), protocol=protocol)
    assert observation.compressed_channel_mapping == mapping
    np.testing.assert_array_equal(pixels(observation), np.pad(ramp(4), [(0, 0), (0, 0), (0, 2)]))


@pytest.mark.parametrize(
    "settings",
    [{"protocol": "1.0.0"}, {"protocol": "1.1.0", "without": ["concatenated_png_observations"]}],
)
def test_many_channels_fall_back_to_floats(settings):
    observation = sent(SensorSpec("", (2, 3, 4), compressed=True), ramp(4), **settings)
    assert observation.compression_type == 0
    np.testing.assert_allclose(observation.float_data.data, ramp(4).ravel() / 255, rtol=1e-6)


@pytest.mark.parametrize(
    ("protocol", "expected"), [("1.3.0", ("", 0)), ("1.4.0", ("", 1)), ("1.5.0", ("aim", 1))]
)
def test_labels_come_only_with_their_protocol(protocol, expected):
    observation = sent(SensorSpec("aim", (1,), goal=True), 0.5, protocol=protocol)
    assert (observation.name, observation.observation_type) == expected
    assert observation.float_data.data == [0.5]


def test_an_empty_sensor_is_sent_as_float_data():
    observation = sent(SensorSpec("nothing", (0,)), [])
    assert (observation.shape, observation.WhichOneof("observation_data")) == ([0], "float_data")
