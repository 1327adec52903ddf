"""Runs a model that was made for Unity."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unity_gym_bridge.core.actions import Actions, check_actions
from unity_gym_bridge.core.arrays import Array, BoolArray, IntArray
from unity_gym_bridge.core.errors import FileFormatError, SceneMismatchError, require_file
from unity_gym_bridge.core.extras import needs_extra
from unity_gym_bridge.core.specs import ActionSpec, BehaviorSpec
from unity_gym_bridge.export.contract import VERSION, model_input, model_shape


def load_onnx(path: str | os.PathLike[str], *, deterministic: bool = False) -> OnnxPolicy:
    """Load a model from Unity's trainer or from `export_onnx`, as a policy for `others=`.

    Args:
        path: The .onnx file.
        deterministic: Take the likeliest action, as Unity's Deterministic Inference does.
    """
    file = require_file(path, "model")
    try:
        data = file.read_bytes()
    except OSError as error:
        raise FileFormatError(f"Cannot open the model {path}: {error.strerror}.") from error
    return OnnxPolicy(data, os.fspath(path), deterministic=deterministic)


class OnnxPolicy:
    """An ML-Agents model, with a memory for each agent if it is recurrent."""

    def __init__(self, model: bytes, name: str, *, deterministic: bool = False) -> None:
        with needs_extra("onnx"):
            import onnxruntime

            from unity_gym_bridge.export.metadata import expects_barracuda_tables
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # Unity's own models declare some batch sizes wrongly
        options.intra_op_num_threads = 1  # idle threads would spin, and take CPU from the game
        self._name, self._arguments = name, (model, name, deterministic)
        try:
            self._barracuda_tables = expects_barracuda_tables(model)
            self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
            shapes = {node.name: tuple(node.shape[1:]) for node in self._session.get_inputs()}
            names = [node.name for node in self._session.get_outputs()]
            if "version_number" not in names:
                raise ValueError("it has no version_number, so it was not made for ML-Agents")
            zeros = {key: np.zeros((1, *shape), np.float32) for key, shape in shapes.items()}
            constants = dict(zip(names, self._session.run(None, zeros), strict=True))
            if (version := constants["version_number"].item()) != VERSION:
                raise ValueError(
                    f"it has version_number {version:g}, and only {VERSION} can be run; export it "
                    "again with ML-Agents 2.0 or later"
                )
            self._memory_size = int(constants["memory_size"].item())
            size = constants.get("continuous_action_output_shape", np.zeros(1))
            branches = constants.get("discrete_action_output_shape", np.zeros(0))
            self._actions = ActionSpec(int(size.item()), tuple(int(n) for n in branches.flat if n))
            sensors = sum(key.startswith("obs_") for key in shapes)
            self._shapes = [shapes[f"obs_{index}"] for index in range(sensors)]
        except Exception as error:  # onnxruntime's errors share no other base
            raise FileFormatError(f"Cannot use the model {name}: {error}") from error
        prefix = "deterministic_" if deterministic else ""
        kinds = {"continuous": size.item(), "discrete": self._actions.discrete_branches}
        self._outputs = {kind: f"{prefix}{kind}_actions" for kind, has in kinds.items() if has}
        if not set(self._outputs.values()) <= set(names):
            raise ValueError(
                f"The model {name} lacks the outputs {list(self._outputs.values())}. Models from "
                "before ML-Agents 2.2 need deterministic=False."
            )
        self._takes_mask = "action_masks" in shapes
        self._memories: dict[str | None, dict[int, Array]] = {}

    def act(self, obs: Any, mask: Array | None, slots: IntArray, first: BoolArray) -> Any:
        """Act in a view's default spaces, as `evaluate` and `Collector` call a policy."""
        shown = iter(obs.values() if isinstance(obs, Mapping) else [obs])
        # Views leave empty sensors out.
        sensors = [
            np.zeros((len(slots), *shape)) if 0 in shape else next(shown, None)
            for shape in self._shapes
        ]
        given = [sensor for sensor in (*sensors, *shown) if sensor is not None]
        self._require_sensors("the env", [sensor.shape[1:] for sensor in given])
        if mask is not None and mask.shape[1] != sum(self._actions.discrete_branches):
            raise SceneMismatchError(
                f"The model {self._name} has {self._actions}, but the mask has {mask.shape[1]} "
                "choices. Check the behavior, and leave flatten_actions off."
            )
        continuous, discrete = self._run(None, given, mask, slots, first)
        choices = discrete[:, 0] if discrete.shape[1] == 1 else discrete
        if len(self._outputs) == 2:
            return {"continuous": continuous, "discrete": choices}
        return continuous if "continuous" in self._outputs else choices

    def _act_on_sensors(
        self,
        behavior: str,
        spec: BehaviorSpec,
        sensors: Sequence[Array],
        allowed: Array | None,
        slots: IntArray,
        first: BoolArray,
    ) -> Actions:
        """Act on Unity's own sensors and branches, so that a view's options make no difference."""
        self._require_sensors(repr(behavior), [sensor.shape for sensor in spec.sensors])
        if spec.actions != self._actions:
            raise SceneMismatchError(
                f"The model {self._name} has {self._actions}, but {behavior!r} has {spec.actions}."
            )
        return self._run(behavior, sensors, allowed, slots, first)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_again, self._arguments

    def _require_sensors(self, owner: str, shapes: Sequence[tuple[int, ...]]) -> None:
        if (found := list(map(model_shape, shapes))) != self._shapes:
            raise SceneMismatchError(
                f"The model {self._name} takes observations of the shapes {self._shapes}, but "
                f"{owner} has {found} (images channel first)."
            )

    def _run(
        self,
        caller: str | None,
        sensors: Sequence[Array],
        allowed: Array | None,
        slots: IntArray,
        first: BoolArray,
    ) -> Actions:
        # One model can play both sides, and each side numbers its agents for itself.
        memories = self._memories.setdefault(caller, {})
        n, wanted = len(slots), dict(self._outputs)
        feed = {
            f"obs_{index}": model_input(values, barracuda_tables=self._barracuda_tables)
            for index, values in enumerate(sensors)
        }
        if self._takes_mask:
            everything = np.ones((n, sum(self._actions.discrete_branches)))
            feed["action_masks"] = (everything if allowed is None else allowed).astype(np.float32)
        if self._memory_size:
            wanted["memory"] = "recurrent_out"
            feed["recurrent_in"] = np.zeros((n, 1, self._memory_size), np.float32)
            for row in np.flatnonzero(~first):
                feed["recurrent_in"][row] = memories.get(slots[row], 0)
        found = dict(zip(wanted, self._session.run(list(wanted.values()), feed), strict=True))
        if self._memory_size:
            memories.update(zip(slots.tolist(), map(np.copy, found.pop("memory")), strict=True))
        return check_actions(self._actions, found, (n,))


def _load_again(model: bytes, name: str, deterministic: bool) -> OnnxPolicy:
    return OnnxPolicy(model, name, deterministic=deterministic)
