import inspect

import pytest

pytest.importorskip("torchrl")

import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import RewardSum, TransformedEnv
from torchrl.objectives.value import GAE

import unity_gym_bridge as ugb
from tests.integrations.uneven import check_episodes, uneven  # noqa: F401
from tests.support.ledger import Generated
from unity_gym_bridge.integrations.torchrl import exact, make

pytestmark = pytest.mark.filterwarnings("error:Only .* asked for a decision")


def noise(tensordict):
    action = torch.randint(1, 64, (*tensordict.shape, 1)) / 64
    return tensordict.update({"action": action, "log_prob": -action})


def collect(env, steps, batches, **options):
    torch.manual_seed(0)
    frames = steps * env.batch_size[0]
    collector = Collector(
        env, noise, frames_per_batch=frames, total_frames=frames * batches, **options
    )
    return list(collector)


def check(ledger, batches):
    steps = torch.cat([batch.reshape(-1) for batch in batches if len(batch)]).numpy()
    after = steps["next"]
    assert (steps["log_prob"] == -steps["action"]).all()
    totals = check_episodes(
        ledger,
        steps["observation"],
        steps["action"][:, 0],
        after["reward"][:, 0],
        after["observation"],
        after["terminated"][:, 0],
        after["truncated"][:, 0],
        steps["initial_reward"][:, 0],
    )
    return len(totals), len(after["reward"]), after["reward"].sum()


@pytest.mark.parametrize("steps", [1, 20])
def test_batches_equal_the_ledger(uneven, steps):  # noqa: F811
    build, options, ledger = uneven
    with make(build, **options) as env:
        wrapped = TransformedEnv(env, RewardSum())
        batches = collect(wrapped, steps, 120 // steps, postproc=exact(wrapped))
        counts = env.counts
    episodes, transitions, reward = check(ledger(), batches)
    assert episodes >= 10
    assert counts.ignored > 0
    assert (transitions, reward) == (counts.transitions, counts.reward_in_transitions)


def test_without_exact_the_ledger_is_missed_and_the_warning_names_it(uneven):  # noqa: F811
    build, options, ledger = uneven
    with make(build, **options) as env, pytest.warns(ugb.UnityWarning, match=r"torchrl\.exact"):
        batches = collect(env, 40, 1)
    with pytest.raises(AssertionError):
        check(ledger(), batches)


@pytest.mark.parametrize("shifted", [False, True])
def test_gae_discounts_by_an_agents_own_decisions(shifted):
    with make(Generated(periods=(1, 2, 3, None), vanish_rate=0.1), seed=0) as env:
        batch = collect(env, 30, 2, postproc=exact(env))[1]
    critic = TensorDictModule(lambda obs: obs[..., 2:3] + 1, ["observation"], ["state_value"])
    options = {"shifted": shifted}
    if shifted and "shifted_budget" in inspect.signature(GAE).parameters:
        options["shifted_budget"] = len(batch)
    gae = GAE(gamma=0.5, lmbda=1, value_network=critic, deactivate_vmap=True, **options)
    targets = gae(batch.clone())["value_target"][:, 0]
    obs, after = batch["observation"], batch["next"]
    for index, target in enumerate(targets):
        same = (obs[:, :2] == obs[index, :2]).all(1) & (obs[:, 2] >= obs[index, 2])
        own = after[same]
        rest = (own["observation"][-1, 2] + 1) * ~own["terminated"][-1]
        terms = torch.cat([own["reward"][:, 0], rest])
        expected = terms @ 0.5 ** torch.arange(len(terms))
        assert target.item() == pytest.approx(expected.item(), abs=1e-4)


def test_no_transition_spans_a_reset(truth):
    with make(Generated(periods=(1, 2, 3, None), vanish_rate=0.1), seed=0) as env:
        steps = torch.cat(collect(env, 5, 12, postproc=exact(env), reset_at_each_iter=True))
        assert len(steps) == env.counts.transitions
        assert env.counts.abandoned > 0
    change = truth(steps["next", "observation"]) - truth(steps["observation"])
    assert (change[:, :3] == [0, 0, 1]).all()


def test_what_it_cannot_pair_is_refused():
    with make("mock:ball") as env:
        steps = env.rollout(2)
        with pytest.raises(ValueError, match="single Collector"):
            exact(env)(steps.reshape(-1))
        with pytest.raises(ValueError, match="selects keys"):
            exact(env)(steps.exclude("acting"))
    with make("mock:ball", groups=True) as env, pytest.raises(TypeError, match='"mask"'):
        exact(env)
