"""Ids for `gymnasium.make` and `gymnasium.make_vec`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import gymnasium

from unity_gym_bridge.core.arguments import check_count

if TYPE_CHECKING:
    from unity_gym_bridge.envs.vector import UnityVectorEnv

# Spelled out, so that importing the package does not load the scenes.
MOCK_IDS: dict[str, dict[str, Any]] = {
    "Ball": {},
    "Cliffwalk": {},
    "Cue": {},
    "Dragon": {},
    "Goals": {},
    "Grid": {},
    "Line": {},
    "Maze": {},
    "Tag": {"behavior": "Tag?team=0"},
    "TicTacToe": {},
}


def register_ids() -> None:
    """Register "ugb/Build-v0", which takes `build=`, and an id for each mock scene."""
    mocks = {name: {"build": f"mock:{name.lower()}", **rest} for name, rest in MOCK_IDS.items()}
    for name, options in {"Build": {}, **mocks}.items():
        if f"ugb/{name}-v0" not in gymnasium.registry:
            add_id(f"ugb/{name}-v0", options, nondeterministic=name == "Build")


def add_id(id: str, options: dict[str, Any], *, nondeterministic: bool = True) -> None:
    gymnasium.register(
        id,
        entry_point="unity_gym_bridge.envs.registered:RegisteredEnv",
        vector_entry_point=f"{__name__}:make_rows",
        nondeterministic=nondeterministic,  # a game need not draw from Unity's seed
        kwargs=options,
    )


def make_rows(build: Any, num_envs: int = 1, **options: Any) -> UnityVectorEnv:
    """Launch as many players as give `num_envs` rows. Gymnasium's default, 1, means one player."""
    from unity_gym_bridge.envs.vector import UnityVectorEnv

    num_envs = check_count("num_envs", num_envs)
    if num_envs == 1:
        return UnityVectorEnv(build, **options)
    probing: dict[str, Any] = {**options, "players": 1, "record": None}
    with UnityVectorEnv(build, **probing) as envs:  # only a running player tells its agent count
        players, left_over = divmod(num_envs, envs.agents)
    if left_over or options.pop("players", players) != players:
        raise ValueError(
            f"num_envs is {num_envs}, but each player has {envs.agents} agents, and each agent is "
            f"a row. Pass either a multiple of {envs.agents}, or players=."
        )
    return UnityVectorEnv(build, players=players, **options)
