"""What one run of a scene received from Python."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

HISTORY_LENGTH = 10_000


class ReceivedAction(NamedTuple):
    """An action that answered one agent's decision."""

    behavior: str
    agent_id: int
    continuous: tuple[float, ...]
    discrete: tuple[int, ...]


class Sampler(NamedTuple):
    """A parameter that is drawn anew each time it is read.

    Attributes:
        kind: "uniform", "gaussian" or "multirange".
        seed: The seed of the sampler's own generator.
        values: (min, max), (mean, standard deviation) or (min0, max0, min1, ...).
    """

    kind: str
    seed: int
    values: tuple[float, ...]


@dataclass
class Launch:
    """One run of a scene. The histories keep their latest 10,000 items.

    Attributes:
        scene: The copy of the scene that this run plays, with its agents and state.
        seed: The handshake's seed; None until it arrives.
        num_areas: The handshake's number of training areas.
        engine: The settings received, out of width, height, quality_level, time_scale,
            target_frame_rate and capture_frame_rate.
        parameters: The latest value or sampler of each parameter.
        resets: The number of reset commands, including the one that ends the handshake.
        steps: The number of step commands.
        actions: The actions received, oldest first.
        messages: (channel, payload) for each message on a side channel of the game's own.
        closed: Whether the run is over.
    """

    scene: Any
    seed: int | None = None
    num_areas: int = 0
    engine: dict[str, float] = field(default_factory=dict)
    parameters: dict[str, float | Sampler] = field(default_factory=dict)
    resets: int = 0
    steps: int = 0
    actions: deque[ReceivedAction] = field(
        default_factory=lambda: deque(maxlen=HISTORY_LENGTH), repr=False
    )
    messages: deque[tuple[UUID | int, bytes]] = field(
        default_factory=lambda: deque(maxlen=HISTORY_LENGTH), repr=False
    )
    closed: bool = False
