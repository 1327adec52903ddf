"""Stable-Baselines3's policies, for the exporter."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import unwrap_vec_normalize

from unity_gym_bridge.core.actions import Actions
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.envs.spaces import BehaviorSpaces
from unity_gym_bridge.export.networks import Network

_ALGORITHMS = ("PPO", "A2C", "SAC", "DQN", "MaskablePPO")


class SB3Network(Network):
    def __init__(self, model: Any, env: Any, form: BehaviorSpaces, behavior: str) -> None:
        super().__init__()
        kinds = [kind.__name__ for kind in type(model).__mro__ if kind.__name__ in _ALGORITHMS]
        if not kinds:
            raise ValueError(
                f"{type(model).__name__} cannot be exported; {', '.join(_ALGORITHMS)} can. Or wrap "
                "its network in a torch.nn.Module."
            )
        self._kind, self._model, self._form = kinds[0], model, form
        self.knows_masks = self._kind == "MaskablePPO" or form.scores_choices
        # Not deepcopy, which refuses the tensors that a trained policy's distribution holds.
        self.policy = type(model.policy)(**model.policy._get_constructor_parameters()).eval()
        self.policy.load_state_dict(model.policy.state_dict())
        self._renamed = dict(getattr(env, "sensor_keys", None) or {})
        normalizer = unwrap_vec_normalize(env) or model.get_vec_normalize_env()
        self._normalizer = normalizer if normalizer and normalizer.norm_obs else None
        ours = self._parts(self._rename(_spaces(form.observation_space)))
        self._theirs = self._parts(_spaces(model.observation_space))
        # SB3 turns images channel first by itself.
        fits = ours.keys() == self._theirs.keys() and all(
            self._theirs[key].shape in (box.shape, (*box.shape[-1:], *box.shape[:-1]))
            for key, box in ours.items()
        )
        if not fits or model.action_space != form.action_space:
            raise ValueError(
                f"The model maps {model.observation_space} to {model.action_space}, but the env "
                f"has {form.observation_space} and {form.action_space}. Pass the env that it was "
                "trained on. Of the wrappers that change observations, only VecNormalize can be "
                "exported; Unity can stack frames itself."
            )

    def forward(self, obs: Any, memory: Any) -> tuple[Any, Any]:
        prepared = {key: self._prepare(key, v) for key, v in self._parts(self._rename(obs)).items()}
        obs, policy = prepared.get(None, prepared), self.policy
        if self._kind == "DQN":
            return policy.q_net(obs), memory
        if self._kind == "SAC":
            return torch.tanh(policy.actor.get_action_dist_params(obs)[0]), memory
        features = policy.extract_features(obs)
        features = features[0] if isinstance(features, tuple) else features
        output = policy.action_net(policy.mlp_extractor.forward_actor(features))
        if isinstance(self._form.action_space, spaces.Box):
            output = torch.tanh(output) if policy.squash_output else output.clamp(-1, 1)
        return output, memory

    def typical(self, sensors: list[Array]) -> list[Array]:
        # Far from their mean, normalized values would all be clipped, and prove nothing.
        moments = self._parts(self._normalizer.obs_rms) if self._normalizer else {}
        for key, index in self._form.sensor_indices.items():
            own = moments.get(None, moments.get(self._renamed.get(key, key)))
            if own is not None and sensors[index].dtype == np.float32:
                sensors[index] = (own.mean + np.sqrt(own.var) * sensors[index]).astype(np.float32)
        return sensors

    def live(self, obs: Any, allowed: Array | None, memory: Array) -> tuple[Actions, Array]:
        obs = self._rename(obs)
        if self._normalizer is not None:
            obs = self._normalizer.normalize_obs(obs)
        masks = (
            {"action_masks": self._form.batch_mask(allowed)} if self._kind == "MaskablePPO" else {}
        )
        actions = self._model.predict(obs, deterministic=True, **masks)[0]
        return self._form.decode(actions, (len(actions),), allowed), memory

    def _rename(self, obs: Any) -> Any:
        if not isinstance(obs, dict):
            return obs
        return {self._renamed.get(key, key): values for key, values in obs.items()}

    def _parts(self, obs: Any) -> dict[Any, Any]:
        return obs if isinstance(obs, dict) else {None: obs}

    def _prepare(self, key: Any, values: Any) -> Any:
        if self._normalizer is not None and key in (
            moments := self._parts(self._normalizer.obs_rms)
        ):
            mean, std = moments[key].mean, np.sqrt(moments[key].var + self._normalizer.epsilon)
            # The mean in two parts, as float32 alone would lose what a small deviation magnifies.
            coarse = mean.astype(np.float32)
            mean, rest, std = (
                torch.tensor(a, dtype=torch.float32) for a in (coarse, mean - coarse, std)
            )
            limit = self._normalizer.clip_obs
            values = ((values - mean - rest) / std).clamp(-limit, limit)
        transposed = values.dim() == 4 and tuple(values.shape[1:]) != self._theirs[key].shape
        return values.permute(0, 3, 1, 2) if transposed else values


def _spaces(space: spaces.Space[Any]) -> Any:
    return dict(space.spaces) if isinstance(space, spaces.Dict) else space
