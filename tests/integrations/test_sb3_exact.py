"""What an exact model trains on is what happened in the game, whenever its agents decide."""

import copy
import runpy
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("sb3_contrib")

import torch
from sb3_contrib import ARS, QRDQN, TQC, TRPO, CrossQ, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

import unity_gym_bridge as ugb
from tests.support.ledger import Generated, Ledger, check_transitions
from unity_gym_bridge.integrations import sb3

pytestmark = pytest.mark.filterwarnings("error:.*asked for a decision")
torch.set_num_threads(1)
DISCRETE = (DQN, QRDQN, MaskablePPO)


def small(algorithm, env, **options):
    own = {"n_steps": 8}
    if issubclass(algorithm, OffPolicyAlgorithm):
        own = {"buffer_size": 2000, "learning_starts": 20, "batch_size": 8, "train_freq": 8}
    elif algorithm is not A2C:
        own["batch_size"] = 8 * env.num_envs
    policy = "MultiInputPolicy" if hasattr(env.observation_space, "spaces") else "MlpPolicy"
    return algorithm(policy, env, seed=0, policy_kwargs={"net_arch": [8]}, **own | options)


def uneven(**options):
    return Generated(periods=(1, 2, 3, None), vanish_rate=0.05, end_rate=0.1, **options)


def open_scene(scene, **options):
    return sb3.make(scene, agents=4, seed=0, **options)


def flat(array):
    return array.reshape(-1, *array.shape[2:])


def replayed(model, truth=np.asarray):
    """Observations, actions, rewards, next observations, terminated and truncated."""
    b = model.replay_buffer
    columns = truth(b.observations), b.actions[..., 0], b.rewards, truth(b.next_observations)
    return [flat(c[: b.pos]) for c in (*columns, b.dones > b.timeouts, b.timeouts > 0)]


class Rollouts(BaseCallback):
    """Keeps each rollout by (body, episode, decision), and the values of what Unity sent."""

    def __init__(self, truth=np.asarray):
        super().__init__()
        self.truth, self.rollouts, self.values, self.final_values = truth, [], {}, {}
        self.sent = {}

    def _on_training_start(self):
        self.note_decisions(self.model._last_obs)

    def _on_step(self):
        for info in self.locals["infos"]:
            if "terminal_observation" in info:
                self.note(self.final_values, info["terminal_observation"])
        self.note_decisions(self.locals["new_obs"])
        return True

    def note_decisions(self, obs):
        for row in np.flatnonzero(self.training_env.unwrapped._acting):
            many = isinstance(obs, dict)
            self.note(self.values, {k: obs[k][row] for k in obs} if many else obs[row])

    def note(self, values, obs):
        value = self.model.policy.predict_values(self.model.policy.obs_to_tensor(obs)[0])
        values[key(self.truth(obs))] = value.item()
        self.sent[key(self.truth(obs))] = self.truth(obs).copy()

    def _on_rollout_end(self):
        b = self.model.rollout_buffer
        columns = self.truth(b.observations), b.actions[..., 0], b.rewards, b.values, b.advantages
        rows = list(zip(*map(flat, columns), strict=True))
        self.rollouts.append({key(row[0]): row for row in rows})
        assert len(self.rollouts[-1]) == len(rows)

    def transitions(self):
        """Observations, actions as Unity gets them, and rewards."""
        rows = [row for rollout in self.rollouts for row in rollout.values()]
        return [(obs, np.clip(action, -1, 1), reward) for obs, action, reward, *_ in rows]


def key(obs):
    return tuple(map(int, obs[:3]))


def check_against_ledger(transitions, ledger, rows, bootstrap=lambda end: 0):
    """Every action is there once and in order, but for those still under way at the end."""
    taken, paid = defaultdict(list), defaultdict(list)
    for obs, action, reward in transitions:
        episode = (int(obs[5]) if len(obs) > 4 else 0, *key(obs)[:2])
        assert obs[2] == len(taken[episode])
        taken[episode].append(action)
        paid[episode].append(reward)
    for episode, actions in taken.items():
        assert actions == pytest.approx(ledger.actions[episode][: len(actions)], abs=1e-6)
    assert sum(map(len, ledger.actions.values())) - len(transitions) < 2 * rows
    returns = {}
    for episode, (_, truncated) in ledger.ends.items():
        if 0 < (length := len(taken[episode])) == len(ledger.actions[episode]):
            added = bootstrap((*episode[1:], length)) if truncated else 0
            returns[episode] = sum(paid[episode]) - added
    assert len(returns) >= 10
    return returns


@pytest.mark.parametrize("algorithm", [SAC, TD3])
def test_a_replay_buffer_equals_the_ledger(algorithm, truth):
    with open_scene(scene := uneven(), players=2) as env:
        model = sb3.exact(small(algorithm, env)).learn(300).learn(100, reset_num_timesteps=False)
    obs, actions, rewards, after, *ends = replayed(model, truth)
    assert actions == pytest.approx(after[:, 3], abs=1e-6)  # SB3 rescales actions, and rounds
    check_transitions(scene, obs, after[:, 3], rewards, after, *ends)
    check_against_ledger(list(zip(obs, actions, rewards, strict=True)), Ledger.of_scene(scene), 8)
    assert 0 <= model.num_timesteps - len(obs) < 8


def test_a_plain_model_stores_self_loops_and_is_told_the_fix():
    with open_scene(uneven()) as env, pytest.warns(ugb.UnityWarning, match=r"sb3\.exact\(model\)"):
        obs, _, _, after, *_ = replayed(small(SAC, env).learn(100))
    assert (obs == after).all(axis=1).any()


@pytest.mark.parametrize("algorithm", [PPO, A2C])
def test_rollouts_equal_the_ledger_and_discount_by_own_decisions(algorithm, truth):
    with open_scene(scene := uneven()) as env:
        # Without learning, a value is the same whenever it is asked for.
        model = small(algorithm, env, gamma=0.5, gae_lambda=0.75, learning_rate=0)
        model.policy.mlp_extractor.value_net[0].weight.data[:, 5::6] = 0  # the tag is huge
        sb3.exact(model).learn(400, seen := Rollouts(truth))
    ledger = Ledger.of_scene(scene)
    check_against_ledger(seen.transitions(), ledger, 4)
    cut = {episode[1:] for episode, (_, truncated) in ledger.ends.items() if truncated}
    assert np.std(list(seen.values.values())) > 0.01
    for rollout in seen.rollouts:
        for (body, episode, n), (obs, _, reward, value, advantage) in rollout.items():
            after = body, episode, n + 1
            bootstrap = seen.final_values.get(after, 0) if (body, episode) in cut else 0
            assert reward == pytest.approx(seen.sent[after][4] - obs[4] + 0.5 * bootstrap, abs=1e-5)
            ahead = seen.values.get(after, 0) + 0.75 * rollout.get(after, [0])[-1]
            assert value == pytest.approx(seen.values[body, episode, n], abs=1e-5)
            assert advantage == pytest.approx(reward + 0.5 * ahead - value, abs=1e-5)


@pytest.mark.parametrize("algorithm", [PPO, SAC])
@pytest.mark.parametrize(("scene", "rows"), [("ondemand", 3), ("elimination", 4)])
def test_buffers_equal_unitys_ledger(real_player, tmp_path, scene, rows, algorithm):
    args, initial = ["--scene", scene, "--ledger", tmp_path / "ledger"], {}

    def noting_initial_rewards(call, *args, **kwargs):
        obs, *_, info = result = call(*args, **kwargs)
        for row in np.flatnonzero(info["initial_reward"]):
            initial[(0, *key(obs[row])[:2])] = info["initial_reward"][row]
        return result

    with sb3.make(real_player(), args=args, agents=rows, group_reward="separate") as env:
        env.view.reset = partial(noting_initial_rewards, env.view.reset)
        env.view.step = partial(noting_initial_rewards, env.view.step)
        seen = Rollouts() if algorithm is PPO else None
        model = sb3.exact(small(algorithm, env)).learn(400, seen)
    ledger = Ledger.of_file(tmp_path / "ledger")
    if seen:
        transitions = seen.transitions()
    else:
        obs, actions, rewards, after, terminated, truncated = replayed(model)
        assert after == pytest.approx(np.c_[obs[:, :2], obs[:, 2] + 1, actions], abs=1e-6)
        ended = terminated | truncated
        for last, cut in zip(after[ended], truncated[ended], strict=True):
            assert ledger.ends[(0, *key(last)[:2])][1] == cut
        transitions = list(zip(obs, actions, rewards, strict=True))
    returns = check_against_ledger(
        transitions, ledger, rows, lambda end: model.gamma * seen.final_values[end] if seen else 0
    )
    for episode, total in returns.items():
        assert total + initial.get(episode, 0) == pytest.approx(ledger.ends[episode][0], abs=1e-4)


@pytest.mark.parametrize(
    "algorithm", [PPO, A2C, TRPO, MaskablePPO, SAC, TD3, DDPG, TQC, CrossQ, DQN, QRDQN]
)
def test_agents_that_decide_together_train_as_in_plain_sb3(algorithm):
    def trained(change):
        build = "mock:line" if algorithm in DISCRETE else Generated(periods=(1, 1, 1))
        options = {"target_update_interval": 32} if algorithm in (DQN, QRDQN) else {}
        with sb3.make(build, seed=0) as env:
            model = change(small(algorithm, VecNormalize(env), **options)).learn(24 * env.num_envs)
        weights = torch.nn.utils.parameters_to_vector(model.policy.parameters()).detach().numpy()
        return np.r_[weights, model.num_timesteps, model.env.ret_rms.var, model.env.obs_rms.mean]

    assert trained(sb3.exact) == pytest.approx(trained(lambda model: model), abs=1e-4)


def test_masks_stay_with_their_decisions_beside_a_row_that_never_asks():
    class Check(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_end(self):
            b = self.model.rollout_buffer
            assert not b.action_masks.all()
            assert np.take_along_axis(b.action_masks, b.actions.astype(int), 2).all()
            assert flat(b.observations).any(axis=(1, 2, 3)).all()

    with sb3.make("mock:grid", agents=17, seed=0) as env:
        assert sb3.exact(small(MaskablePPO, env, n_epochs=1)).learn(1, Check()).num_timesteps >= 136


def test_vec_normalize_counts_real_decisions_only(truth):
    with open_scene(uneven()) as env:
        normalizer = VecNormalize(env, gamma=0.5, clip_obs=1e9)
        model = sb3.exact(small(SAC, normalizer)).learn(300)
        waiting = model._decisions.finished
        obs, _, rewards, *_ = replayed(model, truth)
        decisions = env.counts.transitions + env.counts.outstanding + env.unwrapped._acting.sum()
    moments = normalizer.obs_rms
    assert (moments["b"] if isinstance(moments, dict) else moments).count // 1 == decisions
    running, returns = defaultdict(float), []
    for seen, reward in [*zip(obs, rewards, strict=True), *((truth(t[0]), t[3]) for t in waiting)]:
        running[key(seen)[:2]] = running[key(seen)[:2]] * 0.5 + reward
        returns.append(running[key(seen)[:2]])
    assert normalizer.ret_rms.var == pytest.approx(np.var(returns), rel=1e-4)


def test_checkpoints_load_without_this_package_and_resume(tmp_path):
    checkpoints = CheckpointCallback(50, tmp_path, save_replay_buffer=True, save_vecnormalize=True)
    with open_scene(uneven()) as env:
        sb3.exact(small(PPO, env)).learn(64).save(tmp_path / "ppo")
        sb3.exact(small(SAC, VecNormalize(env))).learn(150, checkpoints)
    model, buffer, normalizer = (
        min(tmp_path.glob(f"rl_model_{name}")) for name in ("*.zip", "replay*", "vecnorm*")
    )
    program = """import pickle, sys, warnings
sys.modules["unity_gym_bridge"] = None
from stable_baselines3 import PPO, SAC
warnings.simplefilter("error", UserWarning)
PPO.load(sys.argv[1])
SAC.load(sys.argv[2]).load_replay_buffer(sys.argv[3])
pickle.load(open(sys.argv[4], "rb"))"""
    files = tmp_path / "ppo", model, buffer, normalizer
    subprocess.run([sys.executable, "-c", program, *files], check=True)
    with open_scene(uneven()) as env:
        assert sb3.exact(PPO.load(files[0], env)).learn(32, Rollouts()).num_timesteps < 40
        resumed = sb3.exact(SAC.load(model, VecNormalize.load(normalizer, env)))
        resumed.load_replay_buffer(buffer)
        before = len(replayed(resumed)[0])
        obs, _, _, after, *_ = replayed(resumed.learn(100, reset_num_timesteps=False))
    assert 0 < before <= len(obs) - 96
    assert after[:, 2] == pytest.approx(obs[:, 2] + 1, abs=1e-3)


def test_a_stopped_run_and_a_replaced_player_leave_no_false_transition():
    class Stop(BaseCallback):
        def _on_step(self):
            return self.n_calls < 20

    scene = uneven(crash_at_step=60, misbehaving_seed=0)
    with open_scene(scene, max_restarts=1) as env, pytest.warns(ugb.UnityWarning):
        model = sb3.exact(small(SAC, env)).learn(999, Stop()).learn(200, reset_num_timesteps=False)
    obs, actions, _, after, *_ = replayed(model)
    assert len(scene.launches) == 2
    assert after[:, :4] == pytest.approx(np.c_[obs[:, :2], obs[:, 2] + 1, actions], abs=1e-6)


def test_evaluation_is_quiet_in_its_own_env_and_refused_in_the_training_env():
    with open_scene(uneven()) as env, open_scene(uneven()) as other:
        model = sb3.exact(small(PPO, env)).learn(32, [EvalCallback(other, eval_freq=5)])
        with pytest.raises(RuntimeError, match="an env of their own"):
            model.learn(32, EvalCallback(env, eval_freq=5))


@pytest.mark.parametrize(
    ("name", "create"),
    [
        ("RecurrentPPO", lambda env: RecurrentPPO("MlpLstmPolicy", env)),
        ("ARS", lambda env: ARS("LinearPolicy", env)),
        ("NStepReplayBuffer", lambda env: small(SAC, env, n_steps=3)),
        ("VecFrameStack", lambda env: small(PPO, VecFrameStack(env, 2))),
        ("sb3.make", lambda env: PPO("MlpPolicy", "CartPole-v1")),
        ("takes a model", lambda env: env),
        (
            "optimize_memory_usage",
            lambda env: small(
                SAC,
                env,
                optimize_memory_usage=True,
                replay_buffer_kwargs={"handle_timeout_termination": False},
            ),
        ),
    ],
)
def test_what_cannot_be_exact_is_refused_by_name(name, create):
    if name == "NStepReplayBuffer":
        pytest.importorskip("stable_baselines3", "2.7")
    with open_scene(uneven()) as env:
        model = create(env)
        with pytest.raises((TypeError, ValueError), match=name):
            sb3.exact(model)


@pytest.mark.parametrize(("algorithm", "use_sde"), [(PPO, False), (PPO, True), (SAC, False)])
def test_a_deep_copy_of_a_policy_is_frozen(algorithm, use_sde):
    with sb3.make("mock:ball", seed=0) as env:
        obs = env.reset()
        model = small(algorithm, VecNormalize(env), use_sde=use_sde).learn(100)
        policy = sb3.as_policy(model)
        frozen, before = copy.deepcopy(policy), policy(obs)
        model.learn(100)
    assert not np.array_equal(policy(obs), before)
    assert np.array_equal(frozen(obs), before)
    assert np.array_equal(copy.deepcopy(frozen)(obs), before)


def test_sac_learns_from_staggered_agents_only_when_exact():
    run = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "uneven_timing.py")
    assert run["mean_return"](SAC, 0, staggered=True, exact=True) > 0.85
    with pytest.warns(ugb.UnityWarning, match="asked for a decision"):
        assert run["mean_return"](SAC, 0, staggered=True, exact=False) < 0.5
