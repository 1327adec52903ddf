"""`export_onnx`: a trained policy as a file that Unity can run."""

from __future__ import annotations

import importlib
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unity_gym_bridge.core.arguments import check_count
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.envs.view import View, layers
from unity_gym_bridge.export.contract import tensors_for
from unity_gym_bridge.export.policy import OnnxPolicy
from unity_gym_bridge.export.targets import Target
from unity_gym_bridge.runtime.selection import only_match

if TYPE_CHECKING:
    from unity_gym_bridge.export.networks import Network

# By the top-level package of one of a model's classes: a module of this package, and its `Network`.
_LIBRARIES = {
    "stable_baselines3": ("sb3_network", "SB3Network"),
}

# Wrappers that a network would be exported without. An SB3 model's VecNormalize goes inside it.
_CHANGING_WRAPPERS = {
    "ActionWrapper",
    "FlattenObservation",
    "FrameStackObservation",
    "Hierarchy",
    "NormalizeObservation",
    "ObservationWrapper",
    "TransformObservation",
    "VecFrameStack",
    "VectorActionWrapper",
    "VectorHierarchy",
    "VectorObservationWrapper",
}


def export_onnx(
    model: Any,
    env: Any,
    path: str | os.PathLike[str],
    *,
    behavior: str | None = None,
    memory_size: int = 0,
    package_version: str | None = None,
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
        package_version: The version of the ML-Agents package that will run the file, such as
            "2.0.1". By default, that of the env's build. Name it if you trained on a mock, or have
            upgraded the game since.

    Raises:
        ValueError: The model cannot be exported, does not fit, or needs an operator that Unity
            cannot import. Nothing is written then.
    """
    import torch  # whoever has a model has this

    with needs_extra("onnx"):
        from unity_gym_bridge.export.graph import build_model
        from unity_gym_bridge.export.networks import PlainNetwork
        from unity_gym_bridge.export.verification import check_shapes, compare
    memory_size = check_count("memory_size", memory_size, 0)
    view = _unchanged_view(env, plain=isinstance(model, torch.nn.Module))
    name = _choose_behavior(view, behavior)
    spec, form = view.behavior_specs[name], view._spaces(name)
    target = Target.choose(package_version, view.package_version)
    network: Network
    if kind := _library_network(model):
        if memory_size:
            raise TypeError(
                f"Pass {type(model).__name__} without memory_size, which is for plain modules."
            )
        network = kind(model, env, form, name)
    elif isinstance(model, torch.nn.Module):
        network = PlainNetwork(model, form, memory_size)
    else:
        raise TypeError(
            f"model must be a torch.nn.Module, or come from one of {', '.join(_LIBRARIES)}; "
            f"got {type(model).__name__}."
        )
    memory_size = network.memory_size
    try:
        check_shapes(network, spec, form, memory_size)
        data = build_model(network, spec, form, tensors_for(spec, memory_size), target)
        compare(OnnxPolicy(data, os.fspath(path)), network, spec, form, memory_size)
    except Exception as error:  # from the user's module, PyTorch, onnx or onnxruntime
        raise ValueError(
            f"{type(model).__name__} cannot be exported for {name!r}: {error}"
        ) from error
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def _library_network(model: Any) -> Any:
    """The `Network` class of the library that a model comes from, if any."""
    for base in type(model).__mro__:
        if entry := _LIBRARIES.get(base.__module__.partition(".")[0]):
            with needs_extra("onnx"):
                return getattr(importlib.import_module(f"{__package__}.{entry[0]}"), entry[1])
    return None


def _unchanged_view(env: Any, *, plain: bool) -> View:
    *wrappers, view = layers(env)
    for layer in wrappers:
        kind = type(layer)
        changes = any(base.__name__ in _CHANGING_WRAPPERS for base in kind.__mro__)
        changes |= plain and getattr(layer, "__dict__", {}).get("norm_obs", False)
        if changes:
            raise ValueError(
                f"{kind.__name__} changes what the model sees or does, and Unity would not. Put "
                "that step inside your module and pass the unwrapped env; with SB3, VecNormalize "
                "can be exported."
            )
    assert isinstance(view, View)
    return view


def _choose_behavior(view: View, behavior: str | None) -> str:
    names = view.behaviors
    name = only_match(behavior, names) if behavior else names[0] if len(names) == 1 else None
    if name is None:
        raise ValueError(f"The env controls {names}. Say which the model plays, with behavior=.")
    return name
