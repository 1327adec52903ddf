"""Looks at each behavior when it first appears."""

from __future__ import annotations

from unity_gym_bridge.core.errors import SceneMismatchError, warn
from unity_gym_bridge.core.limits import enforce
from unity_gym_bridge.core.scene_spec import enforce_scene
from unity_gym_bridge.core.specs import BehaviorSpec, is_stock_grid
from unity_gym_bridge.core.step_result import BatchedStepResult
from unity_gym_bridge.runtime.builds import Build
from unity_gym_bridge.runtime.options import Settings


class KnownBehaviors:
    """The behaviors that the spec declares or any player has shown.

    Attributes:
        specs: By full name. It grows in place.
    """

    def __init__(self, build: Build, settings: Settings) -> None:
        self._limits = settings.limits
        if settings.spec is not None:
            enforce_scene(settings.limits, settings.spec)
        self._declared = settings.spec is not None
        self.specs: dict[str, BehaviorSpec] = dict(settings.spec.behaviors) if settings.spec else {}
        self._may_be_blind = not settings.graphics and not build.started_by_user

    def admit(self, name: str, spec: BehaviorSpec, result: BatchedStepResult, player: int) -> None:
        """Check a behavior's first entries from one player against what is known."""
        if self._declared and name not in self.specs:
            raise SceneMismatchError(
                f"The build has the behavior {name!r}, but its spec lists only {list(self.specs)}. "
                "Write the spec again with `ugb inspect --json`, with more --steps if the "
                "behavior appears late."
            )
        count = len(self.specs) + (name not in self.specs)
        enforce(self._limits, "behaviors", count, "Behaviors of all players")
        known = self.specs.setdefault(name, spec)
        if known != spec and self._declared:
            raise SceneMismatchError(
                f"In the build {name!r} has {spec}, but in the spec it has {known}. Write the "
                "spec again with `ugb inspect --json`."
            )
        if known != spec:
            raise SceneMismatchError(
                f"In player {player} {name!r} has {spec}, but an earlier player gave it {known}. "
                "All players must run the same build, with the same sensors and actions."
            )
        if self._may_be_blind:
            self._warn_of_blank_camera(name, spec, result)

    def _warn_of_blank_camera(
        self, name: str, spec: BehaviorSpec, result: BatchedStepResult
    ) -> None:
        # Grid sensors look like cameras but need no graphics, so only a flat picture counts.
        for sensor, frames in zip(spec.sensors, result.obs, strict=True):
            is_picture = len(sensor.shape) == 3 and min(sensor.shape[:2]) > 1 and frames.size
            if (
                is_picture
                and not is_stock_grid(sensor.name)
                and (frames == frames[:, :1, :1]).all()
            ):
                self._may_be_blind = False
                warn(
                    f"The sensor {sensor.name!r} of {name!r} shows one flat color, and graphics "
                    "are off. If it is a camera, pass graphics=True, and on a machine without a "
                    'screen add a virtual display: launcher=["xvfb-run", "-a"].'
                )
                return
