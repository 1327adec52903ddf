"""`evaluate`: a policy's mean return, compared with random actions and a mock scene's expert."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from typing_extensions import Unpack

from unity_gym_bridge.core.arguments import check_count
from unity_gym_bridge.core.errors import SceneMismatchError
from unity_gym_bridge.core.progress import progress_bar
from unity_gym_bridge.envs.policies import Policy
from unity_gym_bridge.envs.pool import PoolStep, UnityPoolEnv, make_pool
from unity_gym_bridge.envs.tally import EpisodeTally
from unity_gym_bridge.envs.view import ViewOptions
from unity_gym_bridge.experience.actor import Actor
from unity_gym_bridge.runtime.base_env import is_base_env
from unity_gym_bridge.runtime.builds import BuildLike, mock_scene
from unity_gym_bridge.runtime.options import takes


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


@takes(ViewOptions)
def evaluate(
    build: BuildLike,
    policy: Policy,
    *,
    episodes: int = 100,
    behavior: str | Sequence[str] | None = None,
    max_steps: int | None = 25_000,
    **options: Unpack[ViewOptions],
) -> Evaluation:
    """Play whole episodes with a policy, and again with each baseline, in a new player each.

    Pass the options that the policy was trained with, such as `flatten_actions`.

    Args:
        build: As for `make`.
        policy: As for `others`: `policy(obs, mask) -> actions` on batches, or an object with
            `act(obs, mask, slots, first)`. It plays every behavior that is controlled.
        episodes: How many to play. The first to begin count, since taking the first to end
            would favor short ones.
        behavior: As for `make_pool`.
        max_steps: Give up on a scene whose episode outlasts this many decisions. None never does.
        **options

    Example:
        >>> from unity_gym_bridge import mock
        >>> evaluate("mock:line", mock.load("line").expert, seed=0).score
        1.0
    """
    episodes = check_count("episodes", episodes)
    if is_base_env(build):
        raise TypeError("evaluate() starts a new player for each policy. Pass the build's path.")
    if not (callable(policy) or hasattr(policy, "act")):
        raise TypeError(f"A policy is a function, or has an act method; got {policy!r:.80}.")
    limit = np.inf if max_steps is None else check_count("max_steps", max_steps)

    def play(who: str, chosen: Policy | None, settings: Any) -> float:
        with (
            make_pool(build, behavior=behavior, **settings) as pool,
            progress_bar(f"Episodes of {who}", episodes) as show,
        ):
            returns = []
            for one in first_returns(pool, Actor(pool, chosen), episodes, limit):
                returns.append(one)
                show(len(returns))
        return float(np.mean(returns))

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
        play("the policy", policy, options),
        play("random actions", None, plain),
        None if expert is None else play("the expert", expert, plain),
    )


def first_returns(
    pool: UnityPoolEnv,
    act: Callable[[Mapping[str, PoolStep]], dict[str, Any]],
    episodes: int,
    max_steps: float,
    *,
    counts: Callable[[str], bool] = lambda behavior: True,
    with_group: bool = False,
    limit_name: str = "max_steps=",
) -> Iterator[float]:
    """Yield the return of each of the first episodes to begin, as it ends.

    Args:
        pool: One that has not been played yet.
        act: An `Actor`, or the like.
        episodes: How many.
        max_steps: The most decisions in an episode.
        counts: Whether a behavior's episodes count.
        with_group: Whether to add the group's return, for a pool that keeps it separate.
        limit_name: How the user sets `max_steps`.
    """
    tallies: dict[str, EpisodeTally] = defaultdict(EpisodeTally)
    counted: set[tuple[str, int]] = set()  # the slots whose running episode will count
    to_begin = episodes
    while True:
        steps = pool.recv()
        for name, step in steps.items():
            if not counts(name):
                continue
            ended = tallies[name].follow(step)
            totals = ended.returns + ended.group_returns if with_group else ended.returns
            for slot, total in zip(step.terminals.slots.tolist(), totals, strict=True):
                if (name, slot) in counted:
                    counted.remove((name, slot))
                    yield float(total)
            for slot in step.decisions.slots[step.decisions.first][:to_begin].tolist():
                counted.add((name, slot))
                to_begin -= 1
            if tallies[name].longest > max_steps:
                raise SceneMismatchError(
                    f"An agent of {name!r} has taken {max_steps:,} decisions without an episode's "
                    f"end. Give it a Max Step in Unity, or raise {limit_name} for long episodes."
                )
        if not (counted or to_begin):
            return
        pool.send(act(steps))
