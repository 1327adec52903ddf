"""Bounds on what a player or a file may make us hold."""

from __future__ import annotations

from dataclasses import dataclass, fields

from unity_gym_bridge.core.arguments import check_count


@dataclass(frozen=True, kw_only=True)
class Limits:
    """The defaults lie well above real scenes. Going past one raises `LimitError`.

    Attributes:
        message_bytes: One message from the player, or one record of a file.
    """

    message_bytes: int = 2**30

    def __post_init__(self) -> None:
        for field in fields(self):
            check_count(field.name, getattr(self, field.name))
