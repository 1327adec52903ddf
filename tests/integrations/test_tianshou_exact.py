import pytest

pytest.importorskip("tianshou")

import numpy as np
import torch
from tianshou.algorithm import PPO, Algorithm
from tianshou.algorithm.algorithm_base import Policy
from tianshou.algorithm.modelfree.reinforce import ProbabilisticActorPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import VectorEnvNormObs
from tianshou.trainer import OnPolicyTrainerParams
from tianshou.utils.net.common import Net
from tianshou.utils.net.continuous import ContinuousActorProbabilistic, ContinuousCritic

import unity_gym_bridge as ugb
from tests.integrations.uneven import check_episodes, uneven  # noqa: F401
from tests.support.ledger import Generated
from tests.support.scripted import Script, ask, end
from unity_gym_bridge.integrations.tianshou import exact, make

pytestmark = pytest.mark.filterwarnings("error:Only .* asked for a decision", "ignore:n_")


class Counting(Policy):
    """Acts at random, and remembers how often it has."""

    def forward(self, batch, state=None):
        act = np.random.randint(1, 64, (len(batch.obs), 1)) / 64
        state = torch.ones(len(act), 1) + (0 if state is None else state)
        noted = Batch(log_prob=-act[:, 0], initial=batch.info.initial_reward)
        return Batch(act=act, state=state, policy=noted)


def start(collector_type, envs):
    np.random.seed(0)
    policy = Counting(action_space=envs.single_action_space)
    collector = collector_type(policy, envs, VectorReplayBuffer(4000, len(envs)))
    collector.reset()
    return collector


def check(ledger, buffer):
    kept, _ = buffer.sample(0)
    columns = kept.obs, kept.act[:, 0], kept.rew, kept.obs_next, kept.terminated, kept.truncated
    totals = check_episodes(ledger, *columns, kept.policy.initial)
    assert np.array_equal(kept.policy.log_prob, -kept.act[:, 0])
    assert np.array_equal(kept.policy.hidden_state[:, 0], kept.obs[:, 2] + 1)
    return sorted(totals)


def reported(stats):
    return sorted(pair for one in stats for pair in zip(one.returns, one.lens, strict=True))


def test_the_buffer_and_statistics_equal_the_ledger(uneven):  # noqa: F811
    build, options, ledger = uneven
    with make(build, **options) as envs:
        collector = start(exact, envs)
        stats = [collector.collect(n_step=5) for _ in range(30)]
        counts, buffer = envs.counts, collector.buffer
    assert reported(stats) == check(ledger(), buffer)
    assert len(reported(stats)) >= 10
    assert counts.ignored > 0
    assert counts.transitions == len(buffer) == collector.collect_step
    assert counts.reward_in_transitions == buffer.rew.sum()


@pytest.mark.parametrize("episodes", [2, 13])
def test_n_episode_stores_that_many_whole_episodes(uneven, episodes):  # noqa: F811
    build, options, ledger = uneven
    with make(build, **options) as envs:
        collector = start(exact, envs)
        stats = collector.collect(n_episode=episodes)
    assert reported([stats]) == check(ledger(), collector.buffer)
    assert (len(stats.lens), stats.lens.sum()) == (episodes, len(collector.buffer))


def test_n_episode_waits_for_a_long_episode_and_not_for_an_empty_row():
    short = [ask(1), end(2, reward=1), ask(2)]
    build = Script([ask(1), ask(2)], short, short, [end(1, reward=5), ask(1), ask(2)], [ask(1)])
    with make(build, agents=4) as envs:
        assert reported([start(exact, envs).collect(n_episode=3)]) == [(1, 1), (1, 1), (5, 3)]


def test_without_exact_the_ledger_is_missed_and_the_warning_names_it(uneven):  # noqa: F811
    build, options, ledger = uneven
    with make(build, **options) as envs, pytest.warns(ugb.UnityWarning, match=r"tianshou\.exact"):
        (collector := start(Collector, envs)).collect(n_step=120)
    with pytest.raises(AssertionError):
        check(ledger(), collector.buffer)


def test_returns_discount_by_an_agents_own_decisions(truth):
    with make(Generated(periods=(1, 2, 3, None), vanish_rate=0.1), seed=0) as envs:
        (collector := start(exact, envs)).collect(n_step=80)
    kept, indices = collector.buffer.sample(0)
    returns, _ = Algorithm.compute_episodic_return(
        kept, collector.buffer, indices, gamma=0.5, gae_lambda=1
    )
    obs = truth(kept.obs)
    for own, got in zip(obs, returns, strict=True):
        rewards = kept.rew[(obs[:, :2] == own[:2]).all(1) & (obs[:, 2] >= own[2])]
        assert got == pytest.approx(rewards @ 0.5 ** np.arange(len(rewards)))


def test_ppo_trains_and_tests_through_a_wrapper():
    torch.manual_seed(0)
    scenes = [Generated(periods=(1, 2, 3, None), vanish_rate=0.1) for _ in range(2)]
    with make(scenes[0], seed=0) as envs, make(scenes[1], seed=1) as test_envs:
        nets = [Net(state_shape=6, hidden_sizes=[8]) for _ in range(2)]
        policy = ProbabilisticActorPolicy(
            actor=ContinuousActorProbabilistic(preprocess_net=nets[0], action_shape=1),
            dist_fn=lambda pair: torch.distributions.Independent(
                torch.distributions.Normal(*pair), 1
            ),
            action_space=envs.single_action_space,
        )
        critic = ContinuousCritic(preprocess_net=nets[1])
        ppo = PPO(policy=policy, critic=critic, optim=AdamOptimizerFactory())
        result = ppo.run_training(
            OnPolicyTrainerParams(
                training_collector=exact(ppo, VectorEnvNormObs(envs), VectorReplayBuffer(400, 4)),
                test_collector=exact(ppo, test_envs),
                max_epochs=1,
                epoch_num_steps=96,
                collection_step_num_env_steps=32,
                test_step_num_episodes=5,
                batch_size=16,
            )
        )
        assert result.train_step == envs.counts.transitions >= 96
    assert result.test_episode == 10


def test_another_kind_of_env_is_refused():
    with ugb.make_vec("mock:ball") as view, pytest.raises(TypeError, match=r"tianshou\.make"):
        exact(Counting(action_space=view.single_action_space), view)
