"""The ids of Unity's built-in side channels."""

from typing import TypeAlias
from uuid import UUID

# API-14 has integer channel types where later protocols have UUIDs.
ChannelId: TypeAlias = UUID | int

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
FLOAT_PROPERTIES = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")

UUID_BY_TYPE: dict[ChannelId, ChannelId] = {1: FLOAT_PROPERTIES, 2: ENGINE}
TYPE_BY_UUID = {uuid: number for number, uuid in UUID_BY_TYPE.items()}
FIRST_RAW_BYTES_TYPE = 1000
