"""`sb3.exact`: keeps padded steps out of what Stable-Baselines3 learns from.

SB3's own loops still run. What they add to a buffer is held back until the agent's next decision
or end, and then stored `n_envs` transitions at a time, whichever agents they came from. So the
buffers keep their class and shape, and the training code is untouched.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np

from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.nested import stack
from unity_gym_bridge.envs.view import advise_on_padding, layers

with needs_extra("sb3"):
    import torch
    from stable_baselines3.common.base_class import BaseAlgorithm
    from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer, RolloutBuffer
    from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
    from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
    from stable_baselines3.common.type_aliases import TrainFrequencyUnit
    from stable_baselines3.common.vec_env import VecEnvWrapper, VecFrameStack, VecNormalize

Model = TypeVar("Model", bound=BaseAlgorithm)


def exact(model: Model) -> Model:
    """Make a model learn from real decisions only, and return it.

    A transition then runs from an agent's decision to its next decision or end. Timesteps,
    discounting and `VecNormalize` count those, and no padded step. A saved model is a plain one,
    so call this again after `load`.

    - `n_steps` and `train_freq` count real decisions too. Callbacks, the progress bar, action
      noise, `sde_sample_freq` and your own wrappers still see padded steps.
    - A transition that spans the end of a rollout is in the next one, with the value and
      probability that it had when the agent decided.
    - A replay buffer takes `num_envs` transitions at a time, so a saved one may lack up to
      `num_envs - 1` of the latest.
    - If a callback stopped `learn`, or something else has used the env, the next `learn` resets it.
      Give `EvalCallback` an env of its own.
    - It refuses RecurrentPPO, ARS, `VecFrameStack`, `optimize_memory_usage`, n-step, HER and custom
      replay buffers, and rollout buffers that compute their own advantages.

    Args:
        model: PPO, A2C, TRPO, MaskablePPO, SAC, TD3, DDPG, TQC, CrossQ, DQN or QRDQN, on an env
            from `sb3.make`.

    Raises:
        TypeError: This is not a model, or its env is not from `sb3.make`.
        ValueError: The algorithm, or a setting that the message names, cannot be made exact.
    """
    if not isinstance(model, BaseAlgorithm):
        raise TypeError(f"exact() takes a model, such as PPO(policy, env); got {model!r:.80}.")
    _check_model(model)
    if model.env is not None:
        advise_on_padding(_adapter(model.env).view, None)
    if not isinstance(model, _Exact):
        model.__class__ = _exact_class(type(model))  # type: ignore[arg-type]
    return model


def _check_model(model: Any) -> None:
    if hasattr(model.policy, "lstm_actor"):
        problem = f"{type(model).__name__}, whose memory would run through padded steps. Use PPO"
    elif not isinstance(model, OnPolicyAlgorithm | OffPolicyAlgorithm):
        problem = f"{type(model).__name__}, which learns from no buffer. Use PPO or SAC"
    elif isinstance(model, OnPolicyAlgorithm):
        kind = type(model.rollout_buffer)
        if kind.compute_returns_and_advantage is RolloutBuffer.compute_returns_and_advantage:
            return
        problem = f"{kind.__name__}, which has its own advantages. Leave out rollout_buffer_class="
    elif type(model.replay_buffer) not in (ReplayBuffer, DictReplayBuffer):
        problem = (
            f"{type(model.replay_buffer).__name__}, as neighbors in the buffer are no longer one "
            "agent's steps. Leave out replay_buffer_class= and n_steps="
        )
    elif model.replay_buffer.optimize_memory_usage:
        problem = "optimize_memory_usage=True, which stores no next observations. Leave it out"
    else:
        return
    raise ValueError(
        f'exact() cannot serve {problem}, or do without exact() and pass uneven="raise" to make().'
    )


def _adapter(env: Any) -> Any:
    """The `UnityVecEnv` under SB3's wrappers."""
    if "_acting" not in vars(env.unwrapped):
        raise TypeError(f"exact() needs an env from sb3.make(); got {env.unwrapped!r:.80}.")
    if any(isinstance(layer, VecFrameStack) for layer in layers(env)):
        raise ValueError(
            "exact() cannot serve VecFrameStack, which would stack padded steps. Stack the "
            "observations in Unity instead."
        )
    return env.unwrapped


@cache
def _exact_class(plain: type) -> type:
    # A subclass, since `save` would pickle methods that were set on the model itself.
    mixin = _OnPolicy if issubclass(plain, OnPolicyAlgorithm) else _OffPolicy
    return type(plain.__name__, (mixin, plain), {})


@contextmanager
def _overriding(target: Any, **methods: Any) -> Iterator[None]:
    """Replace methods only for a while, so that checkpoints pickle plain objects."""
    vars(target).update(methods)
    try:
        yield
    finally:
        for name in methods:
            delattr(target, name)


def _row(batch: Any, row: int) -> Any:
    if isinstance(batch, dict):
        return {key: _row(value, row) for key, value in batch.items()}
    return None if batch is None else batch[row].copy()


class _Steps(int):
    """A number of steps to collect, which SB3's `steps < limit` reaches by real transitions."""

    env: _Decisions

    def __gt__(self, steps_taken: int) -> bool:
        steps: int = self.env.stored + len(self.env.finished) // self.env.num_envs
        return steps < int(self)


class _Decisions(VecEnvWrapper):  # type: ignore[misc]
    """The env as an exact model steps it. It knows which rows each step began and finished."""

    def __init__(self, model: Any) -> None:
        super().__init__(model.env)
        self.model, self.adapter = model, _adapter(model.env)
        self.normalizers = [env for env in layers(model.env) if isinstance(env, VecNormalize)]
        self.finished: list[Any] = []  # transitions that are not in the buffer yet
        self.stored = 0  # steps of the replay buffer, in this rollout
        self.latest: dict[int, Any] = {}  # each row's last decision
        self.waiting = np.zeros(self.num_envs, np.bool_)
        self.asking: Any = None  # the adapter's own array, so that others' steps show

    def limit(self, steps: int) -> _Steps:
        limit = _Steps(steps)
        limit.env, self.stored = self, 0
        return limit

    def reset(self) -> Any:
        with self.real_statistics():
            return self.venv.reset()

    def step_async(self, actions: Array) -> None:
        if self.asking is not self.adapter._acting:
            raise RuntimeError(
                "Something else stepped or reset the env during learn(), so transitions would be "
                "wrong. Give EvalCallback and evaluate_policy an env of their own."
            )
        self.waiting |= self.asking
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        with self.real_statistics():
            obs, rewards, self.dones, infos = self.venv.step_wait()
        self.asked, self.asking = self.asking, self.adapter._acting
        # A replaced player never showed what came of its last actions.
        self.finishing = self._answered(self.dones) & ~np.array([i["restarted"] for i in infos])
        self.waiting &= ~self._answered(self.dones)
        self.model.num_timesteps -= int((~self.finishing).sum())  # SB3 adds one for every row
        return obs, rewards, self.dones, infos

    @contextmanager
    def real_statistics(self) -> Iterator[None]:
        """Have `VecNormalize` count the observations and rewards of real decisions only."""
        with ExitStack() as overrides:
            for env in self.normalizers:
                overrides.enter_context(
                    _overriding(env, _update_reward=partial(self._add_return, env))
                )
                held = vars(env).get("obs_rms", {})
                for moments in held.values() if isinstance(held, dict) else [held]:
                    update = partial(self._add_observations, moments.update)
                    overrides.enter_context(_overriding(moments, update=update))
            yield

    def _answered(self, dones: Array) -> Any:
        return self.waiting & (self.adapter._acting | dones)

    def _add_observations(self, update: Any, obs: Array) -> None:
        if self.adapter._acting.any():
            update(obs[self.adapter._acting])

    def _add_return(self, env: Any, rewards: Array) -> None:
        if (rows := self._answered(self.adapter._ended)).any():
            env.returns[rows] = env.returns[rows] * env.gamma + rewards[rows]
            env.ret_rms.update(env.returns[rows])


class _Exact(BaseAlgorithm):  # type: ignore[misc]
    _decisions: _Decisions = None  # type: ignore[assignment]
    _interrupted = False

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_decisions", "_interrupted"]

    def _setup_learn(self, *args: Any, **kwargs: Any) -> Any:
        _check_model(self)  # `load_replay_buffer` and `set_env` may have come since
        if self.env is None:
            raise ValueError("The model has no env. Pass one to load(), or call set_env().")
        if self._decisions is None or self._decisions.venv is not self.env:
            self._decisions = _Decisions(self)
        env = self._decisions
        advise_on_padding(env.adapter.view, None)
        if self._interrupted or env.asking is not env.adapter._acting:
            self._last_obs = None  # it is out of date, and this makes SB3 reset the env
        with env.real_statistics():
            result = super()._setup_learn(*args, **kwargs)
        if env.asking is not env.adapter._acting:
            env.asking, env.waiting[:], env.latest = env.adapter._acting, False, {}
            if isinstance(self, OnPolicyAlgorithm):
                env.finished.clear()
        _silence_evaluations(result[1])
        return result


def _silence_evaluations(callback: Any) -> None:
    """An `EvalCallback` learns nothing from padded steps, so its env need not warn of them."""
    if view := getattr(getattr(callback, "eval_env", None), "view", None):
        advise_on_padding(view, None)
    for child in getattr(callback, "callbacks", ()):
        _silence_evaluations(child)


@dataclass
class _Decision:
    columns: list[Any]  # observation, action, whether it is an episode's first, mask
    value: Any
    log_prob: Any
    row: int
    reward: Any = 0.0
    done: bool = False
    following: _Decision | None = None
    advantage: Any = 0.0  # until its rollout ends, which stops the sum at the one before it


class _OnPolicy(_Exact):
    def collect_rollouts(
        self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int, *args: Any
    ) -> Any:
        fill = partial(self._fill_rollout, rollout_buffer, rollout_buffer.add)
        limit, self._interrupted = self._decisions.limit(n_rollout_steps), True
        with _overriding(rollout_buffer, add=self._hold_step, compute_returns_and_advantage=fill):
            going_on = super().collect_rollouts(
                self._decisions, callback, rollout_buffer, limit, *args
            )
        self._interrupted = not going_on
        return going_on

    def _hold_step(
        self,
        obs: Any,
        actions: Array,
        rewards: Array,
        _starts: Array,
        values: Any,
        log_probs: Any,
        action_masks: Array | None = None,
    ) -> None:
        env = self._decisions
        values, log_probs = values.cpu().numpy().ravel(), log_probs.cpu().numpy().ravel()
        for row in np.flatnonzero(env.asked).tolist():
            before = env.latest.get(row)
            columns = [_row(obs, row), _row(actions, row), before is None, _row(action_masks, row)]
            env.latest[row] = _Decision(columns, values[row], log_probs[row], row)
            if before is not None:
                before.following = env.latest[row]
        for row in np.flatnonzero(env.finishing).tolist():
            decision = env.latest[row]
            # SB3 has added the last observation's value to the reward of a truncated episode.
            decision.reward, decision.done = rewards[row], env.dones[row]
            env.finished.append(decision)
        for row in np.flatnonzero(env.dones).tolist():
            env.latest.pop(row, None)

    def _fill_rollout(self, buffer: Any, add: Any, last_values: Any, dones: Array) -> None:
        """Store the oldest transitions, with advantages along each agent's own decisions."""
        finished, size = self._decisions.finished, buffer.buffer_size * self.n_envs
        rollout, finished[:] = finished[:size], finished[size:]
        last_values = last_values.cpu().numpy().ravel()
        for now in reversed(rollout):
            if now.following is not None:
                ahead = now.following.value + buffer.gae_lambda * now.following.advantage
            else:
                ahead = 0.0 if now.done else last_values[now.row]
            now.advantage = now.reward + buffer.gamma * ahead - now.value
        for start in range(0, size, self.n_envs):
            step = rollout[start : start + self.n_envs]
            rows = [(*d.columns, d.reward, d.value, d.log_prob, d.advantage) for d in step]
            obs, actions, firsts, masks, rewards, values, log_probs, advantages = map(
                stack, zip(*rows, strict=True)
            )
            buffer.advantages[buffer.pos] = advantages
            extra = {} if masks is None else {"action_masks": masks}
            add(obs, actions, rewards, firsts, *map(torch.as_tensor, (values, log_probs)), **extra)
        buffer.returns = buffer.advantages + buffer.values


class _OffPolicy(_Exact):
    def collect_rollouts(
        self, env: Any, callback: Any, train_freq: Any, *args: Any, **kwargs: Any
    ) -> Any:
        limit, self._interrupted = self._decisions.limit(train_freq.frequency), True
        if train_freq.unit is TrainFrequencyUnit.STEP:
            train_freq = train_freq._replace(frequency=limit)
        result = super().collect_rollouts(self._decisions, callback, train_freq, *args, **kwargs)
        self._interrupted = not result.continue_training
        return result._replace(episode_timesteps=self._decisions.stored * self.n_envs)

    def _store_transition(self, replay_buffer: Any, *args: Any) -> None:
        holder = SimpleNamespace(add=self._hold_step)
        super()._store_transition(holder, *args)
        env = self._decisions
        if len(env.finished) >= self.n_envs:
            step, env.finished = env.finished[: self.n_envs], env.finished[self.n_envs :]
            *columns, infos = zip(*step, strict=True)
            obs, actions, next_obs, rewards, dones = map(stack, columns)
            replay_buffer.add(obs, next_obs, actions, rewards, dones, list(infos))
            env.stored += 1
            self._update_current_progress_remaining(self.num_timesteps, self._total_timesteps)
            super()._on_step()

    def _on_step(self) -> None:
        """Wait for a stored step, since DQN counts these calls to update its target."""

    def _hold_step(
        self, obs: Any, next_obs: Any, actions: Array, rewards: Array, dones: Array, infos: Any
    ) -> None:
        env = self._decisions
        for row in np.flatnonzero(env.asked).tolist():
            env.latest[row] = _row(obs, row), _row(actions, row)
        for row in np.flatnonzero(env.finishing).tolist():
            outcome = _row(next_obs, row), rewards[row], dones[row], infos[row]
            env.finished.append((*env.latest.pop(row), *outcome))
