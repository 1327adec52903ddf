from pathlib import Path

import pytest

from tests.protocol.wire import connect, rl_input
from tests.support.oracle import OLD_ORACLE, run_oracle

pytestmark = pytest.mark.oracle

OLD_FRAMES = """
from mlagents_envs.environment import UnityEnvironment
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.float_properties_channel import FloatPropertiesChannel

engine, properties = EngineConfigurationChannel(), FloatPropertiesChannel()
engine.set_configuration_parameters(time_scale=7.5)
properties.set_property("size", 3)
channels = {channel.channel_id: channel for channel in (properties, engine)}
print(UnityEnvironment._generate_side_channel_data(channels).hex())
"""


def test_upstream_channels_and_ours_have_the_same_methods_and_bytes():
    assert run_oracle(Path(__file__).with_name("upstream_check.py")).strip() == "alike"


def test_an_old_player_gets_the_bytes_that_upstream_sent_in_its_day():
    connection = connect("0.15.0", engine={"time_scale": 7.5})
    connection.set_parameters({"size": 3})
    sent = rl_input(connection.reset()).side_channel
    assert sent.hex() == run_oracle("-c", OLD_FRAMES, variable=OLD_ORACLE).strip()
