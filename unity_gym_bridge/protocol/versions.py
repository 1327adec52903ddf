"""Which players are understood, and what differs between their versions."""

from __future__ import annotations

import re
from dataclasses import dataclass

from unity_gym_bridge.core.errors import ProtocolError

_NEWEST = (1, 5, 0)


@dataclass(frozen=True)
class Version:
    """The two version numbers that a player announces.

    Attributes:
        communication: Of the protocol. `API-14` is (0, 14, 0).
        package: Of the C# package, without its suffix. Empty if the player gave none.
    """

    communication: tuple[int, ...]
    package: tuple[int, ...]

    @classmethod
    def parse(cls, communication: str, package: str) -> Version:
        """Read what a player announced. Raises `ProtocolError` for an unknown protocol."""
        if communication == "API-14":
            return cls((0, 14, 0), ())
        numbers = _numbers(communication)
        # Later 1.x protocols only add fields, which are skipped.
        if numbers[:1] != (1,) and numbers[:2] not in ((0, 15), (0, 16)):
            raise ProtocolError(
                f"The player speaks ML-Agents protocol {communication!r}, but unity-gym-bridge "
                f"speaks API-14 and 0.15.0 to {_dotted(_NEWEST)}. Rebuild the game with "
                "com.unity.ml-agents 0.14 to 4.x, or upgrade unity-gym-bridge for a newer player."
            )
        return cls(numbers, _numbers(package))

    @property
    def has_uuid_channels(self) -> bool:
        """Whether side channels have UUIDs rather than integer types."""
        return self.communication >= (0, 15)

    @property
    def terminals_take_actions(self) -> bool:
        return self.communication < (0, 16)

    @property
    def has_tagged_engine_settings(self) -> bool:
        """Whether engine settings can be sent one at a time."""
        return self.communication >= (1, 0)

    @property
    def has_parameters_channel(self) -> bool:
        """Whether parameters have a channel of their own, apart from float properties."""
        return self.communication >= (1, 0)

    @property
    def has_samplers(self) -> bool:
        return self.communication >= (1, 1) or (
            self.has_parameters_channel and self.package >= (1, 2)
        )

    @property
    def declares_channels_first(self) -> bool:
        return self.package >= (3, 0)

    @property
    def writes_floats_as_declared(self) -> bool:
        """Packages 3.0.0 to 4.0.0 declare channels first, yet write them last."""
        return self.package >= (4, 0, 1)

    @property
    def answer_communication_version(self) -> str:
        """The protocol that we claim: the player's own, so that it logs no mismatch."""
        return _dotted(min(self.communication, _NEWEST))

    @property
    def answer_package_version(self) -> str:
        """The mlagents-envs release that we claim. Package 1.0.x objects to recent ones."""
        return "0.20.0" if self.package[:2] == (1, 0) else "1.1.0"

    def __str__(self) -> str:
        protocol = _dotted(self.communication) if self.has_uuid_channels else "API-14"
        package = f" (package {_dotted(self.package)})" if self.package else ""
        return f"protocol {protocol}{package}"


def _numbers(text: str) -> tuple[int, ...]:
    match = re.match(r"(\d{1,9})\.(\d{1,9})(?:\.(\d{1,9}))?", text)
    return tuple(map(int, match.groups("0"))) if match else ()


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
