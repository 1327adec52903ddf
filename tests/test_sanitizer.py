import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import unity_gym_bridge as ugb


def message(asks=(), ends=(), groups=None):
    """Terminals are put last, since the rules must not depend on where they stand."""
    ids = [*asks, *ends]
    done = [False] * len(asks) + [True] * len(ends)
    group_id = [(groups or {}).get(agent, 0) for agent in ids]
    obs = [np.array(ids, np.float32).reshape(-1, 1)]
    return ugb.BatchedStepResult(obs, [0] * len(ids), done, [0] * len(ids), ids, None, group_id)


def slots(sanitizer, *args, **kwargs):
    return sanitizer.sanitize(message(*args, **kwargs)).decision_slots.tolist()


def test_new_ids_get_slots_in_id_order_and_keep_them():
    sanitizer = ugb.AgentSanitizer()
    assert slots(sanitizer, [5, 3, 4]) == [2, 0, 1]
    assert slots(sanitizer, [4, 5]) == [1, 2]


def test_an_end_and_a_new_episode_in_one_message():
    sanitizer = ugb.AgentSanitizer()
    slots(sanitizer, [0, 1])
    step = sanitizer.sanitize(message([0, 1], ends=[1]))
    assert step.first.tolist() == [False, True]
    assert step.terminal_slots.tolist() == step.terminals.agent_id.tolist() == [1]
    assert step.decisions.obs[0].tolist() == [[0], [1]]


def test_terminals_that_close_no_episode_are_counted_and_dropped():
    sanitizer = ugb.AgentSanitizer()
    slots(sanitizer, [0], ends=[7])
    step = sanitizer.sanitize(message(ends=[0, 0, 9]))
    assert (step.terminal_rows.tolist(), step.dropped_rows.tolist()) == ([0], [1, 2])
    assert (sanitizer.dropped_terminals, sanitizer.n_slots) == (3, 1)


def test_a_reload_pairs_ascending_ids_with_ascending_slots():
    sanitizer = ugb.AgentSanitizer()
    slots(sanitizer, [0, 1, 2])
    assert slots(sanitizer, [5, 3, 4], ends=[2, 1, 0]) == [2, 0, 1]


def test_a_new_id_takes_the_slot_that_ended_longest_ago_and_its_old_id_is_forgotten():
    sanitizer = ugb.AgentSanitizer()
    slots(sanitizer, [0, 1, 2])
    slots(sanitizer, ends=[2])
    assert slots(sanitizer, [3], ends=[0]) == [2]
    assert slots(sanitizer, [2, 0]) == [3, 0]


def test_a_slot_of_the_same_group_comes_first():
    sanitizer = ugb.AgentSanitizer()
    groups = {0: 1, 1: 2, 2: 2, 3: 1}
    slots(sanitizer, [0, 1], groups=groups)
    assert slots(sanitizer, [2, 3], ends=[0, 1], groups=groups) == [1, 0]


def test_reset_closes_every_episode():
    sanitizer = ugb.AgentSanitizer()
    slots(sanitizer, [0, 1])
    sanitizer.reset()
    step = sanitizer.sanitize(message([1, 8], ends=[0]))
    assert step.decision_slots.tolist() == [1, 0]
    assert step.first.all()
    assert len(step.terminal_slots) == 0


def test_one_id_cannot_ask_twice():
    with pytest.raises(ugb.ProtocolError, match="Agent 3 asks for two decisions"):
        slots(ugb.AgentSanitizer(), [3, 3])


class PlainRules:
    """The slot rules, one entry at a time."""

    def __init__(self):
        self.ids, self.groups, self.vacant = [], [], []

    def apply(self, asks, ends, groups):
        ended = []
        for agent in ends:
            if agent in self.ids and self.ids.index(agent) not in self.vacant:
                ended.append(self.ids.index(agent))
                self.vacant.append(ended[-1])
        first = [a not in self.ids or self.ids.index(a) in self.vacant for a in asks]
        self.vacant = [slot for slot in self.vacant if self.ids[slot] not in asks]
        for group in (*sorted(set(groups.values())), None):
            new = [a for a in sorted(asks) if a not in self.ids and group in (None, groups[a])]
            taken = [s for s in self.vacant if group in (None, self.groups[s])][: len(new)]
            for agent, slot in zip(new, sorted(taken), strict=False):
                self.ids[slot] = agent
                self.vacant.remove(slot)
        self.ids += [agent for agent in sorted(asks) if agent not in self.ids]
        self.groups += [0] * (len(self.ids) - len(self.groups))
        for agent in asks:
            self.groups[self.ids.index(agent)] = groups[agent]
        return [self.ids.index(agent) for agent in asks], first, ended


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 9), unique=True, max_size=4),
            st.lists(st.integers(0, 9), max_size=6),
        ),
        max_size=12,
    ),
    st.integers(1, 3),
)
def test_it_equals_the_plain_rules(messages, n_groups):
    sanitizer, rules = ugb.AgentSanitizer(), PlainRules()
    groups = {agent: agent % n_groups for agent in range(10)}
    for asks, ends in messages:
        step = sanitizer.sanitize(message(asks, ends, groups))
        found = (step.decision_slots.tolist(), step.first.tolist(), step.terminal_slots.tolist())
        assert found == rules.apply(asks, ends, groups)
