"""Injects the crashes, freezes and NaN values that a scene's settings ask for."""

from __future__ import annotations

import math

from unity_gym_bridge.mock.launch import Launch
from unity_gym_bridge.protocol.generated import mlagents_wire_pb2 as wire


class Crash(Exception):
    """Ends the player without a closing message. The error's text is the log's last line."""

    def __init__(self, step: int, exit_code: int) -> None:
        super().__init__(f"Mock player: crashing at step {step}, as crash_at_step asks.")
        self.exit_code = exit_code


class Faults:
    """Decides when one launch misbehaves."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._sent_nan = False

    def crash_if_due(self) -> None:
        if self._is_due(self._launch.scene.crash_at_step):
            raise Crash(self._launch.steps, self._launch.scene.crash_exit_code)

    def freeze_is_due(self) -> bool:
        return self._is_due(self._launch.scene.freeze_at_step)

    def inject_nan_if_due(self, output: wire.RLOutput) -> None:
        """Put one NaN into each behavior that has entries."""
        if self._sent_nan or not self._is_due(self._launch.scene.nan_at_step):
            return
        self._sent_nan = True
        for infos in output.agent_infos.values():
            if infos.value:
                _inject_nan(min(infos.value, key=lambda entry: entry.done))

    def _is_due(self, step: int | None) -> bool:
        launch = self._launch
        return step == launch.steps and launch.scene.misbehaving_seed in (None, launch.seed)


def _inject_nan(entry: wire.AgentInfo) -> None:
    for observation in entry.observations:
        if observation.float_data.data:
            observation.float_data.data[0] = math.nan
            return
    entry.reward = math.nan  # A PNG cannot hold one.
