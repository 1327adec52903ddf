"""What each version of Unity's package does differently.

This table is kept apart from the bridge's own on purpose: each checks the other.
"""

from __future__ import annotations

import re

from unity_gym_bridge.core.specs import ActionSpec

_DEFAULT_PACKAGE = {
    "API-14": "0.14.1",
    "0.15.0": "0.15.1",
    "0.16.0": "0.16.0-preview",
    "1.0.0": "1.3.0-preview",
    "1.1.0": "1.4.0-preview",
    "1.2.0": "1.6.0-preview",
    "1.3.0": "1.7.2-preview",
    "1.4.0": "1.8.1-preview",
    "1.5.0": "4.0.1",
}
_CAPABILITY_SINCE = {
    "base_rl_capabilities": (1, 0),
    "concatenated_png_observations": (1, 1),
    "compressed_channel_mapping": (1, 2),
    "hybrid_actions": (1, 3),
    "training_analytics": (1, 4),
    "variable_length_observation": (1, 5),
    "multi_agent_groups": (1, 5),
}


def version_numbers(version: str) -> tuple[int, ...] | None:
    """The numbers of a version such as "3.0.0-exp.1", or None if it does not begin with three."""
    match = re.match(r"(\d+)\.(\d+)\.(\d+)", version)
    return tuple(map(int, match.groups())) if match else None


class Dialect:
    """The rules of one protocol and package. An unknown protocol follows the newest rules."""

    def __init__(self, protocol: str, package: str | None = None) -> None:
        if not isinstance(protocol, str):
            raise TypeError(f"protocol must be one of {list(_DEFAULT_PACKAGE)}; got {protocol!r}.")
        protocol = protocol.strip()
        self.protocol = protocol.upper() if protocol.upper() in _DEFAULT_PACKAGE else protocol
        known = self.protocol if self.protocol in _DEFAULT_PACKAGE else "1.5.0"
        self.package = _DEFAULT_PACKAGE[known] if package is None else str(package).strip()
        comm = version_numbers(known) or (0, 14, 0)
        pkg = version_numbers(self.package)
        if pkg is None:
            raise ValueError(f'package must be a version such as "2.0.1"; got {package!r}.')

        self.is_api14 = known == "API-14"
        self.port_flag = "--port" if self.is_api14 else "--mlagents-port"
        self.capabilities = [name for name, since in _CAPABILITY_SINCE.items() if comm >= since]
        self.limits_trainer_version = pkg == (1, 0, 8)

        # Before 0.16.0 an id lasts one episode, and a terminal entry is much like a decision.
        self.lasting_ids = comm >= (0, 16)
        self.hybrid_actions = comm >= (1, 3)
        self.groups = comm >= (1, 5)

        self.dimension_properties = comm >= (1, 4)
        self.sensor_names = comm >= (1, 5)
        self.declares_channels_first = pkg >= (3, 0)
        self.writes_channels_first = pkg >= (4, 0, 1)

        self.reads_past_end = comm >= (0, 16)
        self.statistics = comm >= (0, 16)
        self.sums_and_histograms = pkg >= (1, 8)
        self.tagged_settings = comm >= (1, 0)
        self.samplers = pkg >= (1, 2)

    def check_actions(self, behavior: str, actions: ActionSpec) -> None:
        if actions.continuous_size and actions.discrete_branches and not self.hybrid_actions:
            raise ValueError(
                f"{behavior} has {actions}, but protocol {self.protocol} has only one kind of "
                "action per behavior. Use protocol 1.3.0 or later."
            )
