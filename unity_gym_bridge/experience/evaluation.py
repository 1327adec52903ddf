"""`evaluate`: a policy's mean return, beside that of chance and of a mock scene's expert."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from unity_gym_bridge.core.actions import random_actions
from unity_gym_bridge.core.arguments import check_count
from unity_gym_bridge.envs.others import Policy
from unity_gym_bridge.envs.pool import Decisions, UnityPoolEnv, make_pool
from unity_gym_bridge.envs.view import ViewOptions
from unity_gym_bridge.runtime.base_env import is_base_env
from unity_gym_bridge.runtime.builds import mock_scene

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Actor = Callable[[UnityPoolEnv, str, Decisions], Any]


@dataclass(frozen=True)
class Evaluation:
    """Mean episode returns, with initial reward included.

    Attributes:
        mean_return: The policy's.
        random_return: That of uniformly random allowed actions.
        expert_return: That of a mock scene's scripted expert; None for any other build.
    """

    mean_return: float
    random_return: float
    expert_return: float | None

    @property
    def score(self) -> float | None:
        """0 is the random policy and 1 the expert. None where no expert does better."""
        if self.expert_return is None or self.expert_return <= self.random_return:
            return None
        return (self.mean_return - self.random_return) / (self.expert_return - self.random_return)

    def __str__(self) -> str:
        text = f"mean return {self.mean_return:.3f}, random policy {self.random_return:.3f}"
        if self.score is None:
            return text
        return f"{text}, expert {self.expert_return:.3f}\nscore: {self.score:.2f}"


def evaluate(
    build: Any,
    policy: Policy,
    *,
    episodes: int = 100,
    behavior: str | Sequence[str] | None = None,
    **options: Unpack[ViewOptions],
) -> Evaluation:
    """Play whole episodes with a policy, and again with each baseline, in a new player each.

    Args:
        build: As for `make`.
        policy: As for `others`: `policy(obs, mask) -> actions` on batches, or an object with
            `act(obs, mask, slots, first)`. It plays every behavior that is controlled.
        episodes: How many to play. These are the first to begin, as taking the first to end
            would favor short ones.
        behavior: As for `make_pool`.
        **options: Those that the policy was trained with, such as `flatten_actions`.

    Example:
        >>> from unity_gym_bridge import mock
        >>> evaluate("mock:line", mock.load("line").expert, seed=0).score
        1.0
    """
    episodes = check_count("episodes", episodes)
    if is_base_env(build):
        raise TypeError("evaluate() starts a new player for each policy. Pass the build's path.")
    rng = np.random.default_rng(options.get("seed"))

    def by_policy(chosen: Policy) -> _Actor:
        def act(pool: UnityPoolEnv, name: str, asked: Decisions) -> Any:
            if not hasattr(chosen, "act"):
                return chosen(asked.obs, asked.action_mask)
            # One policy may play several behaviors, whose slots must not collide.
            numbers = [
                memory.setdefault((name, slot), len(memory)) for slot in asked.slots.tolist()
            ]
            return chosen.act(asked.obs, asked.action_mask, np.array(numbers), asked.first)

        memory: dict[tuple[str, int], int] = {}
        return act

    def by_chance(pool: UnityPoolEnv, name: str, asked: Decisions) -> Any:
        spec = pool.behavior_specs[name].actions
        return random_actions(spec, len(asked), asked.action_mask, rng)

    def play(actor: _Actor, settings: Any) -> float:
        with make_pool(build, behavior=behavior, **settings) as pool:
            return _mean_return(pool, actor, episodes)

    # The baselines use Unity's own actions and images, unless `others` needs the caller's.
    plain = {**options, "flatten_actions": False, "images": "uint8", "record": None}
    if options.get("others") is not None and (
        options.get("flatten_actions") or options.get("images", "uint8") != "uint8"
    ):
        raise ValueError(
            "evaluate() cannot combine others= with flatten_actions or float images, since its "
            "baselines play in the default spaces."
        )
    from unity_gym_bridge.mock import Scene

    scene = mock_scene(build)
    expert = None if scene is None or type(scene).expert is Scene.expert else scene.expert
    return Evaluation(
        play(by_policy(policy), options),
        play(by_chance, plain),
        None if expert is None else play(by_policy(expert), plain),
    )


def _mean_return(pool: UnityPoolEnv, actor: _Actor, episodes: int) -> float:
    running: dict[tuple[str, int], float] = {}
    returns: list[float] = []
    counted: set[tuple[str, int]] = set()  # the slots whose running episode will count
    while len(returns) < episodes:
        actions = {}
        for name, (asked, ended) in pool.recv().items():
            for slot, reward in zip(ended.slots.tolist(), ended.reward.tolist(), strict=True):
                if (name, slot) in counted:
                    counted.remove((name, slot))
                    returns.append(running[name, slot] + reward)
            for row, slot in enumerate(asked.slots.tolist()):
                key = name, slot
                if asked.first[row]:
                    running[key] = asked.initial_reward[row]
                    if len(returns) + len(counted) < episodes:
                        counted.add(key)
                running[key] += asked.reward[row]
            if len(asked):
                actions[name] = actor(pool, name, asked)
        pool.send(actions)
    return float(np.mean(returns))
