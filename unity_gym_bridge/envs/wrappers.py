"""Observation wrappers for vector envs. Unlike Gymnasium's, they take every autoreset mode."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from gymnasium.wrappers.utils import RunningMeanStd

from unity_gym_bridge.core.arrays import Array, BoolArray, Observation
from unity_gym_bridge.envs.members import ViewMembers


class _ObservationWrapper(ViewMembers, VectorWrapper):
    """Converts each batch of observations, and each of `info["final_obs"]` in the same way."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self.view = env.unwrapped
        space = env.single_observation_space
        boxes = dict(space.items()) if isinstance(space, spaces.Dict) else {None: space}
        if not all(isinstance(box, spaces.Box) for box in boxes.values()):
            raise ValueError(
                f"{type(self).__name__} takes a Box, or a Dict of them, and not {space}."
            )
        self._boxes: dict[Any, Any] = boxes
        self.autoreset_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)

    def reset(
        self, *, seed: Any = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        mask = (options or {}).get("reset_mask")
        obs, info = self.env.reset(seed=seed, options=options)
        new = self._acting(info)
        return self._process(obs, info, new if mask is None else new & mask)

    def step(self, actions: Any) -> tuple[Observation, Any, Any, Any, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(actions)
        new = self._acting(info)
        if self.autoreset_mode is not AutoresetMode.SAME_STEP:
            new = new | terminated | truncated
        obs, info = self._process(obs, info, new)
        return obs, reward, terminated, truncated, info

    def _set_space(self, space: spaces.Space[Any]) -> None:
        self.single_observation_space = space
        self.observation_space = batch_space(space, self.num_envs)

    def _acting(self, info: dict[str, Any]) -> BoolArray:
        return np.asarray(info.get("acting", np.ones(self.num_envs)), np.bool_)

    def _parts(self, obs: Observation) -> dict[Any, Any]:
        return {key: obs if key is None else obs[key] for key in self._boxes}

    def _process(
        self, obs: Observation, info: dict[str, Any], new: BoolArray
    ) -> tuple[Observation, dict[str, Any]]:
        """`new` marks the rows that are not padding."""
        parts = self._parts(obs)
        self._learn(parts, new)
        if "final_obs" in info:
            rows = np.flatnonzero(info["_final_obs"])
            finals = [self._parts(info["final_obs"][row]) for row in rows]
            batch = {key: np.stack([final[key] for final in finals]) for key in self._boxes}
            self._learn(batch, np.ones(len(rows), np.bool_))
            last: Any = self._convert(batch)
            info = {**info, "final_obs": np.full(self.num_envs, None, object)}
            for i, row in enumerate(rows):
                is_dict = isinstance(last, dict)
                info["final_obs"][row] = {key: last[key][i] for key in last} if is_dict else last[i]
        return self._convert(parts), info

    def _learn(self, parts: dict[Any, Array], rows: BoolArray) -> None:
        pass

    def _convert(self, parts: dict[Any, Array]) -> Observation:
        raise NotImplementedError


class FlattenObservation(_ObservationWrapper):
    """Joins all sensors into one vector a row, as `gymnasium.spaces.flatten` would."""

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        super().__init__(env)
        self._set_space(spaces.flatten_space(env.single_observation_space))

    def _convert(self, parts: dict[Any, Array]) -> Observation:
        columns = [part.reshape(len(part), -1) for part in parts.values()]
        return np.concatenate(columns, axis=1, dtype=self.single_observation_space.dtype)


class NormalizeObservation(_ObservationWrapper):
    """Gives each value a running mean of 0 and variance of 1, as float32.

    Padded rows are left out of the statistics, and last observations are counted.

    Attributes:
        obs_rms: The statistics: a `RunningMeanStd`, or a dict of them by sensor. Assign a training
            env's to an evaluation env.
        update_running_mean: Set this to False to freeze them.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], epsilon: float = 1e-8) -> None:
        super().__init__(env)
        self.epsilon = epsilon
        self.update_running_mean = True
        shapes = {key: box.shape for key, box in self._boxes.items()}
        moments: Any = RunningMeanStd  # untyped in some versions of Gymnasium
        self.obs_rms: Any = self._whole({k: moments(shape=s) for k, s in shapes.items()})
        boxes = {k: spaces.Box(-np.inf, np.inf, s, np.float32) for k, s in shapes.items()}
        self._set_space(boxes[None] if None in boxes else spaces.Dict(list(boxes.items())))

    def _whole(self, parts: dict[Any, Any]) -> Any:
        return parts.get(None, parts)

    def _learn(self, parts: dict[Any, Array], rows: BoolArray) -> None:
        if self.update_running_mean and rows.any():
            for key, moments in self._parts(self.obs_rms).items():
                moments.update(parts[key][rows].astype(np.float64))

    def _convert(self, parts: dict[Any, Array]) -> Observation:
        moments = self._parts(self.obs_rms)
        scaled = {
            key: (part - moments[key].mean) / np.sqrt(moments[key].var + self.epsilon)
            for key, part in parts.items()
        }
        obs: Observation = self._whole({k: part.astype(np.float32) for k, part in scaled.items()})
        return obs
