"""TorchRL: every agent of a behavior as a row of one batched `EnvBase`."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces
from typing_extensions import Unpack

from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.members import ViewMembers
from unity_gym_bridge.envs.spaces import rename_sensors, sensor_keys
from unity_gym_bridge.envs.vector import UnityVectorEnv, VectorOptions, hold_ended_rows, make_vec
from unity_gym_bridge.runtime.builds import BuildLike
from unity_gym_bridge.runtime.options import takes

with needs_extra("torchrl"):
    import torch
    from tensordict import TensorDict, TensorDictBase
    from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, Unbounded
    from torchrl.envs import EnvBase

__all__ = ["UnityTorchRLEnv", "make"]

_RESERVED_KEYS = ("shape", "device", "dtype", "space")  # a Composite refuses these
_INFO_TYPES = {
    "acting": torch.bool,
    "restarted": torch.bool,
    "group_id": torch.int64,
    "group_reward": torch.float32,
    "initial_reward": torch.float32,
}


@takes(VectorOptions)
def make(  # type: ignore[misc]
    build: BuildLike, *, flatten_actions: bool = True, **options: Unpack[VectorOptions]
) -> UnityTorchRLEnv:
    """Launch a build as a TorchRL env whose batch size is the number of agents.

    Args:
        build: The path of a Unity build, "editor", "mock:NAME" or a mock scene.
        flatten_actions: On by default, so that the action is one tensor that its mask fits.
        **options
    """
    if "autoreset_mode" in options:
        raise ValueError("TorchRL resets ended rows itself. Leave autoreset_mode out.")
    options["flatten_actions"] = flatten_actions
    view = make_vec(build, **options)
    try:
        return UnityTorchRLEnv(view)
    except BaseException:
        view.close()
        raise


class UnityTorchRLEnv(EnvBase, ViewMembers):
    """Shows "observation", nested by sensor if there are several, and the keys of `info`.

    TorchRL's `GymWrapper` is not used, as it zeroes the last observations of a `Dict` space.

    Attributes:
        view: The vector env underneath. `counts`, `pop_stats` and the like are passed on to it.
        sensor_keys: For each key of the view's `Dict` observation, the key that TorchRL sees.
    """

    view: UnityVectorEnv

    def __init__(self, view: UnityVectorEnv) -> None:
        rows = view.num_envs
        super().__init__(batch_size=torch.Size([rows]))
        self.view = view
        self._next_seed: int | None = None
        hold_ended_rows(view)
        observed = view.single_observation_space
        self.sensor_keys = sensor_keys(observed, _RESERVED_KEYS.__contains__)
        observed = rename_sensors(observed, self.sensor_keys)
        shown = Composite(observation=_spec(observed))
        for key, dtype in _INFO_TYPES.items():
            shown[key] = (
                Binary(1, dtype=dtype) if dtype is torch.bool else Unbounded((1,), dtype=dtype)
            )
        choices = sum(view.behavior_specs[view.behavior].actions.discrete_branches)
        if choices:
            space = view.single_action_space
            width = int(space.n) if isinstance(space, spaces.Discrete) else choices
            shown["action_mask"] = Binary(width, dtype=torch.bool)
        self.observation_spec = shown.expand(rows)
        self.full_action_spec = Composite(action=_spec(view.single_action_space)).expand(rows)
        self.reward_spec = Unbounded((rows, 1))
        flags = {key: Binary(1, dtype=torch.bool) for key in ("done", "terminated", "truncated")}
        self.full_done_spec = Composite(flags).expand(rows)

    @property
    def is_closed(self) -> bool:
        return "view" in vars(self) and self.closed

    @is_closed.setter
    def is_closed(self, value: bool) -> None:
        """EnvBase assigns to it, but the view knows better."""

    def close(self, *, raise_if_closed: bool = True) -> None:
        """End the players. Closing again does nothing."""
        self.view.close()

    def _set_seed(self, seed: int | None) -> None:
        self._next_seed = seed

    def _reset(self, tensordict: TensorDictBase | None, **kwargs: Any) -> TensorDictBase:
        options, seed = dict(kwargs.get("options") or {}), kwargs.get("seed")
        rows = None if tensordict is None else tensordict.get("_reset", None)
        if rows is not None:
            options["reset_mask"] = rows.reshape(-1).cpu().numpy()
        if (
            rows is None or rows.all()
        ):  # a seed relaunches the players, so it waits for a reset of every row
            seed, self._next_seed = self._next_seed if seed is None else seed, None
        return self._show(*self.view.reset(seed=seed, options=options))

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        actions = tensordict["action"].detach().cpu().numpy()
        obs, reward, terminated, truncated, info = self.view.step(actions)
        shown = self._show(obs, info)
        shown["reward"] = _column(reward, torch.float32)
        shown["terminated"] = _column(terminated, torch.bool)
        shown["truncated"] = _column(truncated, torch.bool)
        shown["done"] = _column(terminated | truncated, torch.bool)
        return shown

    def _show(self, obs: Any, info: dict[str, Any]) -> TensorDictBase:
        shown: dict[Any, Any] = {key: _column(info[key], kind) for key, kind in _INFO_TYPES.items()}
        obs = rename_sensors(obs, self.sensor_keys)
        if "action_mask" in info:
            shown["action_mask"] = info["action_mask"].astype(np.bool_)
        return TensorDict({"observation": obs, **shown}, self.batch_size, device=self.device)


def _column(values: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.as_tensor(values[:, None], dtype=dtype)


def _spec(space: spaces.Space[Any]) -> Any:
    if isinstance(space, spaces.Dict):
        return Composite({key: _spec(part) for key, part in space.items()})
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec.tolist())
    assert isinstance(space, spaces.Box)
    if not space.is_bounded():
        return Unbounded(space.shape)
    low, high = torch.tensor(space.low), torch.tensor(space.high)
    return Bounded(low, high, space.shape, dtype=low.dtype)
