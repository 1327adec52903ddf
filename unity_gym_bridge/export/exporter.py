"""`export_onnx`: a trained policy as a file that Unity can run."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from unity_gym_bridge.core.actions import random_actions
from unity_gym_bridge.core.arguments import check_count
from unity_gym_bridge.core.arrays import Array
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.core.specs import BehaviorSpec
from unity_gym_bridge.envs.formats import Format
from unity_gym_bridge.envs.view import View
from unity_gym_bridge.envs.wrappers import FlattenObservation, NormalizeObservation
from unity_gym_bridge.export.contract import tensors_for
from unity_gym_bridge.export.policy import OnnxPolicy
from unity_gym_bridge.runtime.control import only_match

if TYPE_CHECKING:
    from unity_gym_bridge.export.networks import Network

TOLERANCE = 1e-5


def export_onnx(
    model: Any,
    env: Any,
    path: str | os.PathLike[str],
    *,
    behavior: str | None = None,
    memory_size: int = 0,
) -> Path:
    """Write a policy as a model for Unity, after checking that the two act alike.

    The file takes the likeliest allowed action. Sensor order, image layout and scale,
    `VecNormalize`, masks, clipping and action flattening are inside it.

    Args:
        model: SB3's PPO, A2C, SAC, DQN or MaskablePPO, or a `torch.nn.Module`. A module gets
            float32 tensors shaped and scaled like the env's observations, and returns the
            continuous values followed by a score for each choice of the env's mask, joined or as a
            pair.
        env: The env that it was trained on, open or closed.
        path: The file to write, or replace.
        behavior: Whose policy it is, if the env controls several.
        memory_size: For a recurrent module, which is called as `module(obs, memory)` and returns
            `(output, memory)`. The memory is (B, memory_size), and zeros at an episode's start.

    Raises:
        ValueError: The model cannot be exported, or does not fit. Nothing is written then.
    """
    import torch  # whoever has a model has this

    with needs_extra("onnx"):
        from unity_gym_bridge.export.graph import build_model
        from unity_gym_bridge.export.networks import PlainNetwork
    memory_size = check_count("memory_size", memory_size, 0)
    view = _find_view(env)
    name = _choose_behavior(view, behavior)
    spec, form = view.behavior_specs[name], view._format(name)
    network: Network
    if isinstance(model, torch.nn.Module):
        network = PlainNetwork(model, form, recurrent=memory_size > 0)
    elif hasattr(model, "get_vec_normalize_env") and not memory_size:
        from unity_gym_bridge.export.sb3_network import SB3Network

        network = SB3Network(model, env, form)
    else:
        raise TypeError(
            "model must be a torch.nn.Module, or a Stable-Baselines3 model without memory_size; "
            f"got {type(model).__name__}."
        )
    try:
        _check_shapes(network, spec, form, memory_size)
        data = build_model(network, spec, form, tensors_for(spec, memory_size))
        _compare(OnnxPolicy(data, os.fspath(path)), network, spec, form, memory_size)
    except Exception as error:  # from the user's module, PyTorch, onnx or onnxruntime
        raise ValueError(
            f"{type(model).__name__} cannot be exported for {name!r}: {error}"
        ) from error
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def _find_view(env: Any) -> View:
    layer = env
    while not isinstance(layer, View):
        kind = type(layer)
        changes = isinstance(layer, (FlattenObservation, NormalizeObservation)) or any(
            base.__name__ in ("ObservationWrapper", "VectorObservationWrapper", "ActionWrapper")
            for base in kind.__mro__
        )
        if changes:
            raise ValueError(
                f"{kind.__name__} changes what the model sees or does, and Unity would not. Put "
                "that step inside your module and pass the unwrapped env; with SB3, VecNormalize "
                "can be exported."
            )
        held = vars(layer) if hasattr(layer, "__dict__") else {}
        inner = [held[key] for key in ("venv", "env", "view") if key in held] + held.get("envs", [])
        if not inner:
            raise TypeError(f"env must be one of this package's, or wrap one; got {env!r:.80}.")
        layer = inner[0]
    return layer


def _choose_behavior(view: View, behavior: str | None) -> str:
    names = view._controlled()
    name = only_match(behavior, names) if behavior else names[0] if len(names) == 1 else None
    if name is None:
        raise ValueError(f"The env controls {names}. Say which the model plays, with behavior=.")
    return name


def _sample_sensors(
    spec: BehaviorSpec, form: Format, n: int, rng: np.random.Generator
) -> list[Array]:
    return [
        rng.integers(0, 256, (n, *sensor.shape), np.uint8)
        if index in form.observations.uint8_sensors
        else rng.uniform(-(len(sensor.shape) < 3), 1, (n, *sensor.shape)).astype(np.float32)
        for index, sensor in enumerate(spec.sensors)
    ]


def _check_shapes(network: Network, spec: BehaviorSpec, form: Format, memory_size: int) -> None:
    import torch

    sensors = [torch.zeros(3, *sensor.shape) for sensor in spec.sensors]
    output, memory = network(form.observations.pack(sensors, (3,)), torch.zeros(3, memory_size))
    mask = form.batch_mask(np.ones((1, sum(spec.actions.discrete_branches)), np.int8))
    assert mask is not None
    found = tuple(output.shape), tuple(memory.shape)
    expected = (3, spec.actions.continuous_size + mask.shape[1]), (3, memory_size)
    if found != expected:
        raise ValueError(
            f"for 3 agents its output and memory have the shapes {found}, but {spec.actions} need "
            f"{expected}."
        )


def _compare(
    exported: OnnxPolicy, network: Network, spec: BehaviorSpec, form: Format, memory_size: int
) -> None:
    """Play both on random observations, at several batch sizes, and carrying memory along."""
    rng = np.random.default_rng(0)
    for n in (1, 5, 16):
        memory: Array = np.zeros((n, memory_size), np.float32)
        for step in range(3):
            sensors = _sample_sensors(spec, form, n, rng)
            allowed = _sample_mask(spec, n, rng, forbid=network.knows_masks)
            live, memory = network.live(form.observations.pack(sensors, (n,)), allowed, memory)
            first = np.full(n, step == 0)
            found = exported.act_on_sensors("", spec, sensors, allowed, np.arange(n), first)
            close = np.allclose(found.continuous, live.continuous, rtol=TOLERANCE, atol=TOLERANCE)
            if not close or (found.discrete != live.discrete).any():
                gap = np.abs(found.continuous - live.continuous).max(initial=0)
                raise ValueError(
                    f"the file acts differently from the model: continuous values differ by up to "
                    f"{gap:.2g}, and {(found.discrete != live.discrete).sum()} choices differ. The "
                    "model must be deterministic, and must not branch on values or the batch size."
                )


def _sample_mask(
    spec: BehaviorSpec, n: int, rng: np.random.Generator, *, forbid: bool
) -> Array | None:
    if not spec.actions.discrete_branches:
        return None
    allowed = (rng.random((n, sum(spec.actions.discrete_branches))) >= 0.4 * forbid).astype(np.int8)
    starts = [branch.start for branch in spec.actions.branch_slices]
    one_each = random_actions(spec.actions, n, None, rng).discrete + starts
    np.put_along_axis(allowed, one_each, 1, axis=1)
    return allowed
