"""The names that differ under `install(channels_last=True)`."""

from functools import partial

from unity_gym_bridge.compat import environment
from unity_gym_bridge.compat.stand_in import rpc_utils

__all__ = ["UnityEnvironment", "behavior_spec_from_proto", "process_pixels", "steps_from_proto"]


class UnityEnvironment(environment.UnityEnvironment):
    """Launches a build, or waits for the Editor. Images are (height, width, channel)."""

    _channels_last = True


behavior_spec_from_proto = partial(rpc_utils.behavior_spec_from_proto, channels_last=True)
process_pixels = partial(rpc_utils.process_pixels, channels_last=True)
steps_from_proto = partial(rpc_utils.steps_from_proto, channels_last=True)
