import os
import subprocess
from pathlib import Path

import pytest

from tests.protocol.wire import connect, rl_input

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


def run(variable, *arguments):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a Python with mlagents-envs")
    done = subprocess.run([os.environ[variable], *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_upstream_channels_and_ours_have_the_same_methods_and_bytes():
    assert run("UGB_ORACLE_PYTHON", Path(__file__).with_name("upstream_check.py")) == "alike"


def test_an_old_player_gets_the_bytes_that_upstream_sent_in_its_day():
    connection = connect("0.15.0", engine={"time_scale": 7.5})
    connection.set_parameters({"size": 3})
    sent = rl_input(connection.reset()).side_channel
    assert sent.hex() == run("UGB_OLD_ORACLE_PYTHON", "-c", OLD_FRAMES)
