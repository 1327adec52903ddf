"""Sorts what stands between an env and a model: carried into the graph, harmless, or refused."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from unity_gym_bridge.core.errors import warn
from unity_gym_bridge.envs.view import layers
from unity_gym_bridge.export import stages
from unity_gym_bridge.export.guard import changing_transforms, has_unknown_hooks, origin
from unity_gym_bridge.export.omissions import warn_of_omissions
from unity_gym_bridge.export.stages import Stage
from unity_gym_bridge.export.trial import clips_actions, passes_through

_CARRIED: dict[tuple[str, str], type[Stage]] = {
    ("unity_gym_bridge", "FlattenObservation"): stages.Flatten,
    ("unity_gym_bridge", "NormalizeObservation"): stages.Normalize,
    ("unity_gym_bridge", "TransformObservation"): stages.Transform,
    ("stable_baselines3", "VecNormalize"): stages.VecNormalize,
    ("stable_baselines3", "VecTransposeImage"): stages.VecTranspose,
}
_ALWAYS_CHANGING = ("Hierarchy", "VectorEnvNormObs")  # and beyond what a trial can imitate
_FIX = (
    "Put that step inside your model, or in Unity, and pass the env without it. The file can hold "
    "SB3's VecNormalize, and FlattenObservation, NormalizeObservation and TransformObservation "
    "from ugb.wrappers."
)


def stages_for(model: Any, env: Any) -> list[Stage]:
    """The stages of the env, and the further ones of the env that an SB3 model holds.

    Raises:
        ValueError: A wrapper is neither harmless nor can go into the graph.
    """
    found = [] if env is None else layers(env)
    carried = _stages(found, _refuse)
    if hasattr(model, "get_vec_normalize_env") and model.env is not None and model.env is not env:
        own = _visible_layers(model.env)
        # Passing an env without a wrapper is how to leave out one that is for training only.
        carried = _join(carried, _stages(own, _refuse if env is None else _warn_left_out))
        found += own
    warn_of_omissions(model, found, carried)
    return carried


def _join(given: list[Stage], own: list[Stage]) -> list[Stage]:
    """The given env may be an inner layer of the model's own, or a twin of one."""
    if all(type(ours) is type(theirs) for ours, theirs in zip(given, own, strict=False)):
        return given + own[len(given) :]
    kinds = {*map(type, given), stages.VecTranspose}  # SB3Network transposes by itself
    if len(kinds) == 1:
        return own
    if missing := [type(stage.wrapper).__name__ for stage in own if type(stage) not in kinds]:
        raise ValueError(
            f"The model was trained through {', '.join(missing)}, which this env lacks, and this "
            "env has other wrappers. Pass model.get_env()."
        )
    return given


def _visible_layers(env: Any) -> list[Any]:
    """A model's own env may be in other processes, or be another simulator."""
    try:
        return layers(env)
    except TypeError:
        return [env, *_visible_layers(env.venv)] if "venv" in vars(env) else [env]


def _stages(found: list[Any], complain: Callable[[str, str], None]) -> list[Stage]:
    carried: list[Stage] = []
    for layer, inner in pairwise(found):
        kind = next((base for base in type(layer).__mro__ if origin(base) in _CARRIED), None)
        for transform in changing_transforms(layer):
            complain(*_change(transform))
        if has_unknown_hooks(layer, kind):
            if problem := _try(layer, inner, kind):
                complain(*problem)
                continue
            if clips_actions(layer, inner):
                carried.append(stages.ClipActions(layer))
        if kind and vars(layer).get("norm_obs", True):
            carried.append(_CARRIED[origin(kind)](layer))
    return carried[::-1]


def _try(layer: Any, inner: Any, carried: type | None) -> tuple[str, str] | None:
    """The problem with a wrapper of unknown code and its fix, if a trial shows one."""

    def expected(twin: Any, obs: Any) -> Any:
        return _CARRIED[origin(carried)](twin).live(obs) if carried else obs

    if _stacks_frames(layer) or any(name in type(layer).__name__ for name in _ALWAYS_CHANGING):
        return _change(layer)
    try:
        return None if passes_through(layer, inner, expected) else _change(layer)
    except Exception as error:  # from the user's code
        return (
            f"{type(layer).__name__} may change what the model sees or does: a trial of it on "
            f"made-up steps raised {error!r}.",
            f"If it changes neither, pass the env that it wraps. Otherwise: {_FIX}",
        )


def _change(layer: Any) -> tuple[str, str]:
    problem = f"{type(layer).__name__} changes what the model sees or does, and Unity would not."
    if not _stacks_frames(layer):
        return problem, _FIX
    return problem, (
        "Stack in Unity instead, with Stacked Vectors in Behavior Parameters or a sensor's "
        "Observation Stacks, and train without this wrapper."
    )


def _stacks_frames(layer: Any) -> bool:
    names = [kind.__name__.lower().replace("_", "") for kind in type(layer).__mro__]
    return any("framestack" in name or name == "catframes" for name in names)


def _refuse(problem: str, fix: str) -> None:
    raise ValueError(f"{problem} {fix}")


def _warn_left_out(problem: str, fix: str) -> None:
    warn(
        f"The model's own env has a wrapper that the file leaves out. {problem} Ignore this if "
        "the wrapper is for training only, as noise is."
    )
