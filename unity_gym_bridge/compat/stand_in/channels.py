"""The side-channel names that Unity's trainer needs beyond those in `compat`."""

from __future__ import annotations

from collections.abc import Mapping
from uuid import UUID

from unity_gym_bridge.compat.exceptions import UnityCommunicationException
from unity_gym_bridge.side_channels import (
    IncomingMessage,
    OutgoingMessage,
    SideChannel,
    StatsAggregationMethod,
)

StatList = list[tuple[float, StatsAggregationMethod]]
EnvironmentStats = Mapping[str, StatList]


class DefaultTrainingAnalyticsSideChannel(SideChannel):
    """Sends nothing, whatever a subclass queues. Upstream's reports on the run to Unity."""

    CHANNEL_ID = UUID("b664a4a9-d86f-5a5f-95cb-e8353a7e8356")

    def __init__(self) -> None:
        super().__init__(self.CHANNEL_ID)

    def environment_initialized(self) -> None:
        """Do nothing."""

    def queue_message_to_send(self, msg: OutgoingMessage) -> None:
        """Drop the message."""

    def on_message_received(self, msg: IncomingMessage) -> None:
        raise UnityCommunicationException("The game wrote to the analytics channel.")
