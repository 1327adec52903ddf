"""Times a pool, and says where its time goes."""

from __future__ import annotations

import time
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.envs.pool import UnityPoolEnv
from unity_gym_bridge.envs.view import seconds_waited
from unity_gym_bridge.experience.actor import Actor
from unity_gym_bridge.experience.tuning_machine import Usage, usage

_WARM_UP_SHARE = 0.15


class Speed(NamedTuple):
    """How fast a pool went.

    Attributes:
        rate: Decisions per second, over all agents and players.
        shares: As `split_time` gives them. They mean something only with one player.
        memory: The bytes that a player takes; 0 if it has no process.
    """

    rate: float
    shares: dict[str, float]
    memory: int

    @property
    def bound(self) -> str:
        return max(self.shares, key=self.shares.__getitem__)


def measure(pool: UnityPoolEnv, seconds: float) -> Speed:
    """Play random actions for about this long, and for at least a step after warming up."""
    act = Actor(pool)
    _play(pool, act, _WARM_UP_SHARE * seconds)
    before, waited, start = usage(pool), seconds_waited(pool), time.perf_counter()
    decisions, choosing = _play(pool, act, seconds)
    elapsed, waited, after = time.perf_counter() - start, seconds_waited(pool) - waited, usage(pool)
    shares = split_time(elapsed - choosing, waited, before, after)
    return Speed(decisions / elapsed, shares, after.memory if after else 0)


def split_time(
    stepping: float, waited: float, before: Usage | None, after: Usage | None
) -> dict[str, float]:
    """The shares of the steps' time that go to "unity", the "bridge" and the "frame_cap".

    The last is the part of our wait in which neither the player nor gRPC used the CPU. It is
    missing if there is no process to look at.
    """
    parts = {"unity": waited, "bridge": max(stepping - waited, 0.0)}
    if before and after:
        parts["unity"] = min(max(after.unity_seconds - before.unity_seconds, 0.0), waited)
        grpc = min(after.grpc_seconds - before.grpc_seconds, waited - parts["unity"])
        parts["bridge"] += grpc
        parts["frame_cap"] = waited - parts["unity"] - grpc
    return {name: part / sum(parts.values()) for name, part in parts.items()}


def _play(pool: UnityPoolEnv, act: Actor, seconds: float) -> tuple[int, float]:
    """Return the number of decisions, and the seconds that choosing their actions took."""
    deadline, decisions, choosing = time.perf_counter() + seconds, 0, 0.0
    while not decisions or time.perf_counter() < deadline:
        asking: set[int] = set()
        chosen: dict[str, list[Actions]] = defaultdict(list)
        while len(asking) < pool.players:  # as make_vec does, wait for all of them
            received = pool.recv()
            start = time.perf_counter()
            for name, actions in act(received).items():
                chosen[name].append(actions)
                asking.update(received[name].decisions.players.tolist())
                decisions += len(received[name].decisions)
            choosing += time.perf_counter() - start
        pool.send({name: _join(parts) for name, parts in chosen.items()})
    return decisions, choosing


def _join(parts: list[Actions]) -> Actions:
    return parts[0] if len(parts) == 1 else Actions(*map(np.concatenate, zip(*parts, strict=True)))
