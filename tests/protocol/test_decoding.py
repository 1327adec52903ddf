import numpy as np
import pytest

from tests.protocol.wire import agent, brain, call, connect, floats, observe, pb
from unity_gym_bridge.core.errors import NonFiniteError, ProtocolError, UnityWarning
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec, SensorSpec
from unity_gym_bridge.protocol.decoding import decode_records
from unity_gym_bridge.protocol.layout import ImageLayout


def decode(*records, branches=(), **options):
    return connect(**options).receive(call({"A": records}, [brain(branches=branches)]))["A"]


def test_every_field_arrives_in_wire_order():
    result = decode(
        agent(4, reward=1, done=True, max_step_reached=True, group_id=2, group_reward=-1),
        agent(4, reward=0.5),
        agent(0, done=True),
    )
    assert result.agent_id.tolist() == [4, 4, 0]
    assert result.obs[0].tolist() == [[4], [4], [0]]
    assert result.reward.tolist() == [1, 0.5, 0]
    assert result.done.tolist() == [True, False, True]
    assert result.max_step.tolist() == [True, False, False]
    assert result.group_id.tolist() == [2, 0, 0]
    assert result.group_reward.tolist() == [-1, 0, 0]
    assert result.action_mask is None


def test_buffer_goal_and_empty_sensors_are_recognized():
    connection = connect()
    record = agent(
        0,
        floats([[1, 2], [0, 0]], name="Buffer", dimension_properties=[4, 1]),
        floats([1], name="Goal", observation_type=1),
        pb.Observation(shape=[0]),
    )
    result = connection.receive(call({"A": [record]}, [brain()]))["A"]
    assert connection.behavior_specs["A"].sensors == (
        SensorSpec("Buffer", (2, 2), variable_length=True),
        SensorSpec("Goal", (1,), goal=True),
        SensorSpec("", (0,)),
    )
    assert [obs.tolist() for obs in result.obs] == [[[[1, 2], [0, 0]]], [[1]], [[]]]


def test_masks_split_by_branch_and_count_only_on_decisions_at_full_width():
    mask = [True, False, False, False, True]
    result = decode(
        agent(0, action_mask=mask),
        agent(1, action_mask=mask, done=True),
        agent(2),
        agent(3, action_mask=mask[:3]),
        branches=[3, 2],
    )
    assert result.action_mask[0].tolist() == [mask[:3]] + [[False] * 3] * 3
    assert result.action_mask[1].tolist() == [mask[3:]] + [[False] * 2] * 3


def test_no_records_give_an_empty_result():
    spec = BehaviorSpec((SensorSpec("", (2, 3, 1), compressed=True),), ActionSpec(0, (4,)))
    result = decode_records([], spec, ImageLayout(), behavior="A")
    assert (result.obs[0].shape, result.obs[0].dtype) == ((0, 2, 3, 1), np.uint8)
    assert result.action_mask[0].shape == (0, 4)


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        (floats([1, 2], [3], name="Rays"), r"2 values.*needs 3"),
        (floats([1], [2**13, 2**13], name="Rays"), "1 values"),
        (floats([], [-1], name="Rays"), "impossible shape"),
        (floats([1], [], name="Rays"), "impossible shape"),
        (floats([1], name="Rays", compression_type=7), "compression type 7"),
        (floats([1], name="Rays", compression_type=1), "not that of an image"),
    ],
)
def test_undecodable_sensors_are_named(observation, cause):
    with pytest.raises(ProtocolError, match=cause) as caught:
        observe(observation)
    assert "'A'" in str(caught.value)
    assert "'Rays'" in str(caught.value)


@pytest.mark.parametrize(
    ("sensors", "cause"),
    [
        ([floats([1, 2], name="Rays")], r"shape \(2,\).*'Rays'.*\(1,\)"),
        ([floats([1]), floats([1])], r"2 sensors.*has 1 \[Rays"),
    ],
)
def test_sensors_that_change_are_refused(sensors, cause):
    connection = connect()
    connection.receive(call({"A": [agent(0, floats([1], name="Rays"))]}, [brain()]))
    with pytest.raises(ProtocolError, match=rf"Agent 5 of behavior 'A'.*{cause}.*Behavior Name"):
        connection.receive(call({"A": [agent(5, *sensors)]}))


def test_agents_may_name_their_sensors_differently():
    result = decode(agent(0, floats([1], name="Left")), agent(1, floats([2], name="Right")))
    assert result.obs[0].tolist() == [[1], [2]]


def test_a_branch_without_choices_is_refused():
    with pytest.raises(ProtocolError, match=r"'A'.*at least one choice"):
        decode(agent(0), branches=[2, 0])


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("shape", [(2,), (2, 2), (2, 2, 2)])
def test_nonfinite_observations_of_any_rank(bad, shape):
    values = np.ones(shape)
    values.flat[1] = bad
    records = agent(3, floats(np.ones(shape), name="Eye")), agent(8, floats(values, name="Eye"))
    with pytest.raises(NonFiniteError, match=rf"Agent 8 of behavior 'A' sent {bad}.*'Eye'"):
        decode(*records)
    with pytest.warns(UnityWarning, match="Agent 8"):
        replaced = decode(*records, nonfinite="replace").obs[0][1]
    np.testing.assert_array_equal(replaced, np.isfinite(values))


@pytest.mark.parametrize("field", ["reward", "group_reward"])
def test_a_nonfinite_reward_raises_or_is_replaced_with_one_warning(field):
    message = call({"A": [agent(1, **{field: 2}), agent(6, **{field: np.inf})]}, [brain()])
    with pytest.raises(NonFiniteError, match=f"Agent 6.*its {field.replace('_', ' ')}"):
        connect().receive(message)
    connection = connect(nonfinite="replace")
    with pytest.warns(UnityWarning) as warnings:
        results = [connection.receive(message)["A"] for _ in range(2)]
    assert len(warnings) == 1
    assert [getattr(result, field).tolist() for result in results] == [[2, 0], [2, 0]]
