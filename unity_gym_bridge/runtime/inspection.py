"""`inspect`: play a scene for a while to learn what it holds."""

from __future__ import annotations

import time
from collections import defaultdict
from contextlib import closing
from typing import TYPE_CHECKING, Any

from unity_gym_bridge.core.arguments import check_count, check_seconds
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.errors import PlaybackError
from unity_gym_bridge.core.scene_spec import SceneSpec
from unity_gym_bridge.runtime.control import ManyBehaviors
from unity_gym_bridge.runtime.options import PlayerOptions, Settings
from unity_gym_bridge.runtime.pool import UnityPool
from unity_gym_bridge.runtime.random_policy import RandomPolicy
from unity_gym_bridge.runtime.seat import Until
from unity_gym_bridge.transport import stages

if TYPE_CHECKING:
    from typing_extensions import Unpack


def inspect(
    build: Any, *, steps: int = 500, seconds: float | None = 10.0, **options: Unpack[PlayerOptions]
) -> SceneSpec:
    """Play random allowed actions, and report the behaviors and agent counts that showed up.

    Unity declares neither in advance, so whatever appears later than this is missed.

    Args:
        build: As for `make`.
        steps: Stop after this many messages.
        seconds: Or after this long, counted from the first decision; None for no limit.
        **options: As for `make`.

    Example:
        >>> inspect("mock:ball", steps=10).agents
        {'Ball?team=0': 12}
    """
    return survey(build, steps=steps, seconds=seconds, **options)[0]


def survey(
    build: Any, *, steps: int = 500, seconds: float | None = 10.0, **options: Unpack[PlayerOptions]
) -> tuple[SceneSpec, dict[str, list[Array]]]:
    """`inspect`, and for each behavior the first observation of one agent, as a batch of one."""
    first_obs: dict[str, list[Array]] = {}
    steps, seconds = check_count("steps", steps), check_seconds("seconds", seconds)
    settings = Settings({"on_mismatch": "ignore", **options})
    play = RandomPolicy(settings)
    pool = UnityPool(
        build, settings, players=1, control=ManyBehaviors(), others=play, group_reward="separate"
    )
    with closing(pool):
        (seat,) = pool.seats
        batch_sizes = defaultdict(set)
        deadline = time.monotonic() + seconds
        for step in range(steps):
            if step:
                try:
                    pool.advance(Until.ANY_END)
                except PlaybackError:
                    break  # a recording has nothing more to show
            for name, roster in seat.rosters.items():
                roster.take_ends()
                if roster.take_decisions() is not None:
                    if name not in first_obs:
                        first_obs[name] = [table[[roster.asking.min()]] for table in roster.obs]
                    batch_sizes[name].add(len(roster.asking))
                    roster.give(play(roster, roster.asking))
            if time.monotonic() > deadline:
                break
        agents = {name: max(r.sanitizer.n_slots, 1) for name, r in sorted(seat.rosters.items())}
        spec = SceneSpec(
            {name: pool.behavior_specs[name] for name in agents},
            agents,
            frozenset(name for name, sizes in batch_sizes.items() if sizes != {agents[name]}),
            seat.link.connection.communication_version,
            seat.link.connection.package_version,
        )
        stages.passed("step")
    return spec, first_obs
