"""Small hand-made ML-Agents models, and the shapes of Unity's own of version 2."""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

import unity_gym_bridge as ugb

# Sensors, continuous size and branches.
OLD_MODELS = {
    "continuous2vis8vec2action_v1_0": ([(5,), (20, 21, 3), (3,), (22, 20, 3)], 2, ()),
    "discrete1vis0vec_2_3action_obsolete_recurr_v1_0": ([(20, 21, 3)], 0, (2, 3)),
    "discrete1vis0vec_2_3action_v1_0": ([(20, 21, 3)], 0, (2, 3)),
    "hybrid0vis53vec_3c_2daction_v1_0": ([(50,), (3,)], 3, (2,)),
}


def mock_of(shapes, continuous, branches):
    sensors = [ugb.SensorSpec(f"s{i}", shape, len(shape) == 3) for i, shape in enumerate(shapes)]
    behavior = ugb.BehaviorSpec(sensors, ugb.ActionSpec(continuous, branches))
    return ugb.mock.like(ugb.SceneSpec({"A?team=0": behavior}, {"A?team=0": 3}))


def write_model(folder, nodes, inputs, outputs, constants, producer="pytorch"):
    def declare(name, shape=None):
        dtype = TensorProto.INT32 if name == "prev_action" else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, dtype, shape)

    graph = helper.make_graph(
        nodes,
        "model",
        [declare(name, ["batch", *shape]) for name, shape in inputs.items()],
        [declare(name) for name in [*outputs, *constants]],
        [numpy_helper.from_array(np.float32([value]), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 9)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=6, producer_name=producer)
    save(model, path := folder / "model.onnx")
    return path


def echo_model(folder, inputs, version=3, producer="pytorch"):
    """Its continuous actions are its inputs, flattened and joined."""
    nodes = [helper.make_node("Flatten", [name], [f"flat {name}"]) for name in inputs]
    flat = [node.output[0] for node in nodes]
    nodes.append(helper.make_node("Concat", flat, ["continuous_actions"], axis=1))
    size = sum(map(math.prod, inputs.values()))
    constants = {"version_number": version, "continuous_action_output_shape": size}
    return write_model(folder, nodes, inputs, ["continuous_actions"], constants, producer)
