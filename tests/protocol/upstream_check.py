"""Run by the Python that has mlagents-envs 1.1.0: its side channels and ours must be alike."""

import inspect
import sys
import types
from pathlib import Path

from mlagents_envs import side_channel as theirs
from mlagents_envs.side_channel.engine_configuration_channel import EngineConfigurationChannel
from mlagents_envs.side_channel.environment_parameters_channel import EnvironmentParametersChannel
from mlagents_envs.side_channel.float_properties_channel import FloatPropertiesChannel
from mlagents_envs.side_channel.raw_bytes_channel import RawBytesChannel
from mlagents_envs.side_channel.side_channel_manager import SideChannelManager
from mlagents_envs.side_channel.stats_side_channel import StatsSideChannel

UPSTREAM = [
    EngineConfigurationChannel,
    EnvironmentParametersChannel,
    FloatPropertiesChannel,
    RawBytesChannel,
    StatsSideChannel,
]


def filled(classes, raw_id):
    engine, parameters, properties, raw, stats = classes
    channels = [engine(), parameters(), properties(), raw(raw_id), stats()]
    channels[0].set_configuration_parameters(640, 480, 2, 7.5, -1, 30)
    channels[1].set_float_parameter("a", 0.1)
    channels[1].set_uniform_sampler_parameters("b", 1, 2, 3)
    channels[1].set_gaussian_sampler_parameters("c", 1, 2, 3)
    channels[1].set_multirangeuniform_sampler_parameters("d", [(1, 2), (5, 6)], 3)
    channels[2].set_property("e", 4)
    channels[3].send_raw_data(b"ping")
    return channels


def signatures(cls):
    return {
        name: [(p.name, p.default) for p in inspect.signature(method).parameters.values()]
        for name, method in inspect.getmembers(cls, inspect.isfunction)
        if name == "__init__" or not name.startswith("_")
    }


def main():
    # This Python may lack Gymnasium, which only the layers above the protocol need.
    root = Path(__file__).resolve().parents[2]
    package = sys.modules["unity_gym_bridge"] = types.ModuleType("unity_gym_bridge")
    package.__path__ = [str(root / "unity_gym_bridge")]
    sys.path.insert(0, str(root))
    from tests.protocol.wire import ECHO, call, connect, frame, rl_input, stat
    from unity_gym_bridge import side_channels as ours

    for cls in (*UPSTREAM, theirs.SideChannel, theirs.IncomingMessage, theirs.OutgoingMessage):
        assert signatures(getattr(ours, cls.__name__)) == signatures(cls), cls

    expected = SideChannelManager(filled(UPSTREAM, ECHO)).generate_side_channel_messages()
    for classes in (UPSTREAM, [getattr(ours, cls.__name__) for cls in UPSTREAM]):
        channels = filled(classes, ECHO)
        connection = connect(side_channels=channels)
        assert rl_input(connection.reset()).side_channel == expected
        assert rl_input(connection.reset()).side_channel == b""
        connection.receive(call(side_channel=frame(ECHO, b"pong") + stat("hits", 2, 2)))
        assert channels[3].get_and_clear_received_messages() == [b"pong"]
        ((value, aggregation),) = channels[4].get_and_reset_stats()["hits"]
        assert (value, aggregation.name) == (2, "SUM")
    print("alike")


if __name__ == "__main__":
    main()
