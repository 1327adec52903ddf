"""`make_parallel` and `make_aec`. PettingZoo is optional, so it is imported only when called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.view import ViewOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from unity_gym_bridge.envs.aec import UnityAECEnv
    from unity_gym_bridge.envs.parallel import UnityParallelEnv


def make_parallel(
    build: Any,
    *,
    behavior: str | Sequence[str] | None = None,
    agents: int | None = None,
    **options: Unpack[ViewOptions],
) -> UnityParallelEnv:
    """Launch a build as a PettingZoo parallel environment, with agents "<behavior>_<slot>".

    Args:
        build: The path of a Unity build, "editor", "mock:NAME" or a mock scene.
        behavior: The behaviors to control. By default, all that `others` does not name.
        agents: How many agents of each behavior to list in `possible_agents` from the start.
        **options: See docs/options.md.
    """
    _require_pettingzoo()
    from unity_gym_bridge.envs.parallel import UnityParallelEnv

    return UnityParallelEnv(build, behavior=behavior, agents=agents, **options)


def make_aec(
    build: Any,
    *,
    behavior: str | Sequence[str] | None = None,
    agents: int | None = None,
    **options: Unpack[ViewOptions],
) -> UnityAECEnv:
    """Launch a build as a PettingZoo AEC environment, which selects only the agents that asked.

    It takes the same arguments as `make_parallel`.
    """
    _require_pettingzoo()
    from unity_gym_bridge.envs.aec import UnityAECEnv

    return UnityAECEnv(build, behavior=behavior, agents=agents, **options)


def _require_pettingzoo() -> None:
    with needs_extra("pettingzoo"):
        import pettingzoo

        # mlagents-envs installs 1.15, whose API is another.
        if tuple(map(int, pettingzoo.__version__.split(".")[:2])) < (1, 24):
            raise ImportError(f"PettingZoo {pettingzoo.__version__} is older than 1.24")
